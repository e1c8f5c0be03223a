/* Element types of tensors. */
#ifndef TENSORPRESS_TYPE_H
#define TENSORPRESS_TYPE_H

#include "tensorpress/core.h"

/* The numbers are ours and never change: new types go at the end. Formats keep their own numbering. */
typedef enum tp_type {
    TP_TYPE_NONE, /* no type: "keep as it is" in options */
    TP_TYPE_F64,
    TP_TYPE_F32,
    TP_TYPE_F16,
    TP_TYPE_BF16,
    TP_TYPE_F8_E4M3, /* torch's float8_e4m3fn */
    TP_TYPE_F8_E4M3FNUZ,
    TP_TYPE_F8_E5M2,
    TP_TYPE_F8_E5M2FNUZ,
    TP_TYPE_F8_E8M0,
    TP_TYPE_F6_E2M3, /* four values in three bytes */
    TP_TYPE_F6_E3M2,
    TP_TYPE_F4, /* E2M1, two values a byte, low nibble first */
    TP_TYPE_BOOL,
    TP_TYPE_I4, /* two values a byte, low nibble first */
    TP_TYPE_U4,
    TP_TYPE_I8,
    TP_TYPE_U8,
    TP_TYPE_I16,
    TP_TYPE_U16,
    TP_TYPE_I32,
    TP_TYPE_U32,
    TP_TYPE_I64,
    TP_TYPE_U64,
    TP_TYPE_C32, /* pairs of F16 */
    TP_TYPE_C64,
    TP_TYPE_C128,
    TP_TYPE_STRING, /* listed, but has no numeric values */

    /* ggml's block types */
    TP_TYPE_Q4_0,
    TP_TYPE_Q4_1,
    TP_TYPE_Q5_0,
    TP_TYPE_Q5_1,
    TP_TYPE_Q8_0,
    TP_TYPE_Q2_K,
    TP_TYPE_Q3_K,
    TP_TYPE_Q4_K,
    TP_TYPE_Q5_K,
    TP_TYPE_Q6_K,
    TP_TYPE_IQ4_NL,
    TP_TYPE_IQ4_XS,
    TP_TYPE_MXFP4,
    TP_TYPE_TQ1_0,
    TP_TYPE_TQ2_0,
    TP_TYPE_IQ1_S,
    TP_TYPE_IQ1_M,
    TP_TYPE_IQ2_XXS,
    TP_TYPE_IQ2_XS,
    TP_TYPE_IQ2_S,
    TP_TYPE_IQ3_XXS,
    TP_TYPE_IQ3_S,
    TP_TYPE_Q1_0,
    TP_TYPE_NVFP4,

    /* The blocks of ggml, ggmf and early ggjt files. V1 packs adjacent values into one byte; V2 has today's
     * order. Q4 and Q8 blocks of both keep their scales as F32. */
    TP_TYPE_Q4_0_V1,
    TP_TYPE_Q4_1_V1,
    TP_TYPE_Q5_0_V1,
    TP_TYPE_Q5_1_V1,
    TP_TYPE_Q8_0_V1,
    TP_TYPE_Q4_0_V2,
    TP_TYPE_Q4_1_V2,

    TP_TYPE_COUNT
} tp_type;

/* "F16", "Q4_K" and so on. */
TP_API const char *tp_type_name(tp_type type);

/* Ignores letter case and knows the usual aliases ("float16", "fp8_e4m3"). TP_TYPE_NONE if unknown. */
TP_API tp_type tp_type_from_name(const char *name);

/* Values are stored in blocks of tp_type_block_length() values and tp_type_block_bytes() bytes. */
TP_API unsigned tp_type_block_length(tp_type type);
TP_API unsigned tp_type_block_bytes(tp_type type);

TP_API bool tp_type_is_float(tp_type type);
TP_API bool tp_type_is_integer(tp_type type);   /* BOOL included */
TP_API bool tp_type_is_quantized(tp_type type); /* one of ggml's block types */

#endif
