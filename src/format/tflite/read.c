#include "format/tflite/schema.h"

#include <inttypes.h>

#include "base/checked.h"

#define fail_damaged(err, ...) tp_fail_input(err, "the model is damaged: " __VA_ARGS__)

int tp_circle_bytes(tp_arena *arena, const tp_source *source, const char *name, uint64_t offset,
                    uint64_t size, const tp_tensor **bytes, tp_error *err)
{
    TP_TRY(tp_source_check_range(source, offset, size, err));
    return tp_tensor_stored(arena, name, TP_TYPE_U8, &(tp_shape){1, {size}}, source, offset, bytes, err);
}

/* Where a buffer's bytes are. An offset of 1 is a placeholder that converters leave in empty buffers. */
static uint64_t locate_buffer(const tp_fb_table *table, uint64_t *size)
{
    tp_fb_field data = tp_fb_get(table, BUFFER_DATA, TP_FB_PAYLOAD);
    uint64_t offset = tp_fb_unsigned(table, BUFFER_OFFSET);
    bool is_outside = data.count == 0 && offset > 1;
    *size = is_outside ? tp_fb_unsigned(table, BUFFER_SIZE) : data.count;
    return is_outside ? offset : data.position;
}

static int read_buffers(tp_circle *circle, tp_error *err)
{
    tp_fb_field list = tp_fb_get(circle->table, MODEL_BUFFERS, TP_FB_TABLES);
    circle->buffer_count = list.count;
    circle->buffers = TP_NEW_ARRAY(circle->arena, const tp_tensor *, list.count);
    if (!circle->buffers)
        return tp_fail_memory(err);
    for (size_t i = 0; i < list.count; i++) {
        uint64_t size, offset = locate_buffer(list.tables[i], &size);
        if (size == 0)
            continue;
        circle->has_outside_payloads |= tp_fb_get(list.tables[i], BUFFER_DATA, TP_FB_PAYLOAD).count == 0;
        TP_TRY(
            tp_circle_bytes(circle->arena, circle->source, "buffer", offset, size, &circle->buffers[i], err));
    }
    return 0;
}

static tp_circle_floats floats_of(const tp_fb_table *table, unsigned slot)
{
    tp_fb_field field = tp_fb_get(table, slot, TP_FB_VECTOR32);
    return (tp_circle_floats){field.data, field.count};
}

static tp_circle_quantization quantization_of(const tp_fb_table *table)
{
    tp_fb_field zero_points = tp_fb_get(table, QUANT_ZERO_POINT, TP_FB_VECTOR64);
    return (tp_circle_quantization){
        .present = table != NULL,
        .min = floats_of(table, QUANT_MIN),
        .max = floats_of(table, QUANT_MAX),
        .scale = floats_of(table, QUANT_SCALE),
        .zero_points = zero_points.data,
        .zero_point_count = zero_points.count,
        .axis = (int32_t)tp_fb_signed(table, QUANT_AXIS, 0),
    };
}

static int read_shape(tp_circle_tensor *tensor, uint64_t *count, tp_error *err)
{
    tp_fb_field dims = tp_fb_get(tensor->table, TENSOR_SHAPE, TP_FB_VECTOR32);
    tp_fb_field signature = tp_fb_get(tensor->table, TENSOR_SIGNATURE, TP_FB_VECTOR32);
    uint64_t bound = 1;
    *count = 1;
    for (unsigned i = 0; i < dims.count; i++) {
        int32_t dim = ((const int32_t *)dims.data)[i];
        uint64_t size = dim < 0 ? 1 : (uint64_t)dim;
        TP_TRY(tp_shape_push(&tensor->shape, size, err));
        if (dim < -1 || !tp_multiply(bound, tp_max(size, 1), &bound) || bound > TP_MAX_VALUES)
            return fail_damaged(err, "the shape is impossible");
        if (dim < 0 || (i < signature.count && ((const int32_t *)signature.data)[i] < 0))
            tensor->dynamic |= 1U << i;
        *count *= size;
    }
    return 0;
}

