#include "quantize/tflite/constants.h"

#include <math.h>

#include "base/checked.h"
#include "metric/error.h"
#include "quantize/tflite/raw.h"
#include "tensor/cast.h"

enum {
    FEWEST_HALVES = 64, /* fewer save less than their DEQUANTIZE takes */
    CHUNK = 16384,
};

#define HALF_MAX 65504.0F
#define HALF_ERROR 0x1p-10 /* twice the most that rounding does to a normal number */

static bool unpacks(const tp_circle_operator *op)
{
    const tp_circle_tensor *packed = tp_circle_input(op, 0), *output = tp_circle_first_output(op);
    if (!packed || !packed->data || !output || !tp_shape_equal(&packed->shape, &output->shape))
        return false;
    return op->code == TP_OP_DENSIFY
               ? packed->type == output->type
               : op->code == TP_OP_DEQUANTIZE && packed->type == TP_TYPE_F16 && tp_circle_is_float(output);
}

int tp_constants_unpack(tp_edit *edit, tp_error *err)
{
    tp_circle_operators *operators = &edit->graph->operators;
    size_t kept = 0, count = operators->count;
    for (size_t i = 0; i < count; i++) {
        tp_circle_operator *op = operators->items[i];
        if (!unpacks(op)) {
            operators->items[kept++] = op;
            continue;
        }
        tp_circle_tensor *packed = op->inputs.items[0], *output = op->outputs.items[0];
        TP_TRY(tp_tensor_check_decodable(packed->data, err));
        TP_TRY(tp_tensor_cast(edit->arena, packed->data, output->type, NULL, &output->data, err));
        output->has_new_data = true;
        output->identity = packed->identity;
        output->sparsity = packed->sparsity;
    }
    operators->count = kept;
    for (size_t i = 0; i < edit->graph->tensors.count; i++) {
        tp_circle_tensor *tensor = edit->graph->tensors.items[i];
        if (tensor->sparsity) {
            tensor->is_sparse = false;
            tensor->has_new_data = true;
        }
    }
    return kept < count ? tp_edit_finish(edit, err) : 0;
}

typedef int (*packer)(tp_edit *edit, tp_circle_tensor *tensor, tp_error *err);

/* Each constant that is marked becomes the output of an operator that `pack` puts first in the graph. */
static int pack_all(tp_edit *edit, const bool *is_marked, packer pack, tp_error *err)
{
    tp_circle_graph *graph = edit->graph;
    tp_circle_operators layers = graph->operators;
    graph->operators = (tp_circle_operators){0};
    for (size_t i = 0, count = graph->tensors.count; i < count; i++)
        if (is_marked[i])
            TP_TRY(pack(edit, graph->tensors.items[i], err));
    bool has_changed = graph->operators.count > 0;
    for (size_t i = 0; i < layers.count; i++)
        TP_TRY(TP_PUSH(edit->arena, &graph->operators, err, layers.items[i]));
    return has_changed ? tp_edit_finish(edit, err) : 0;
}

/* Moves the name and the values to a new tensor. */
static int detach(tp_edit *edit, tp_circle_tensor *tensor, const char *suffix, tp_circle_tensor **packed,
                  tp_error *err)
{
    TP_TRY(tp_edit_copy(edit, tensor, "", packed, err));
    tensor->name = tp_arena_printf(edit->arena, "%s%s", tensor->name, suffix);
    tensor->data = NULL;
    tensor->sparsity = NULL;
    tensor->has_new_data = true;
    return tensor->name ? 0 : tp_fail_memory(err);
}

static int pack_half(tp_edit *edit, tp_circle_tensor *tensor, tp_error *err)
{
    const tp_tensor *exact = tensor->data;
    tp_circle_tensor *half;
    TP_TRY(detach(edit, tensor, "_Dequantize", &half, err));
    half->type = TP_TYPE_F16;
    TP_TRY(tp_tensor_cast(edit->arena, exact, TP_TYPE_F16, NULL, &half->data, err));
    TP_TRY(tp_edit_list_once(edit, (tp_edit_change){exact, half, NULL}, err));
    return tp_edit_append_conversion(edit, half, tensor, err);
}

static int check_halves(const tp_tensor *values, tp_worker *worker, const char **reason, tp_error *err)
{
    const tp_kernels *kernels = tp_kernels_get();
    float *exact = tp_worker_scratch(worker, CHUNK * (2 * sizeof(float) + sizeof(uint16_t)));
    if (!exact)
        return tp_fail_memory(err);
    float *rounded = exact + CHUNK, *halves = rounded + CHUNK;
    tp_error_sums sums = {0};
    for (uint64_t first = 0; first < values->count && !*reason; first += CHUNK) {
        size_t count = tp_min(CHUNK, values->count - first);
        TP_TRY(tp_tensor_read_floats(values, first, count, exact, worker, err));
        if (!(kernels->max_magnitude(exact, count) <= HALF_MAX))
            *reason = "stays float32, as float16 ends at 65504";
        kernels->encode[TP_TYPE_F16](exact, NULL, halves, count);
        kernels->decode[TP_TYPE_F16](halves, rounded, count);
        kernels->squared_error(exact, rounded, NULL, count, &sums);
    }
    if (!*reason && tp_relative_error(sums) > HALF_ERROR)
        *reason = "stays float32, as it is too faint for float16";
    return 0;
}

