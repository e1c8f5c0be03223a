#include "format/torch/torch.h"

#include "base/checked.h"
#include "codec/pickle_opcodes.h"

/* Where several have one type, the first is the one that is written. */
static const tp_torch_dtype dtypes[] = {
    {"torch.float32", "FloatStorage", TP_TYPE_F32, 4},
    {"torch.float16", "HalfStorage", TP_TYPE_F16, 2},
    {"torch.bfloat16", "BFloat16Storage", TP_TYPE_BF16, 2},
    {"torch.float64", "DoubleStorage", TP_TYPE_F64, 8},
    {"torch.int64", "LongStorage", TP_TYPE_I64, 8},
    {"torch.int32", "IntStorage", TP_TYPE_I32, 4},
    {"torch.int16", "ShortStorage", TP_TYPE_I16, 2},
    {"torch.int8", "CharStorage", TP_TYPE_I8, 1},
    {"torch.uint8", "ByteStorage", TP_TYPE_U8, 1},
    {"torch.bool", "BoolStorage", TP_TYPE_BOOL, 1},
    {"torch.complex64", "ComplexFloatStorage", TP_TYPE_C64, 8},
    {"torch.complex128", "ComplexDoubleStorage", TP_TYPE_C128, 16},
    {"torch.complex32", NULL, TP_TYPE_C32, 4},
    {"torch.uint16", NULL, TP_TYPE_U16, 2},
    {"torch.uint32", NULL, TP_TYPE_U32, 4},
    {"torch.uint64", NULL, TP_TYPE_U64, 8},
    {"torch.float8_e4m3fn", NULL, TP_TYPE_F8_E4M3, 1},
    {"torch.float8_e4m3fnuz", NULL, TP_TYPE_F8_E4M3FNUZ, 1},
    {"torch.float8_e5m2", NULL, TP_TYPE_F8_E5M2, 1},
    {"torch.float8_e5m2fnuz", NULL, TP_TYPE_F8_E5M2FNUZ, 1},
    {"torch.float8_e8m0fnu", NULL, TP_TYPE_F8_E8M0, 1},
    {"torch.float4_e2m1fn_x2", NULL, TP_TYPE_F4, 1},
    {"torch.bits8", NULL, TP_TYPE_U8, 1},
    {"torch.bits16", NULL, TP_TYPE_U16, 2},
    {"torch.bits1x8", NULL, TP_TYPE_U8, 1},
    {"torch.bits2x4", NULL, TP_TYPE_U8, 1},
    {"torch.bits4x2", NULL, TP_TYPE_U8, 1},
    {"torch.qint8", "QInt8Storage", TP_TYPE_NONE, 1},
    {"torch.quint8", "QUInt8Storage", TP_TYPE_NONE, 1},
    {"torch.qint32", "QInt32Storage", TP_TYPE_NONE, 4},
    {"torch.quint4x2", "QUInt4x2Storage", TP_TYPE_NONE, 1},
    {"torch.quint2x4", "QUInt2x4Storage", TP_TYPE_NONE, 1},
};

const tp_torch_dtype *tp_torch_dtype_named(const char *name)
{
    for (size_t i = 0; name && i < TP_COUNT_OF(dtypes); i++)
        if (strcmp(dtypes[i].name, name) == 0)
            return &dtypes[i];
    return NULL;
}

/* The module varies: torch, torch.cuda, torch.storage or a vendor's. */
const tp_torch_dtype *tp_torch_dtype_of_storage(const char *class_name)
{
    const char *dot = class_name ? strrchr(class_name, '.') : NULL;
    if (dot && tp_ends_with(dot, "UntypedStorage"))
        return tp_torch_dtype_of_type(TP_TYPE_U8);
    for (size_t i = 0; dot && i < TP_COUNT_OF(dtypes); i++)
        if (dtypes[i].storage && strcmp(dtypes[i].storage, dot + 1) == 0)
            return &dtypes[i];
    return NULL;
}

const tp_torch_dtype *tp_torch_dtype_of_type(tp_type type)
{
    for (size_t i = 0; type != TP_TYPE_NONE && i < TP_COUNT_OF(dtypes); i++)
        if (dtypes[i].type == type)
            return &dtypes[i];
    return NULL;
}

static int probe_zip(const tp_source *source)
{
    tp_arena arena = {0};
    tp_error ignored;
    tp_zip *zip;
    int score = TP_PROBE_POSSIBLE;
    if (tp_zip_open(&arena, source, &zip, &ignored) == 0)
        score = tp_torch_find_pickle(zip) ? TP_PROBE_CERTAIN : 0;
    tp_arena_free(&arena);
    return score;
}

static int probe(const tp_probe *probe)
{
    if (tp_zip_has_magic(probe->head))
        return probe_zip(probe->source);
    if (tp_torch_is_legacy(probe->head))
        return TP_PROBE_CERTAIN;
    if (probe->head[0] == OP_PROTO && probe->head[1] >= 2 && probe->head[1] <= 5)
        return TP_PROBE_POSSIBLE - 1; /* any pickle, which may hold numpy arrays */
    return tp_torch_is_tar(probe->source) ? TP_PROBE_LIKELY : 0;
}

const tp_format tp_format_torch = {
    .name = "torch",
    .extensions = "pt pth bin",
    .folder_file = "pytorch_model.bin",
    .probe = probe,
    .read = tp_torch_read,
    .write = tp_torch_write,
};
