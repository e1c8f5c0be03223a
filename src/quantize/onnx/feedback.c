/* Rounding int4 weights with error feedback. The samples run once for as many inputs as their covariances
 * have room, and the codes are held in memory, since the covariances are not. */
#include "base/checked.h"
#include "quantize/feedback/band.h"
#include "quantize/onnx/dequantize_nodes.h"

enum {
    DEFAULT_MEMORY = 1 << 30
};

/* A value that products multiply with weights, which no other value is multiplied with. */
typedef struct product_input {
    const tp_onnx_value *value;
    size_t depth;
    TP_VECTOR(tp_weight_use) uses;
    tp_factor factor; /* first gathers the lower triangle of the sum of x x^T, padded to whole blocks */
    uint64_t rows;
} product_input;

typedef TP_VECTOR(product_input) product_inputs;

typedef struct pass {
    tp_onnx_job *job;
    product_input *inputs;
} pass;

typedef struct addition {
    const product_input *input;
    const float *rows;
    size_t count;
} addition;

static int add_panel(void *user, uint64_t task, tp_worker *worker, tp_error *err)
{
    (void)worker, (void)err;
    const addition *a = user;
    const tp_square *sums = &a->input->factor.feedback;
    size_t depth = a->input->depth,
           panel = tp_divide_up(depth, TP_PRODUCT_ROWS) - 1 - task; /* widest first */
    size_t first = panel * TP_PRODUCT_ROWS, end = tp_min(first + TP_PRODUCT_ROWS, depth);
    tp_kernels_get()->multiply(&(tp_product){end - first,
                                             end,
                                             a->count,
                                             {a->rows + first, depth, true},
                                             {a->rows, depth, false},
                                             sums->data + first * sums->stride,
                                             sums->stride,
                                             .lower = true});
    return 0;
}

static int observe(void *user, size_t index, const tp_array *result, tp_error *err)
{
    const pass *p = user;
    product_input *input = &p->inputs[index];
    if (!tp_type_is_float(result->type) || result->count < input->depth)
        return 0;
    tp_arena scratch = {0};
    tp_array wide = *result;
    int status = result->type == TP_TYPE_F32 ? 0 : tp_array_cast(&scratch, result, TP_TYPE_F32, &wide, err);
    addition a = {input, wide.data, result->count / input->depth};
    if (status == 0)
        status =
            tp_parallel_for(p->job->context, tp_divide_up(input->depth, TP_PRODUCT_ROWS), add_panel, &a, err);
    input->rows += a.count;
    tp_arena_free(&scratch);
    return status;
}

static void take_means(const tp_square *sums, uint64_t rows)
{
    float share = 1 / (float)tp_max(rows, 1);
    for (size_t i = 0; i < sums->size; i++)
        for (size_t j = 0; j <= i; j++)
            sums->data[j * sums->stride + i] = sums->data[i * sums->stride + j] *= share;
}

typedef struct rounding {
    const tp_pack *pack;
    const tp_tensor *rows; /* [channels, depth] */
    const tp_factor *factor;
    tp_feedback_report report;
} rounding;

static void pack_nibbles(const uint8_t *codes, size_t count, uint8_t *dst)
{
    for (size_t i = 0; i < count; i += 2)
        dst[i / 2] = (uint8_t)(codes[i] | (i + 1 < count ? codes[i + 1] << 4 : 0));
}

/* Uses the band up: its zero points take the place of its codes. */
static void store_band(const tp_pack *pack, const tp_band *band, size_t first)
{
    size_t blocks = band->length / band->group;
    uint8_t *codes = pack->held[TP_PACK_CODES], *scales = pack->held[TP_PACK_SCALES];
    uint8_t *zero_points = pack->held[TP_PACK_ZERO_POINTS];
    pack_nibbles(band->codes, band->rows * band->length, codes + first * band->length / 2);
    tp_kernels_get()->encode[pack->scale_type](
        band->steps, NULL, scales + tp_type_bytes(pack->scale_type, first * blocks), band->rows * blocks);
    for (size_t row = 0; zero_points && row < band->rows; row++) {
        for (size_t block = 0; block < blocks; block++)
            band->codes[block] = (uint8_t)band->offsets[row * blocks + block];
        pack_nibbles(band->codes, blocks, zero_points + (first + row) * tp_divide_up(blocks, 2));
    }
}

static int round_band(void *user, uint64_t task, tp_worker *worker, tp_error *err)
{
    rounding *r = user;
    const tp_pack *pack = r->pack;
    size_t first = task * TP_PRODUCT_ROWS, rows = tp_min(TP_PRODUCT_ROWS, pack->encoder.channels - first);
    size_t depth = pack->depth, length = r->factor->feedback.size;
    float *values = tp_worker_scratch(worker, rows * length * sizeof *values);
    TP_TRY(values ? tp_tensor_read_floats(r->rows, first * depth, rows * depth, values, worker, err)
                  : tp_fail_memory(err));
    for (size_t row = rows; depth < length && row-- > 0;) {
        memmove(values + row * length, values + row * depth, depth * sizeof *values);
        memset(values + row * length + depth, 0, (length - depth) * sizeof *values);
    }
    tp_code_kind kind = tp_grid_has_zero_points(pack->grid) ? TP_CODE_ZERO_POINT : TP_CODE_CENTERED;
    tp_band band = {{kind, 4, .scale_type = pack->scale_type},
                    rows,
                    length,
                    pack->block,
                    .values = values,
                    .factor = r->factor,
                    .meter = &pack->weight_plan->meter,
                    .report = &r->report};
    TP_TRY(tp_tensor_blame(r->rows, tp_band_round(&band, worker, err), err));
    store_band(pack, &band, first);
    return 0;
}

