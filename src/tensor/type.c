#include "tensor/type.h"

#include <math.h>

#include "base/text.h"

typedef enum type_class {
    OTHER,
    FLOAT,
    INTEGER,
    QUANTIZED
} type_class;

typedef struct type_traits {
    const char *name;
    type_class class;
    unsigned block_length;
    unsigned block_bytes;
    const char *aliases[3];
} type_traits;

static const type_traits traits[TP_TYPE_COUNT] = {
    [TP_TYPE_NONE] = {"NONE", OTHER, 1, 0, {NULL}},
    [TP_TYPE_F64] = {"F64", FLOAT, 1, 8, {"float64", "fp64", "double"}},
    [TP_TYPE_F32] = {"F32", FLOAT, 1, 4, {"float32", "fp32", "float"}},
    [TP_TYPE_F16] = {"F16", FLOAT, 1, 2, {"float16", "fp16", "half"}},
    [TP_TYPE_BF16] = {"BF16", FLOAT, 1, 2, {"bfloat16"}},
    [TP_TYPE_F8_E4M3] = {"F8_E4M3", FLOAT, 1, 1, {"float8_e4m3fn", "fp8_e4m3", "f8_e4m3fn"}},
    [TP_TYPE_F8_E4M3FNUZ] = {"F8_E4M3FNUZ", FLOAT, 1, 1, {"float8_e4m3fnuz", "fp8_e4m3fnuz"}},
    [TP_TYPE_F8_E5M2] = {"F8_E5M2", FLOAT, 1, 1, {"float8_e5m2", "fp8_e5m2"}},
    [TP_TYPE_F8_E5M2FNUZ] = {"F8_E5M2FNUZ", FLOAT, 1, 1, {"float8_e5m2fnuz", "fp8_e5m2fnuz"}},
    [TP_TYPE_F8_E8M0] = {"F8_E8M0", FLOAT, 1, 1, {"float8_e8m0fnu"}},
    [TP_TYPE_F6_E2M3] = {"F6_E2M3", FLOAT, 4, 3, {NULL}},
    [TP_TYPE_F6_E3M2] = {"F6_E3M2", FLOAT, 4, 3, {NULL}},
    [TP_TYPE_F4] = {"F4", FLOAT, 2, 1, {NULL}},
    [TP_TYPE_BOOL] = {"BOOL", INTEGER, 1, 1, {NULL}},
    [TP_TYPE_I4] = {"I4", INTEGER, 2, 1, {"int4"}},
    [TP_TYPE_U4] = {"U4", INTEGER, 2, 1, {"uint4"}},
    [TP_TYPE_I8] = {"I8", INTEGER, 1, 1, {"int8"}},
    [TP_TYPE_U8] = {"U8", INTEGER, 1, 1, {"uint8"}},
    [TP_TYPE_I16] = {"I16", INTEGER, 1, 2, {"int16"}},
    [TP_TYPE_U16] = {"U16", INTEGER, 1, 2, {"uint16"}},
    [TP_TYPE_I32] = {"I32", INTEGER, 1, 4, {"int32"}},
    [TP_TYPE_U32] = {"U32", INTEGER, 1, 4, {"uint32"}},
    [TP_TYPE_I64] = {"I64", INTEGER, 1, 8, {"int64"}},
    [TP_TYPE_U64] = {"U64", INTEGER, 1, 8, {"uint64"}},
    [TP_TYPE_C32] = {"C32", OTHER, 1, 4, {"complex32"}},
    [TP_TYPE_C64] = {"C64", OTHER, 1, 8, {"complex64"}},
    [TP_TYPE_C128] = {"C128", OTHER, 1, 16, {"complex128"}},
    [TP_TYPE_STRING] = {"STRING", OTHER, 1, 0, {NULL}},
    [TP_TYPE_Q4_0] = {"Q4_0", QUANTIZED, 32, 18, {NULL}},
    [TP_TYPE_Q4_1] = {"Q4_1", QUANTIZED, 32, 20, {NULL}},
    [TP_TYPE_Q5_0] = {"Q5_0", QUANTIZED, 32, 22, {NULL}},
    [TP_TYPE_Q5_1] = {"Q5_1", QUANTIZED, 32, 24, {NULL}},
    [TP_TYPE_Q8_0] = {"Q8_0", QUANTIZED, 32, 34, {NULL}},
    [TP_TYPE_Q2_K] = {"Q2_K", QUANTIZED, 256, 84, {NULL}},
    [TP_TYPE_Q3_K] = {"Q3_K", QUANTIZED, 256, 110, {NULL}},
    [TP_TYPE_Q4_K] = {"Q4_K", QUANTIZED, 256, 144, {NULL}},
    [TP_TYPE_Q5_K] = {"Q5_K", QUANTIZED, 256, 176, {NULL}},
    [TP_TYPE_Q6_K] = {"Q6_K", QUANTIZED, 256, 210, {NULL}},
    [TP_TYPE_IQ4_NL] = {"IQ4_NL", QUANTIZED, 32, 18, {NULL}},
    [TP_TYPE_IQ4_XS] = {"IQ4_XS", QUANTIZED, 256, 136, {NULL}},
    [TP_TYPE_MXFP4] = {"MXFP4", QUANTIZED, 32, 17, {NULL}},
    [TP_TYPE_TQ1_0] = {"TQ1_0", QUANTIZED, 256, 54, {NULL}},
    [TP_TYPE_TQ2_0] = {"TQ2_0", QUANTIZED, 256, 66, {NULL}},
    [TP_TYPE_IQ1_S] = {"IQ1_S", QUANTIZED, 256, 50, {NULL}},
    [TP_TYPE_IQ1_M] = {"IQ1_M", QUANTIZED, 256, 56, {NULL}},
    [TP_TYPE_IQ2_XXS] = {"IQ2_XXS", QUANTIZED, 256, 66, {NULL}},
    [TP_TYPE_IQ2_XS] = {"IQ2_XS", QUANTIZED, 256, 74, {NULL}},
    [TP_TYPE_IQ2_S] = {"IQ2_S", QUANTIZED, 256, 82, {NULL}},
    [TP_TYPE_IQ3_XXS] = {"IQ3_XXS", QUANTIZED, 256, 98, {NULL}},
    [TP_TYPE_IQ3_S] = {"IQ3_S", QUANTIZED, 256, 110, {NULL}},
    [TP_TYPE_Q1_0] = {"Q1_0", QUANTIZED, 128, 18, {NULL}},
    [TP_TYPE_NVFP4] = {"NVFP4", QUANTIZED, 64, 36, {NULL}},
    [TP_TYPE_Q4_0_V1] = {"Q4_0_V1", QUANTIZED, 32, 20, {NULL}},
    [TP_TYPE_Q4_1_V1] = {"Q4_1_V1", QUANTIZED, 32, 24, {NULL}},
    [TP_TYPE_Q5_0_V1] = {"Q5_0_V1", QUANTIZED, 32, 22, {NULL}},
    [TP_TYPE_Q5_1_V1] = {"Q5_1_V1", QUANTIZED, 32, 24, {NULL}},
    [TP_TYPE_Q8_0_V1] = {"Q8_0_V1", QUANTIZED, 32, 36, {NULL}},
    [TP_TYPE_Q4_0_V2] = {"Q4_0_V2", QUANTIZED, 32, 20, {NULL}},
    [TP_TYPE_Q4_1_V2] = {"Q4_1_V2", QUANTIZED, 32, 24, {NULL}},
};

