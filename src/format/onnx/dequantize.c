/* The real values of quantized weights, under the names and in the shapes that the float model had.
 *
 * A file does not record these, so they are read from the names that we and ONNX Runtime's tools give:
 * NAME_quantized with NAME_scale and NAME_zero_point, and NAME_Q4 as the weight of a MatMulNBits. */
#include "format/onnx/graph.h"

#include "base/checked.h"
#include "tensor/layout.h"
#include "tensor/scaled.h"

enum {
    MIDDLE_NIBBLE = 8 /* the zero point of a MatMulNBits that has none */
};

typedef struct finder {
    tp_arena *arena;
    const tp_model *model;
    tp_messages nodes;
    tp_map readers; /* from the name of codes to the node that says what they mean */
    tp_map used;    /* tensors that are parts of a weight */
    tp_error *err;
} finder;

static const char *without_suffix(const finder *f, const char *name, const char *suffix)
{
    return tp_arena_copy(f->arena, name, strlen(name) - (tp_ends_with(name, suffix) ? strlen(suffix) : 0));
}

static const tp_tensor *find_part(const finder *f, const char *stem, const char *suffix)
{
    const char *name = tp_arena_printf(f->arena, "%s%s", stem, suffix);
    return name ? tp_model_find(f->model, name) : NULL;
}

static int mark_used(finder *f, const tp_scaled *stored)
{
    const tp_tensor *parts[] = {stored->codes, stored->scales, stored->zero_points};
    for (size_t i = 0; i < TP_COUNT_OF(parts) && parts[i]; i++)
        TP_TRY(tp_map_put(f->arena, &f->used, tp_string_of(parts[i]->name), 0, f->err));
    return 0;
}

/* Leaves `real` alone if the parts do not fit one another; so does open_nibbles(). */
static int open_bytes(finder *f, const tp_tensor *codes, const char *stem, const tp_message *reader,
                      const tp_tensor **real)
{
    tp_scaled w = {codes, find_part(f, stem, "_scale"), find_part(f, stem, "_zero_point"), 0,
                   .group = codes->shape};
    if (!w.scales || !tp_type_is_float(w.scales->type) ||
        (w.zero_points && w.zero_points->count != w.scales->count))
        return 0;
    if (w.scales->count != 1) {
        int64_t rank = codes->shape.rank, axis = reader ? tp_onnx_attribute_int(reader, "axis", 1) : -1;
        if (w.scales->shape.rank > 1)
            axis = 0; /* a column that is broadcast over the rows */
        axis += axis < 0 ? rank : 0;
        if (axis < 0 || axis >= rank || codes->shape.dims[axis] != w.scales->count)
            return 0;
        w.group = tp_group_of_channel(&codes->shape, (unsigned)axis);
    }
    TP_TRY(mark_used(f, &w));
    return tp_tensor_scaled(f->arena, &w, real, f->err);
}

static int unpack(const finder *f, uint64_t count, const tp_tensor **tensor)
{
    return tp_tensor_unpack_nibbles(f->arena, *tensor, (*tensor)->name, TP_TYPE_U8, &(tp_shape){1, {count}},
                                    tensor, f->err);
}

/* Makes a matrix of rows that are stored with padding. */
static int drop_padding(const finder *f, uint64_t rows, uint64_t columns, const tp_tensor **tensor)
{
    const uint64_t strides[TP_MAX_RANK] = {(*tensor)->count / rows, 1};
    return tp_tensor_view(f->arena, *tensor, 0, &(tp_shape){2, {rows, columns}}, strides, tensor, f->err);
}

/* The result is [N, K], as the codes are. Rows of codes are whole blocks, and rows of zero points whole
 * bytes. */
static int open_nibbles(finder *f, const tp_tensor *codes, const tp_message *node, const tp_tensor **real)
{
    uint64_t k = (uint64_t)tp_onnx_attribute_int(node, "K", 0),
             n = (uint64_t)tp_onnx_attribute_int(node, "N", 0),
             block = (uint64_t)tp_onnx_attribute_int(node, "block_size", 0);
    tp_scaled w = {.codes = codes,
                   .scales = tp_model_find(f->model, tp_message_string_at(node, ONNX_NODE_INPUT, 2).data),
                   .zero_points =
                       tp_model_find(f->model, tp_message_string_at(node, ONNX_NODE_INPUT, 3).data),
                   .zero_point = MIDDLE_NIBBLE,
                   .group = {1, {block}}};
    if (tp_onnx_attribute_int(node, "bits", 4) != 4 || codes->type != TP_TYPE_U8 || !w.scales || !k ||
        !block || tp_message_string_at(node, ONNX_NODE_INPUT, 4).size)
        return 0;
    uint64_t blocks = tp_divide_up(k, block), groups, padded;
    if (!tp_multiply(n, blocks, &groups) || !tp_multiply(groups, block, &padded) ||
        padded != 2 * codes->count || w.scales->count != groups ||
        (w.zero_points &&
         (w.zero_points->type != TP_TYPE_U8 || w.zero_points->count != n * tp_divide_up(blocks, 2))))
        return 0;
    TP_TRY(mark_used(f, &w));
    TP_TRY(unpack(f, padded, &w.codes));
    if (w.zero_points) {
        TP_TRY(unpack(f, 2 * w.zero_points->count, &w.zero_points));
        TP_TRY(drop_padding(f, n, blocks, &w.zero_points));
    }
    TP_TRY(tp_tensor_scaled(f->arena, &w, real, f->err));
    return drop_padding(f, n, k, real);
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