static const char *why_unreadable(const tp_circle *circle, const tp_circle_tensor *tensor)
{
    if (tensor->is_sparse && !tensor->sparsity)
        return "it is stored sparsely, in a layout that can be copied but not decoded";
    if (tp_fb_unsigned(tensor->table, TENSOR_DIALECT))
        return circle->is_circle ? "it is compressed, which can be copied but not decoded"
                                 : "its values are in another file";
    return tensor->type == TP_TYPE_STRING ? "strings have no numeric values" : NULL;
}

static int read_sparsity(tp_arena *arena, tp_circle_tensor *tensor, tp_error *err)
{
    const tp_fb_table *table = tp_fb_get(tensor->table, TENSOR_SPARSITY, TP_FB_TABLE).table;
    tensor->is_sparse = table != NULL;
    return table && tp_type_block_length(tensor->type) == 1
               ? tp_sparsity_read(arena, table, &tensor->shape, &tensor->sparsity, err)
               : 0;
}

static int read_values(const tp_circle *circle, tp_circle_tensor *tensor, uint64_t offset, tp_error *err)
{
    tp_shape shape = tensor->sparsity ? (tp_shape){1, {tp_sparsity_stored(tensor->sparsity)}} : tensor->shape;
    TP_TRY(tp_tensor_stored(circle->arena, tensor->name, tensor->type, &shape, circle->source, offset,
                            &tensor->data, err));
    if (!tensor->sparsity)
        return 0;
    tensor->identity = tensor->data; /* another may put the same values in other places */
    return tp_sparsity_expand(circle->arena, tensor->sparsity, tensor->data, &tensor->data, err);
}

static int read_constant(const tp_circle *circle, tp_circle_tensor *tensor, uint64_t count, tp_error *err)
{
    uint64_t index = tp_fb_unsigned(tensor->table, TENSOR_BUFFER);
    if (index > 0 && index >= circle->buffer_count)
        return fail_damaged(err, "there is no buffer %" PRIu64, index);
    const tp_tensor *bytes = index < circle->buffer_count ? circle->buffers[index] : NULL;
    if (!bytes && (circle->is_circle || !tp_fb_unsigned(tensor->table, TENSOR_DIALECT)))
        return 0;
    tensor->identity = bytes;
    if (bytes && tensor->type == TP_TYPE_NONE)
        return tp_tensor_rename(circle->arena, bytes, tensor->name, &tensor->data, err);
    const char *problem = why_unreadable(circle, tensor);
    unsigned block = tp_type_block_length(tensor->type);
    if (problem || !bytes)
        TP_TRY(tp_tensor_unreadable(circle->arena, tensor->name,
                                    block && count % block == 0 ? tensor->type : TP_TYPE_U8, &tensor->shape,
                                    problem, &tensor->data, err));
    if (!bytes || (problem && tensor->type != TP_TYPE_STRING))
        return 0;

    uint64_t size;
    uint64_t offset =
        locate_buffer(tp_fb_get(circle->table, MODEL_BUFFERS, TP_FB_TABLES).tables[index], &size);
    if (problem)
        return tp_tensor_attach_text(circle->arena, circle->source, (tp_extent){offset, size}, &tensor->data,
                                     err);
    count = tensor->sparsity ? tp_sparsity_stored(tensor->sparsity) : count;
    uint64_t needed = tp_type_bytes(tensor->type, tp_round_up(count, block));
    if (size < needed)
        return fail_damaged(err, "%s %s needs %" PRIu64 " bytes, but its buffer has %" PRIu64,
                            tp_type_name(tensor->type), tp_shape_text(&tensor->shape).text, needed, size);
    if (block == 2 && count % 2)
        return tp_circle_unpack(circle->arena, tensor, bytes, &tensor->data, err);
    return read_values(circle, tensor, offset, err);
}

static int read_tensor(const tp_circle *circle, const tp_fb_table *table, tp_circle_tensor *tensor,
                       tp_error *err)
{
    const char *name = tp_fb_get(table, TENSOR_NAME, TP_FB_STRING).data;
    tensor->table = table;
    tensor->name = name ? name : "";
    tensor->type = tp_circle_type_from_code((int)tp_fb_signed(table, TENSOR_TYPE, 0), circle->is_circle);
    tensor->quantization = quantization_of(tp_fb_get(table, TENSOR_QUANTIZATION, TP_FB_TABLE).table);
    uint64_t count;
    int status = read_shape(tensor, &count, err);
    if (status == 0)
        status = read_sparsity(circle->arena, tensor, err);
    if (status == 0)
        status = read_constant(circle, tensor, count, err);
    return tp_error_at(err, status, "tensor '%s'", tensor->name);
}