static bool carries_angles(const tp_circle_operator *op)
{
    static const int codes[] = {TP_OP_ADD,     TP_OP_SUB,           TP_OP_MUL,          TP_OP_DIV,
                                TP_OP_RESHAPE, TP_OP_TRANSPOSE,     TP_OP_EXPAND_DIMS,  TP_OP_GATHER,
                                TP_OP_SLICE,   TP_OP_STRIDED_SLICE, TP_OP_CONCATENATION};
    for (size_t i = 0; i < TP_COUNT_OF(codes); i++)
        if (codes[i] == op->code)
            return true;
    return false;
}

/* A large angle needs all its digits, and so do the positions and the frequencies that it is made of. */
static void find_reasons(const tp_circle_graph *graph, const tp_precision *layers, const tp_raw_use *raw,
                         const char **reasons)
{
    static const char angle[] = "stays float32, as it makes angles";
    for (size_t i = graph->operators.count; i-- > 0;) {
        const tp_circle_operator *op = graph->operators.items[i];
        const tp_circle_tensor *output = tp_circle_first_output(op);
        bool reads_angles = op->code == TP_OP_SIN || op->code == TP_OP_COS ||
                            (output && reasons[output->index] == angle && carries_angles(op));
        const tp_raw_use *use = output ? &raw[output->index] : NULL;
        bool prepares_input = use && use->is_raw && (use->feeds_layer || use->becomes_integer);
        for (size_t k = 0; k < op->inputs.count; k++) {
            const tp_circle_tensor *input = op->inputs.items[k];
            if (input && reads_angles)
                reasons[input->index] = angle;
            else if (input && input->data && prepares_input)
                reasons[input->index] = "stays float32, as it scales or shifts an input";
            else if (input && input->data && layers && layers[i].type == TP_TYPE_F32)
                reasons[input->index] = TP_EDIT_LAYER_STAYS_FLOAT;
        }
    }
}

static int choose_halves(tp_edit *edit, const char **reasons, bool *is_marked, tp_worker *worker,
                         tp_error *err)
{
    for (size_t i = 0; i < edit->graph->tensors.count; i++, worker->depth = 0) {
        const tp_circle_tensor *tensor = edit->graph->tensors.items[i];
        if (!tp_circle_is_float_constant(tensor) || tensor->data->count < FEWEST_HALVES)
            continue;
        TP_TRY(tp_check_cancelled(edit->context, err));
        TP_TRY(tp_tensor_check_decodable(tensor->data, err));
        TP_TRY(check_halves(tensor->data, worker, &reasons[i], err));
        is_marked[i] = !reasons[i] && edit->links[i].readers && !tp_circle_is_variable(tensor);
        if (reasons[i])
            TP_TRY(tp_edit_list_once(edit, (tp_edit_change){tensor->data, tensor, reasons[i]}, err));
    }
    return 0;
}

int tp_constants_halve(tp_edit *edit, const tp_precision *layers, tp_error *err)
{
    size_t count = edit->graph->tensors.count;
    const char **reasons = TP_NEW_ARRAY(edit->arena, const char *, count);
    bool *is_marked = TP_NEW_ARRAY(edit->arena, bool, count);
    const tp_raw_use *raw = tp_raw_trace(edit);
    if (!reasons || !is_marked || !raw)
        return tp_fail_memory(err);
    find_reasons(edit->graph, layers, raw, reasons);
    tp_worker worker = {0};
    int status = choose_halves(edit, reasons, is_marked, &worker, err);
    tp_worker_free(&worker);
    return status < 0 ? status : pack_all(edit, is_marked, pack_half, err);
}

static int pack_sparse(tp_edit *edit, tp_circle_tensor *tensor, tp_error *err)
{
    tp_circle_tensor *sparse;
    TP_TRY(detach(edit, tensor, "_Densify", &sparse, err));
    sparse->is_sparse = true;
    for (tp_edit_change *change = edit->changes->list.items; change != TP_END(&edit->changes->list); change++)
        change->after = change->after == tensor ? sparse : change->after;
    return tp_edit_append_operator(edit, TP_OP_DENSIFY, 1, sparse, tensor, err);
}

/* XNNPACK, which LiteRT uses by default, refuses int8 weights that come from a DENSIFY. */
static bool pays_to_be_sparse(const tp_circle_tensor *tensor)
{
    return tensor->sparsity && tensor->data && tp_type_is_float(tensor->type) &&
           tp_sparsity_bytes(tensor->sparsity, tensor->type) < tensor->data->bytes;
}

int tp_constants_keep_sparse(tp_edit *edit, tp_error *err)
{
    bool *is_marked = TP_NEW_ARRAY(edit->arena, bool, edit->graph->tensors.count);
    if (!is_marked)
        return tp_fail_memory(err);
    for (size_t i = 0; i < edit->graph->tensors.count; i++)
        is_marked[i] = pays_to_be_sparse(edit->graph->tensors.items[i]);
    return pack_all(edit, is_marked, pack_sparse, err);
}
