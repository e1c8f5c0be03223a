#include "tensor/layout.h"

static size_t number_bytes(tp_type type)
{
    bool is_complex = type == TP_TYPE_C32 || type == TP_TYPE_C64 || type == TP_TYPE_C128;
    return tp_type_block_bytes(type) / (is_complex ? 2 : 1);
}

static int read_swapped(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                        tp_error *err)
{
    TP_TRY(tp_tensor_read(tensor->input, first, count, dst, worker, err));
    size_t size = number_bytes(tensor->type);
    char *end = (char *)dst + tp_type_bytes(tensor->type, count);
    for (char *number = dst; number < end; number += size)
        for (size_t i = 0; i < size / 2; i++) {
            char low = number[i];
            number[i] = number[size - 1 - i];
            number[size - 1 - i] = low;
        }
    return 0;
}

int tp_tensor_byteswap(tp_arena *arena, const tp_tensor *input, const tp_tensor **tensor, tp_error *err)
{
    *tensor = input;
    if (number_bytes(input->type) <= 1)
        return 0;
    if (tp_type_block_length(input->type) > 1)
        return tp_tensor_fail(input, err, TP_ERR_UNSUPPORTED, "big-endian %s blocks are not supported",
                              tp_type_name(input->type));
    return tp_tensor_elementwise(arena, input, input->type, (tp_producer){.read = read_swapped}, tensor, err);
}
