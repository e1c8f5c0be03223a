#include "format/torch/torch.h"

#include "base/buffer.h"

/* Which sign bits of an element to flip. */
typedef struct sign_mask {
    uint8_t bytes[16];
} sign_mask;

static int read_flipped(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                        tp_error *err)
{
    TP_TRY(tp_tensor_read(tensor->input, first, count, dst, worker, err));
    const sign_mask *mask = tensor->state;
    size_t size = tp_type_block_bytes(tensor->type);
    for (size_t i = 0; i < count * size; i++)
        ((uint8_t *)dst)[i] ^= mask->bytes[i & (size - 1)];
    return 0;
}

static int read_negated_integers(const tp_tensor *tensor, uint64_t first, size_t count, void *dst,
                                 tp_worker *worker, tp_error *err)
{
    TP_TRY(tp_tensor_read(tensor->input, first, count, dst, worker, err));
    size_t size = tp_type_block_bytes(tensor->type);
    for (char *at = dst; at < (char *)dst + count * size; at += size) {
        uint64_t negated = -tp_load_le(at, size);
        memcpy(at, &negated, size);
    }
    return 0;
}

int tp_torch_apply_signs(tp_arena *arena, bool negate, bool conjugate, const tp_tensor **tensor,
                         tp_error *err)
{
    const tp_tensor *input = *tensor;
    tp_type type = input->type;
    size_t size = tp_type_block_bytes(type);
    bool is_complex = type == TP_TYPE_C32 || type == TP_TYPE_C64 || type == TP_TYPE_C128;
    if (!negate && !(conjugate && is_complex))
        return 0;
    if (type == TP_TYPE_BOOL || (tp_type_is_float(type) && size == 1))
        return tp_fail(err, TP_ERR_UNSUPPORTED, "a negated view of %s is not supported", tp_type_name(type));

    sign_mask mask = {0};
    if (is_complex)
        mask.bytes[size / 2 - 1] = negate ? 0x80 : 0;
    mask.bytes[size - 1] = negate != (conjugate && is_complex) ? 0x80 : 0;
    tp_read_fn read = tp_type_is_integer(type) ? read_negated_integers : read_flipped;
    return tp_tensor_elementwise(arena, input, type, (tp_producer){read, &mask, sizeof mask}, tensor, err);
}
