/* bitsandbytes. A 4-bit weight is flattened, with its first code in the high nibble, and describes itself in
 * a tensor of JSON text. Its table of values is in the file, so NF4 and FP4 are read alike. */
#include "model/packed/layer.h"

#include "base/checked.h"
#include "tensor/cast.h"

enum {
    LONGEST_STATE = 4096
};

static int read_state(const tp_packed_layer *layer, const tp_tensor *tensor, const tp_json **state)
{
    TP_TRY(tp_packed_need(layer, tensor->name + strlen(layer->name), 1, &tensor));
    if (tensor->type != TP_TYPE_U8 || tensor->count > LONGEST_STATE)
        return tp_tensor_fail(tensor, layer->err, TP_ERR_INPUT, "is no short JSON text");
    char *text = tp_arena_alloc(layer->arena, tensor->count + 1, 1);
    TP_TRY(text ? tp_tensor_get_raw(tensor, 0, tensor->count, text, layer->err) : tp_fail_memory(layer->err));
    return tp_tensor_blame(tensor, tp_json_parse(layer->arena, text, tensor->count, state, layer->err),
                           layer->err);
}

/* `codes` through the table at `table_ending`, each block with its scale. */
static int scale_blocks(const tp_packed_layer *layer, const tp_tensor *codes, const char *table_ending,
                        uint64_t entries, const tp_json *block_size, tp_scaled *scaled)
{
    const tp_tensor *table;
    scaled->group.rank = 1;
    TP_TRY(tp_packed_need(layer, table_ending, 1, &table));
    if (codes->type != TP_TYPE_U8 || table->count != entries ||
        !tp_json_u64(block_size, &scaled->group.dims[0]) || !scaled->group.dims[0])
        return tp_tensor_fail(table, layer->err, TP_ERR_INPUT, "does not fit its codes and its quant_state");
    return tp_tensor_look_up(layer->arena, codes, table, &scaled->codes, layer->err);
}

/* With double quantization the scales are themselves 8-bit codes, around an offset. */
static int read_scales(tp_packed_layer *layer, const tp_json *state)
{
    const tp_tensor **scales = &layer->scaled.scales;
    tp_scaled nested = {0};
    double offset;
    TP_TRY(tp_packed_need(layer, ".weight.absmax", 1, scales));
    if (tp_type_is_float((*scales)->type))
        return 0;
    if (!tp_json_double(tp_json_get(state, "nested_offset"), &offset))
        return tp_tensor_fail(*scales, layer->err, TP_ERR_INPUT,
                              "is quantized, but its quant_state has no nested_offset");
    TP_TRY(tp_packed_need(layer, ".weight.nested_absmax", 1, &nested.scales));
    TP_TRY(scale_blocks(layer, *scales, ".weight.nested_quant_map", 256,
                        tp_json_get(state, "nested_blocksize"), &nested));
    TP_TRY(tp_tensor_scaled(layer->arena, &nested, scales, layer->err));
    return tp_tensor_affine(layer->arena, *scales, (float)offset, 1, scales, layer->err);
}

int tp_read_bitsandbytes_4bit(tp_packed_layer *layer, const tp_tensor *state)
{
    static const uint8_t high_first[] = {1, 0, 3, 2, 5, 4, 7, 6};
    const tp_json *json;
    const tp_tensor *weight, *codes;
    uint64_t count = 1, size;
    TP_TRY(read_state(layer, state, &json));
    const tp_json *shape = tp_json_get(json, "shape");
    for (size_t i = 0; i == 0 || i < tp_json_count(shape); i++) {
        if (!tp_json_u64(tp_json_at(shape, i), &size) || !tp_multiply(count, size, &count))
            return tp_tensor_fail(state, layer->err, TP_ERR_INPUT, "gives no shape");
        TP_TRY(tp_shape_push(&layer->shape, size, layer->err));
    }
    TP_TRY(tp_packed_need(layer, ".weight", 0, &weight));
    TP_TRY(tp_tensor_bit_fields(layer->arena, weight, (tp_bit_fields){4, high_first, false},
                                &(tp_shape){1, {count}}, &codes, layer->err));
    TP_TRY(
        scale_blocks(layer, codes, ".weight.quant_map", 16, tp_json_get(json, "blocksize"), &layer->scaled));
    return read_scales(layer, json);
}

int tp_read_bitsandbytes_8bit(tp_packed_layer *layer, const tp_tensor *scales)
{
    const tp_tensor *format;
    float order = 0;
    TP_TRY(tp_packed_need(layer, ".weight", 2, &layer->scaled.codes));
    TP_TRY(tp_packed_need(layer, ".SCB", 1, &scales));
    TP_TRY(tp_packed_find(layer, ".weight_format", &format));
    if (format)
        TP_TRY(tp_tensor_get_floats(format, 0, 1, &order, layer->err));
    if (order != 0 || layer->scaled.codes->type != TP_TYPE_I8)
        return tp_fail(
            layer->err, TP_ERR_UNSUPPORTED,
            "it is already quantized by bitsandbytes, in a GPU's own weight_format, which is not read");
    TP_TRY(tp_tensor_affine(layer->arena, scales, 0, 1.0F / INT8_MAX, &layer->scaled.scales, layer->err));
    return tp_packed_group_rows(layer, 0);
}
