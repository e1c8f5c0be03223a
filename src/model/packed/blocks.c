#include "model/packed/blocks.h"

#include "base/checked.h"
#include "kernel/kernels.h"

enum {
    BLOCK = 32,
    HALF = BLOCK / 2
};

typedef struct block_parts {
    tp_scaled scaled;
    uint64_t group;
} block_parts;

/* Code j and code j + 16 share byte j. */
static void put_nibbles(const int *codes, uint8_t *dst)
{
    for (size_t j = 0; j < HALF; j++)
        dst[j] = (uint8_t)((codes[j] & 15) | (codes[j + HALF] & 15) << 4);
}

static uint8_t *put_half(float value, uint8_t *dst)
{
    tp_kernels_get()->encode[TP_TYPE_F16](&value, NULL, dst, 1);
    return dst + 2;
}

/* `extra` is the zero point, or the bias. False if a code does not fit. */
static bool put_block(tp_type type, const float *values, float scale, float extra, uint8_t *dst)
{
    bool has_bias = type == TP_TYPE_Q4_1 || type == TP_TYPE_Q5_1,
         has_fifth = type == TP_TYPE_Q5_0 || type == TP_TYPE_Q5_1;
    int levels = type == TP_TYPE_Q8_0 ? 256 : 16 << has_fifth, codes[BLOCK];
    float shift = has_bias || type == TP_TYPE_MXFP4 ? 0 : (float)levels / 2 - extra;
    uint32_t fifth_bits = 0;
    for (size_t j = 0; j < BLOCK; j++) {
        if (!(values[j] + shift >= 0 && values[j] + shift < (float)levels))
            return false;
        codes[j] = (int)(values[j] + shift);
        fifth_bits |= (uint32_t)(codes[j] >> 4 & 1) << j;
    }
    if (type == TP_TYPE_MXFP4)
        *dst++ = (uint8_t)scale;
    else
        dst = put_half(scale, dst);
    if (has_bias)
        dst = put_half(extra, dst);
    if (has_fifth)
        dst = (uint8_t *)memcpy(dst, &fifth_bits, sizeof fifth_bits) + sizeof fifth_bits;
    if (type != TP_TYPE_Q8_0)
        put_nibbles(codes, dst);
    for (size_t j = 0; type == TP_TYPE_Q8_0 && j < BLOCK; j++)
        dst[j] = (uint8_t)(codes[j] - levels / 2);
    return true;
}

static int read_blocks(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const block_parts *parts = tensor->state;
    const tp_scaled *scaled = &parts->scaled;
    const tp_tensor *extra = scaled->biases ? scaled->biases : scaled->zero_points;
    uint64_t first_group = first / parts->group;
    size_t groups = (first + count - 1) / parts->group - first_group + 1;
    float *codes = tp_worker_scratch(worker, (count + 2 * groups) * sizeof(float));
    if (!codes)
        return tp_fail_memory(err);
    float *scales = codes + count, *extras = scales + groups;
    TP_TRY(tp_tensor_read_floats(scaled->codes, first, count, codes, worker, err));
    TP_TRY(tp_tensor_read_floats(scaled->scales, first_group, groups, scales, worker, err));
    if (extra)
        TP_TRY(tp_tensor_read_floats(extra, first_group, groups, extras, worker, err));
    for (size_t at = 0; at < count; at += BLOCK) {
        size_t group = (first + at) / parts->group - first_group;
        if (!put_block(tensor->type, codes + at, scales[group], extra ? extras[group] : scaled->zero_point,
                       (uint8_t *)dst + tp_type_bytes(tensor->type, at)))
            return tp_fail_input(err,
                                 "config.json calls it symmetric, but its zero points are not in the middle");
    }
    return 0;
}

/* A half float holds every bfloat16 but the tiniest, and no float32. */
static bool is_16_bits(const tp_tensor *tensor)
{
    return !tensor || tensor->type == TP_TYPE_F16 || tensor->type == TP_TYPE_BF16;
}

int tp_packed_to_blocks(const tp_packed_layer *layer, const tp_tensor **tensor)
{
    *tensor = NULL;
    if (!layer->blocks || layer->groups)
        return 0;
    block_parts parts = {layer->scaled, layer->scaled.group.dims[layer->scaled.group.rank - 1]};
    uint64_t columns = tp_tensor_row_length(parts.scaled.codes);
    if (layer->blocks == TP_TYPE_MXFP4) {
        parts.scaled.codes = layer->nibbles;
        parts.scaled.scales = layer->exponents;
    } else if (!is_16_bits(parts.scaled.scales) || !is_16_bits(parts.scaled.biases)) {
        return 0;
    }
    if (parts.scaled.scales->count == 1)
        parts.group = parts.scaled.codes->count;
    else if (parts.group % BLOCK || columns % parts.group)
        return 0;
    if (columns % BLOCK)
        return 0;
    tp_tensor *made;
    TP_TRY(tp_tensor_derive(layer->arena, parts.scaled.codes, layer->blocks, &parts.scaled.codes->shape,
                            &made, layer->err));
    made->read = read_blocks;
    made->state = tp_arena_copy(layer->arena, &parts, sizeof parts);
    *tensor = made;
    return made->state ? 0 : tp_fail_memory(layer->err);
}
