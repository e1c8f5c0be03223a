/* The real values of quantized weights, under the names and in the shapes that the float model had.
 *
 * A file does not record these, so they are read from the names that we and ONNX Runtime's tools give:
 * NAME_quantized with NAME_scale and NAME_zero_point, and NAME_Q4 as the weight of a MatMulNBits. */
#include "format/onnx/graph.h"

#include "base/checked.h"
#include "tensor/layout.h"

/* Runs of `run` values share a scale, and the scales repeat after `period` runs. */
typedef struct coded {
    const tp_tensor *codes, *scales, *zero_points;
    uint64_t run;
    uint64_t period;
    uint64_t blocks; /* in a row of 4-bit codes; 0 for bytes */
} coded;

typedef struct finder {
    tp_arena *arena;
    const tp_model *model;
    tp_messages nodes;
    tp_map readers; /* from the name of codes to the node that says what they mean */
    tp_map used;    /* tensors that are parts of a weight */
    tp_error *err;
} finder;

static int read_nibbles(const tp_tensor *bytes, uint64_t first, size_t count, float *dst, tp_worker *worker,
                        tp_error *err)
{
    const void *packed;
    size_t odd = first % 2;
    TP_TRY(tp_tensor_borrow(bytes, first / 2, (odd + count + 1) / 2, &packed, worker, err));
    for (size_t i = 0; i < count; i++)
        dst[i] = (float)(((const uint8_t *)packed)[(odd + i) / 2] >> (odd + i) % 2 * 4 & 15);
    return 0;
}

/* Each row of 4-bit zero points is padded to a whole byte. */
static int read_zero_points(const coded *c, uint64_t first, size_t count, float *dst, tp_worker *worker,
                            tp_error *err)
{
    for (size_t i = 0; !c->zero_points && i < count; i++)
        dst[i] = c->blocks ? 8 : 0;
    if (!c->zero_points || !c->blocks)
        return c->zero_points ? tp_tensor_read_floats(c->zero_points, first, count, dst, worker, err) : 0;
    for (size_t done = 0, taken, depth = worker->depth; done < count; done += taken) {
        uint64_t row = (first + done) / c->blocks, block = (first + done) % c->blocks;
        taken = tp_min(count - done, c->blocks - block);
        TP_TRY(read_nibbles(c->zero_points, row * tp_round_up(c->blocks, 2) + block, taken, dst + done,
                            worker, err));
        worker->depth = (unsigned)depth;
    }
    return 0;
}

static int read_real(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                     tp_error *err)
{
    const coded *c = tensor->state;
    float *values = dst;
    uint64_t run = first / c->run, runs = (first + count - 1) / c->run - run + 1;
    size_t at = run % c->period, loaded = tp_min(runs, c->period), ahead = tp_min(loaded, c->period - at);
    float *scales = tp_worker_scratch(worker, 2 * loaded * sizeof *scales);
    if (!scales)
        return tp_fail_memory(err);
    float *zeros = scales + loaded;
    TP_TRY(tp_tensor_read_floats(c->scales, at, ahead, scales, worker, err));
    TP_TRY(tp_tensor_read_floats(c->scales, 0, loaded - ahead, scales + ahead, worker, err));
    TP_TRY(read_zero_points(c, at, ahead, zeros, worker, err));
    TP_TRY(read_zero_points(c, 0, loaded - ahead, zeros + ahead, worker, err));
    TP_TRY((c->blocks ? read_nibbles : tp_tensor_read_floats)(c->codes, first, count, values, worker, err));
    for (size_t i = 0, k = 0; i < count; run++, k = k + 1 < loaded ? k + 1 : 0)
        for (size_t end = tp_min(count, (run + 1) * c->run - first); i < end; i++)
            values[i] = (values[i] - zeros[k]) * scales[k];
    return 0;
}

static const char *without_suffix(const finder *f, const char *name, const char *suffix)
{
    return tp_arena_copy(f->arena, name, strlen(name) - (tp_ends_with(name, suffix) ? strlen(suffix) : 0));
}

static const tp_tensor *find_part(const finder *f, const char *stem, const char *suffix)
{
    const char *name = tp_arena_printf(f->arena, "%s%s", stem, suffix);
    return name ? tp_model_find(f->model, name) : NULL;
}

static int make_real(finder *f, const coded *c, const tp_shape *shape, const tp_tensor **real)
{
    const tp_tensor *parts[] = {c->codes, c->scales, c->zero_points};
    for (size_t i = 0; i < TP_COUNT_OF(parts) && parts[i]; i++)
        TP_TRY(tp_map_put(f->arena, &f->used, tp_string_of(parts[i]->name), 0, f->err));
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(f->arena, c->codes, TP_TYPE_F32, shape, &made, f->err));
    made->read = read_real;
    made->state = tp_arena_copy(f->arena, c, sizeof *c);
    *real = made;
    return made->state ? 0 : tp_fail_memory(f->err);
}

/* Leaves `real` alone if the parts do not fit one another; so does the next. */
static int open_bytes(finder *f, const tp_tensor *codes, const char *stem, const tp_message *reader,
                      const tp_tensor **real)
{
    coded c = {codes, find_part(f, stem, "_scale"), find_part(f, stem, "_zero_point"), codes->count, 1, 0};
    if (!c.scales || !tp_type_is_float(c.scales->type) ||
        (c.zero_points && c.zero_points->count != c.scales->count))
        return 0;
    if (c.scales->count != 1) {
        int64_t rank = codes->shape.rank, axis = reader ? tp_onnx_attribute_int(reader, "axis", 1) : -1;
        axis = c.scales->shape.rank > 1 ? 0 : axis < 0 ? axis + rank : axis;
        if (axis < 0 || axis >= rank || codes->shape.dims[axis] != c.scales->count)
            return 0;
        uint64_t strides[TP_MAX_RANK];
        tp_shape_strides(&codes->shape, strides);
        c.run = strides[axis];
        c.period = c.scales->count;
    }
    return make_real(f, &c, &codes->shape, real);
}