static int resolve(tp_arena *arena, const tp_circle_graph *graph, const tp_fb_table *table, unsigned slot,
                   bool may_omit, tp_circle_tensors *list, tp_error *err)
{
    tp_fb_field indexes = tp_fb_get(table, slot, TP_FB_VECTOR32);
    for (size_t i = 0; i < indexes.count; i++) {
        int32_t index = ((const int32_t *)indexes.data)[i];
        if (index < 0 ? index != -1 || !may_omit : (size_t)index >= graph->tensors.count)
            return fail_damaged(err, "there is no tensor %d", index);
        TP_TRY(TP_PUSH(arena, list, err, index < 0 ? NULL : graph->tensors.items[index]));
    }
    return 0;
}

static int read_operator(const tp_circle *circle, const tp_circle_graph *graph, const tp_fb_table *table,
                         tp_circle_operator *op, tp_error *err)
{
    tp_fb_field codes = tp_fb_get(circle->table, MODEL_CODES, TP_FB_TABLES);
    uint64_t index = tp_fb_unsigned(table, OPERATOR_CODE);
    if (index >= codes.count)
        return fail_damaged(err, "there is no operator code %" PRIu64, index);
    const tp_fb_table *code = codes.tables[index];
    /* Old files have the short code alone, and circle's are negative, so the larger is not the right one. */
    op->code = (int32_t)tp_fb_signed(code, CODE_LONG, 0);
    if (op->code == 0)
        op->code = (int32_t)tp_fb_signed(code, CODE_SHORT, 0);
    if (op->code == TP_OP_CUSTOM)
        op->custom_name = tp_fb_get(code, CODE_CUSTOM, TP_FB_STRING).data;
    op->version = (int32_t)tp_fb_signed(code, CODE_VERSION, 1);
    op->table = table;
    op->options_type = (unsigned)tp_fb_unsigned(table, OPERATOR_OPTIONS_TYPE);
    op->options = tp_fb_get(table, OPERATOR_OPTIONS, TP_FB_TABLE).table;
    if (tp_fb_unsigned(table, OPERATOR_LARGE_OFFSET) > 1)
        TP_TRY(tp_source_check_range(circle->source, tp_fb_unsigned(table, OPERATOR_LARGE_OFFSET),
                                     tp_fb_unsigned(table, OPERATOR_LARGE_SIZE), err));
    TP_TRY(resolve(circle->arena, graph, table, OPERATOR_INPUTS, true, &op->inputs, err));
    TP_TRY(resolve(circle->arena, graph, table, OPERATOR_OUTPUTS, true, &op->outputs, err));
    return resolve(circle->arena, graph, table, OPERATOR_INTERMEDIATES, true, &op->intermediates, err);
}

static int read_graph(const tp_circle *circle, tp_circle_graph *graph, tp_error *err)
{
    tp_arena *arena = circle->arena;
    tp_fb_field tensors = tp_fb_get(graph->table, SUBGRAPH_TENSORS, TP_FB_TABLES);
    tp_fb_field operators = tp_fb_get(graph->table, SUBGRAPH_OPERATORS, TP_FB_TABLES);
    if (tensors.count > TP_MAX_TENSORS)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "a subgraph has more than %d tensors", TP_MAX_TENSORS);
    tp_circle_tensor *tensor = TP_NEW_ARRAY(arena, tp_circle_tensor, tensors.count);
    tp_circle_operator *op = TP_NEW_ARRAY(arena, tp_circle_operator, operators.count);
    if (!tensor || !op)
        return tp_fail_memory(err);
    for (size_t i = 0; i < tensors.count; i++, tensor++) {
        tensor->index = i;
        TP_TRY(read_tensor(circle, tensors.tables[i], tensor, err));
        TP_TRY(TP_PUSH(arena, &graph->tensors, err, tensor));
        TP_TRY(TP_PUSH(arena, &graph->tensors_as_read, err, tensor));
    }
    for (size_t i = 0; i < operators.count; i++, op++) {
        int status = read_operator(circle, graph, operators.tables[i], op, err);
        TP_TRY(tp_error_at(err, status, "operator %zu", i));
        TP_TRY(TP_PUSH(arena, &graph->operators, err, op));
    }
    TP_TRY(resolve(arena, graph, graph->table, SUBGRAPH_INPUTS, false, &graph->inputs, err));
    return resolve(arena, graph, graph->table, SUBGRAPH_OUTPUTS, false, &graph->outputs, err);
}

