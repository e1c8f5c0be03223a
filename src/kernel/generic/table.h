/* All the kernels for one instruction set. Include its header first. */
#ifndef TP_KERNEL_GENERIC_TABLE_H
#define TP_KERNEL_GENERIC_TABLE_H

#include "kernel/generic/affine.h"
#include "kernel/generic/casts.h"
#include "kernel/generic/decode.h"
#include "kernel/generic/reduce.h"
#include "kernel/generic/round_blocks.h"
#include "kernel/generic/symmetric.h"
#include "kernel/generic/transpose.h"
#include "kernel/kernels.h"

_Static_assert(TP_ENCODE_BATCH % (LANES * MAX_BLOCK_LENGTH) == 0, "a batch fills every lane");

/* `statement` encodes the batch `b` as `type`. */
#define DEFINE_ENCODER(name, statement)                                                           \
    INLINE void encode_batch_##name(batch *b, const layout *type)                                 \
    {                                                                                             \
        statement;                                                                                \
    }                                                                                             \
    static void encode_##name(const float *src, const float *importance, void *dst, size_t count) \
    {                                                                                             \
        encode_blocks(&(name), encode_batch_##name, src, importance, dst, count);                 \
    }

#define ROUNDING_ENCODER(name, round) DEFINE_ENCODER(name, round(b, type))
#define SEARCHING_ENCODER(name, search, plans) \
    DEFINE_ENCODER(name, search(b, type, &(plans)[b->importance != NULL]))

/* These search only when there is an importance matrix, and otherwise write the bytes that ggml does. */
#define DUAL_ENCODER(name, search) \
    DEFINE_ENCODER(name, b->importance ? search(b, type, &name##_plan) : round_truncating(b, type))

ROUNDING_ENCODER(q8_0, round_q8_0)
ROUNDING_ENCODER(mxfp4, round_mxfp4)
ROUNDING_ENCODER(tq1_0, round_tq1_0)
ROUNDING_ENCODER(tq2_0, round_tq2_0)
ROUNDING_ENCODER(q4_0_v1, round_legacy)
ROUNDING_ENCODER(q4_1_v1, round_legacy)
DUAL_ENCODER(q4_0, search_symmetric)
DUAL_ENCODER(q5_0, search_symmetric)
DUAL_ENCODER(q4_1, search_affine)
DUAL_ENCODER(q5_1, search_affine)
SEARCHING_ENCODER(q2_k, search_affine, q2_k_plans)
SEARCHING_ENCODER(q3_k, search_symmetric, q3_k_plans)
SEARCHING_ENCODER(q4_k, search_affine, q4_k_plans)
SEARCHING_ENCODER(q5_k, search_affine, q5_k_plans)
SEARCHING_ENCODER(q6_k, search_symmetric, q6_k_plans)
SEARCHING_ENCODER(iq4_nl, search_symmetric, iq4_plans)
SEARCHING_ENCODER(iq4_xs, search_symmetric, iq4_plans)

#define BOTH_WAYS(type, name) (kernels->decode[type] = decode_##name, kernels->encode[type] = encode_##name)

static void fill_table(tp_kernels *kernels)
{
    BOTH_WAYS(TP_TYPE_F16, f16);
    BOTH_WAYS(TP_TYPE_BF16, bf16);
    BOTH_WAYS(TP_TYPE_F8_E4M3, e4m3);
    BOTH_WAYS(TP_TYPE_F8_E4M3FNUZ, e4m3fnuz);
    BOTH_WAYS(TP_TYPE_F8_E5M2, e5m2);
    BOTH_WAYS(TP_TYPE_F8_E5M2FNUZ, e5m2fnuz);
    BOTH_WAYS(TP_TYPE_Q4_0, q4_0);
    BOTH_WAYS(TP_TYPE_Q4_1, q4_1);
    BOTH_WAYS(TP_TYPE_Q5_0, q5_0);
    BOTH_WAYS(TP_TYPE_Q5_1, q5_1);
    BOTH_WAYS(TP_TYPE_Q8_0, q8_0);
    BOTH_WAYS(TP_TYPE_Q2_K, q2_k);
    BOTH_WAYS(TP_TYPE_Q3_K, q3_k);
    BOTH_WAYS(TP_TYPE_Q4_K, q4_k);
    BOTH_WAYS(TP_TYPE_Q5_K, q5_k);
    BOTH_WAYS(TP_TYPE_Q6_K, q6_k);
    BOTH_WAYS(TP_TYPE_IQ4_NL, iq4_nl);
    BOTH_WAYS(TP_TYPE_IQ4_XS, iq4_xs);
    BOTH_WAYS(TP_TYPE_MXFP4, mxfp4);
    BOTH_WAYS(TP_TYPE_TQ1_0, tq1_0);
    BOTH_WAYS(TP_TYPE_TQ2_0, tq2_0);
    kernels->encode[TP_TYPE_Q4_0_V1] = encode_q4_0_v1;
    kernels->encode[TP_TYPE_Q4_1_V1] = encode_q4_1_v1;

    kernels->transpose[0] = transpose_1;
    kernels->transpose[1] = transpose_2;
    kernels->transpose[2] = transpose_4;
    kernels->transpose[3] = transpose_8;
    kernels->transpose[4] = transpose_16;
    kernels->squared_error = squared_error;
    kernels->max_magnitude = max_magnitude;
}

#endif