static const type_traits *traits_of(tp_type type)
{
    return &traits[(unsigned)type < TP_TYPE_COUNT ? type : TP_TYPE_NONE];
}

const char *tp_type_name(tp_type type)
{
    return traits_of(type)->name;
}

tp_type tp_type_from_name(const char *name)
{
    for (tp_type type = TP_TYPE_F64; type < TP_TYPE_COUNT; type++) {
        if (tp_same_name(name, traits[type].name))
            return type;
        for (size_t i = 0; i < 3 && traits[type].aliases[i]; i++)
            if (tp_same_name(name, traits[type].aliases[i]))
                return type;
    }
    return TP_TYPE_NONE;
}

int tp_type_parse(const char *name, tp_type *type, tp_error *err)
{
    *type = tp_type_from_name(name);
    if (*type != TP_TYPE_NONE)
        return 0;
    tp_suggestion suggestion = {.word = name};
    for (tp_type known = TP_TYPE_F64; known < TP_TYPE_COUNT; known++) {
        tp_suggest(&suggestion, traits[known].name);
        if (traits[known].aliases[0])
            tp_suggest(&suggestion, traits[known].aliases[0]);
    }
    return tp_fail(err, TP_ERR_ARGUMENT, "unknown type '%s'%s", name, tp_suggestion_text(&suggestion).text);
}

unsigned tp_type_block_length(tp_type type)
{
    return traits_of(type)->block_length;
}

unsigned tp_type_block_bytes(tp_type type)
{
    return traits_of(type)->block_bytes;
}

bool tp_type_is_float(tp_type type)
{
    return traits_of(type)->class == FLOAT;
}

bool tp_type_is_integer(tp_type type)
{
    return traits_of(type)->class == INTEGER;
}

bool tp_type_is_quantized(tp_type type)
{
    return traits_of(type)->class == QUANTIZED;
}

float tp_type_overflow_threshold(tp_type type)
{
    switch (type) {
    case TP_TYPE_BF16:
        return 0x1.ffp127F;
    case TP_TYPE_F16:
        return 65520.0F;
    case TP_TYPE_F8_E5M2:
    case TP_TYPE_F8_E5M2FNUZ:
        return 61440.0F;
    case TP_TYPE_F8_E4M3:
        return 0x1.d00002p8F; /* 464 itself is a tie, and rounds down to the even 448 */
    case TP_TYPE_F8_E4M3FNUZ:
        return 248.0F;
    case TP_TYPE_NVFP4:
        return 7 * 448.0F; /* its largest level is 6, and would be followed by 8 */
    default:
        return INFINITY;
    }
}
