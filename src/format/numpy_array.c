#include "format/numpy_array.h"

#include "tensor/layout.h"

static const char *const codes[TP_TYPE_COUNT] = {
    [TP_TYPE_F64] = "f8", [TP_TYPE_F32] = "f4",   [TP_TYPE_F16] = "f2", [TP_TYPE_BOOL] = "b1",
    [TP_TYPE_I8] = "i1",  [TP_TYPE_U8] = "u1",    [TP_TYPE_I16] = "i2", [TP_TYPE_U16] = "u2",
    [TP_TYPE_I32] = "i4", [TP_TYPE_U32] = "u4",   [TP_TYPE_I64] = "i8", [TP_TYPE_U64] = "u8",
    [TP_TYPE_C64] = "c8", [TP_TYPE_C128] = "c16",
};

tp_type tp_numpy_type(const char *code)
{
    for (tp_type type = TP_TYPE_NONE; type < TP_TYPE_COUNT; type++)
        if (codes[type] && strcmp(codes[type], code) == 0)
            return type;
    return TP_TYPE_NONE;
}

const char *tp_numpy_code(tp_type type)
{
    return codes[type];
}

int tp_numpy_tensor(tp_arena *arena, const char *name, const tp_numpy_array *array, const tp_source *source,
                    uint64_t offset, const tp_tensor **tensor, tp_error *err)
{
    tp_shape stored = array->shape;
    for (unsigned i = 0; array->fortran_order && i < stored.rank; i++)
        stored.dims[i] = array->shape.dims[stored.rank - 1 - i];
    TP_TRY(tp_tensor_stored(arena, name, array->type, &stored, source, offset, tensor, err));
    if (array->fortran_order)
        TP_TRY(tp_tensor_permute(arena, *tensor, NULL, tensor, err));
    return array->big_endian ? tp_tensor_byteswap(arena, *tensor, tensor, err) : 0;
}