static int check_entries(tp_fb_field entries, size_t limit, const char *what, tp_error *err)
{
    for (size_t i = 0; i < entries.count; i++)
        if (tp_fb_unsigned(entries.tables[i], ENTRY_INDEX) >= limit)
            return fail_damaged(err, "%s that is not there", what);
    return 0;
}

static int check_signatures(const tp_circle *circle, tp_error *err)
{
    tp_fb_field signatures = tp_fb_get(circle->table, MODEL_SIGNATURES, TP_FB_TABLES);
    for (size_t i = 0; i < signatures.count; i++) {
        uint64_t graph = tp_fb_unsigned(signatures.tables[i], SIGNATURE_SUBGRAPH);
        if (graph >= circle->graph_count)
            return fail_damaged(err, "a signature names a subgraph that is not there");
        for (unsigned slot = SIGNATURE_INPUTS; slot <= SIGNATURE_OUTPUTS; slot++)
            TP_TRY(check_entries(tp_fb_get(signatures.tables[i], slot, TP_FB_TABLES),
                                 circle->graphs[graph].tensors.count, "a signature names a tensor", err));
    }
    return 0;
}

const char *tp_circle_signature_name(const tp_circle *circle, const tp_circle_tensor *input)
{
    tp_fb_field signatures = tp_fb_get(circle->table, MODEL_SIGNATURES, TP_FB_TABLES);
    size_t first = 0;
    while (first < signatures.count && tp_fb_unsigned(signatures.tables[first], SIGNATURE_SUBGRAPH) != 0)
        first++;
    tp_fb_field entries =
        tp_fb_get(first < signatures.count ? signatures.tables[first] : NULL, SIGNATURE_INPUTS, TP_FB_TABLES);
    for (size_t i = 0; i < entries.count; i++)
        if (circle->graphs->tensors_as_read.items[tp_fb_unsigned(entries.tables[i], ENTRY_INDEX)] == input)
            return tp_fb_get(entries.tables[i], ENTRY_NAME, TP_FB_STRING).data;
    return NULL;
}

int tp_circle_read(tp_arena *arena, const tp_source *source, tp_circle **result, tp_error *err)
{
    tp_circle *circle = *result = TP_NEW(arena, tp_circle);
    if (!circle)
        return tp_fail_memory(err);
    char identifier[4];
    TP_TRY(tp_source_read(source, 4, identifier, sizeof identifier, err));
    circle->arena = arena;
    circle->source = source;
    circle->is_circle = memcmp(identifier, CIRCLE_IDENTIFIER, sizeof identifier) == 0;
    circle->is_for_litert = !circle->is_circle;
    TP_TRY(tp_fb_read(arena, source, circle->is_circle ? &tp_circle_schema : &tp_tflite_schema,
                      &circle->table, err));
    TP_TRY(read_buffers(circle, err));

    tp_fb_field graphs = tp_fb_get(circle->table, MODEL_SUBGRAPHS, TP_FB_TABLES);
    if (graphs.count == 0)
        return fail_damaged(err, "it has no graph");
    circle->graph_count = graphs.count;
    circle->graphs = TP_NEW_ARRAY(arena, tp_circle_graph, graphs.count);
    if (!circle->graphs)
        return tp_fail_memory(err);
    for (size_t i = 0; i < graphs.count; i++) {
        circle->graphs[i].table = graphs.tables[i];
        TP_TRY(read_graph(circle, &circle->graphs[i], err));
    }
    TP_TRY(check_signatures(circle, err));
    TP_TRY(check_entries(tp_fb_get(circle->table, MODEL_METADATA, TP_FB_TABLES), circle->buffer_count,
                         "its metadata names a buffer", err));
    return tp_circle_find_archive(circle, err);
}