/* The result is [N, K], as the codes are. */
static int open_nibbles(finder *f, const tp_tensor *codes, const tp_message *node, const tp_tensor **real)
{
    uint64_t k = (uint64_t)tp_onnx_attribute_int(node, "K", 0),
             n = (uint64_t)tp_onnx_attribute_int(node, "N", 0);
    coded c = {.codes = codes,
               .scales = tp_model_find(f->model, tp_message_string_at(node, ONNX_NODE_INPUT, 2).data),
               .zero_points = tp_model_find(f->model, tp_message_string_at(node, ONNX_NODE_INPUT, 3).data),
               .run = (uint64_t)tp_onnx_attribute_int(node, "block_size", 0)};
    uint64_t padded;
    if (tp_onnx_attribute_int(node, "bits", 4) != 4 || codes->type != TP_TYPE_U8 || !c.scales || !k ||
        !c.run || tp_message_string_at(node, ONNX_NODE_INPUT, 4).size)
        return 0;
    c.blocks = tp_divide_up(k, c.run);
    if (!tp_multiply(n, c.blocks, &c.period) || !tp_multiply(c.period, c.run, &padded) ||
        padded != 2 * codes->count || c.scales->count != c.period ||
        (c.zero_points &&
         (c.zero_points->type != TP_TYPE_U8 || c.zero_points->count != n * tp_divide_up(c.blocks, 2))))
        return 0;
    TP_TRY(make_real(f, &c, &(tp_shape){1, {padded}}, real));
    const uint64_t strides[TP_MAX_RANK] = {c.blocks * c.run, 1};
    return tp_tensor_view(f->arena, *real, 0, &(tp_shape){2, {n, k}}, strides, real, f->err);
}

static int open_weight(finder *f, const tp_tensor *codes, const tp_tensor **real)
{
    size_t at;
    const tp_message *reader =
        tp_map_find(&f->readers, tp_string_of(codes->name), &at) ? f->nodes.items[at] : NULL;
    bool has_nibbles = reader && strcmp(tp_onnx_operator(reader), "MatMulNBits") == 0;
    if (!tp_type_is_integer(codes->type) || codes->count == 0 ||
        !(has_nibbles || tp_ends_with(codes->name, "_quantized")))
        return 0;
    const char *stem = without_suffix(f, codes->name, has_nibbles ? "_Q4" : "_quantized");
    const char *name = stem ? without_suffix(f, stem, ONNX_TRANSPOSED) : NULL;
    if (!name)
        return tp_fail_memory(f->err);
    TP_TRY(has_nibbles ? open_nibbles(f, codes, reader, real) : open_bytes(f, codes, stem, reader, real));
    if (*real && has_nibbles != tp_ends_with(stem, ONNX_TRANSPOSED))
        TP_TRY(tp_tensor_permute(f->arena, *real, NULL, real, f->err));
    return *real ? tp_tensor_rename(f->arena, *real, name, real, f->err) : 0;
}

static int index_readers(finder *f)
{
    TP_TRY(tp_onnx_collect(f->arena, tp_onnx_of(f->model)->root, tp_onnx_node_schema, &f->nodes, f->err));
    for (size_t i = 0; i < f->nodes.count; i++) {
        const tp_message *node = f->nodes.items[i];
        bool is_product = strcmp(tp_onnx_operator(node), "MatMulNBits") == 0;
        if (is_product || strcmp(tp_onnx_operator(node), "DequantizeLinear") == 0)
            TP_TRY(tp_map_put(f->arena, &f->readers, tp_message_string_at(node, ONNX_NODE_INPUT, is_product),
                              i, f->err));
    }
    return 0;
}

/* A weight can be there in several forms. The first that is quantized gets its name. */
static int add_numbered(const finder *f, tp_model *floats, const tp_tensor *tensor)
{
    const char *name = tensor->name;
    for (size_t n = 2; name && tp_model_find(floats, name); n += floats->tensors.count)
        name = tp_arena_printf(f->arena, "%s#%zu", tensor->name, n);
    TP_TRY(name ? tp_tensor_rename(f->arena, tensor, name, &tensor, f->err) : tp_fail_memory(f->err));
    return tp_model_add(floats, tensor, f->err);
}

int tp_onnx_dequantize(tp_arena *arena, const tp_model *model, tp_model **floats, tp_error *err)
{
    finder f = {.arena = arena, .model = model, .err = err};
    TP_TRY(tp_model_derive(arena, model, floats, err));
    TP_TRY(tp_metadata_merge(&(*floats)->metadata, &model->metadata, err));
    TP_TRY(index_readers(&f));
    for (size_t i = 0; i < model->tensors.count; i++) {
        const tp_tensor *real = NULL;
        TP_TRY(open_weight(&f, model->tensors.items[i], &real));
        if (real)
            TP_TRY(add_numbered(&f, *floats, real));
    }
    for (size_t i = 0; i < model->tensors.count; i++)
        if (!tp_map_find(&f.used, tp_string_of(model->tensors.items[i]->name), NULL))
            TP_TRY(add_numbered(&f, *floats, model->tensors.items[i]));
    return 0;
}