static int round_weight(tp_onnx_job *job, const tp_weight_use *use, const tp_factor *factor, tp_error *err)
{
    tp_pack design = tp_onnx_design_pack(job, use);
    tp_pack **pack = &job->rounded[use->value->weight->index].by_rows[design.source_has_rows];
    rounding r = {.rows = design.encoder.input, .factor = factor};
    if (*pack)
        return 0;
    if (!design.source_has_rows)
        TP_TRY(tp_onnx_swap_axes(job->arena, r.rows, &r.rows, err));
    TP_TRY(tp_onnx_new_held_pack(job, design.encoder.input, &design, pack, err));
    r.pack = *pack;
    TP_TRY(tp_parallel_for(job->context, tp_divide_up(design.encoder.channels, TP_PRODUCT_ROWS), round_band,
                           &r, err));
    (*pack)->weight_plan->output = tp_meter_read(&r.report.output);
    return 0;
}

static size_t padded_depth(const tp_onnx_job *job, const product_input *input)
{
    return tp_round_up(input->depth, job->options.block_size);
}

static int run_pass(tp_arena *scratch, pass *p, size_t count, tp_error *err)
{
    tp_names names = {0};
    for (product_input *input = p->inputs; input < p->inputs + count; input++) {
        TP_TRY(tp_factor_new(scratch, padded_depth(p->job, input), (tp_grouping){1, 1}, &input->factor, err));
        TP_TRY(TP_PUSH(scratch, &names, err, input->value->name));
    }
    TP_TRY(tp_onnx_watch(p->job, &names, observe, p, false, err));
    for (product_input *input = p->inputs; input < p->inputs + count; input++) {
        take_means(&input->factor.feedback, input->rows);
        TP_TRY(tp_factor_compute(scratch, &input->factor, (float)input->rows, tp_kernels_get(),
                                 p->job->context, err));
        for (size_t i = 0; !input->factor.flaw && i < input->uses.count; i++)
            TP_TRY(round_weight(p->job, &input->uses.items[i], &input->factor, err));
    }
    return 0;
}

/* The input that a product's covariance can be measured on, or NULL. */
static const tp_onnx_value *visible_input(const tp_weight_use *use)
{
    const tp_onnx_node *node = use->node;
    bool is_hidden = node->scope->parent || tp_onnx_attribute_int(node->proto, "transA", 0);
    return is_hidden || node->inputs.items[0]->weight ? NULL : node->inputs.items[0];
}

static bool is_product(tp_onnx_job *job, tp_onnx_node *node, tp_weight_use *use)
{
    return tp_onnx_is(node, " MatMul Gemm ") && tp_onnx_takes_weight(job, node, use);
}

/* Feedback moves errors to where one input does not see them, so a weight that has two gets none. */
static int list_inputs(tp_onnx_job *job, product_inputs *inputs, tp_error *err)
{
    const tp_dataflow *flow = &job->flow;
    struct {
        const tp_onnx_value *input; /* of a weight */
        bool has_others;
        size_t place; /* of an input in the list, counted from 1 */
    } *notes = tp_arena_alloc(flow->scratch, flow->values.count, sizeof *notes);
    tp_weight_use use;
    if (!notes)
        return tp_fail_memory(err);
    for (size_t i = 0; i < flow->nodes.count; i++)
        if (is_product(job, flow->nodes.items[i], &use)) {
            size_t weight = use.value->weight->index;
            const tp_onnx_value *input = visible_input(&use);
            notes[weight].has_others |= !input || (notes[weight].input && notes[weight].input != input);
            notes[weight].input = input;
        }
    for (size_t i = 0; i < flow->nodes.count; i++) {
        if (!is_product(job, flow->nodes.items[i], &use) || notes[use.value->weight->index].has_others)
            continue;
        product_input input = {visible_input(&use), .depth = tp_onnx_design_pack(job, &use).depth};
        size_t *place = &notes[input.value->index].place;
        if (!*place) {
            TP_TRY(TP_PUSH(flow->scratch, inputs, err, input));
            *place = inputs->count;
        }
        if (inputs->items[*place - 1].depth == input.depth)
            TP_TRY(TP_PUSH(flow->scratch, &inputs->items[*place - 1].uses, err, use));
    }
    return 0;
}

int tp_onnx_round_with_feedback(tp_onnx_job *job, tp_error *err)
{
    product_inputs inputs = {0};
    uint64_t memory = job->options.memory ? job->options.memory : DEFAULT_MEMORY;
    job->rounded = TP_NEW_ARRAY(job->arena, tp_weight_packs, job->flow.values.count);
    TP_TRY(job->rounded ? list_inputs(job, &inputs, err) : tp_fail_memory(err));
    for (size_t first = 0, end = 0; first < inputs.count; first = end) {
        uint64_t bytes = tp_factor_bytes(padded_depth(job, &inputs.items[end++]));
        if (job->options.memory && bytes > memory)
            return tp_fail(err, TP_ERR_ARGUMENT, "--memory %s is too little: the covariance of '%s' takes %s",
                           tp_size_text(memory).text, inputs.items[first].value->name,
                           tp_size_text(bytes).text);
        while (end < inputs.count &&
               (bytes += tp_factor_bytes(padded_depth(job, &inputs.items[end]))) <= memory)
            end++;
        tp_arena scratch = {0};
        int status = run_pass(&scratch, &(pass){job, inputs.items + first}, end - first, err);
        tp_arena_free(&scratch);
        TP_TRY(status);
    }
    return 0;
}
