/* Float casts, the decoders of ggml's blocks, transposes and reductions. */
#include "kernel/family.h"

#include "kernel/generic/casts.h"
#include "kernel/generic/decode.h"
#include "kernel/generic/reduce.h"
#include "kernel/generic/transpose.h"
#include "kernel/kernels.h"

#define BOTH_WAYS(type, name) (kernels->decode[type] = decode_##name, kernels->encode[type] = encode_##name)

TP_FAMILY(rows, tp_kernels *kernels)
{
    BOTH_WAYS(TP_TYPE_F16, f16);
    BOTH_WAYS(TP_TYPE_BF16, bf16);
    BOTH_WAYS(TP_TYPE_F8_E4M3, e4m3);
    BOTH_WAYS(TP_TYPE_F8_E4M3FNUZ, e4m3fnuz);
    BOTH_WAYS(TP_TYPE_F8_E5M2, e5m2);
    BOTH_WAYS(TP_TYPE_F8_E5M2FNUZ, e5m2fnuz);
    kernels->decode[TP_TYPE_Q4_0] = decode_q4_0;
    kernels->decode[TP_TYPE_Q4_1] = decode_q4_1;
    kernels->decode[TP_TYPE_Q5_0] = decode_q5_0;
    kernels->decode[TP_TYPE_Q5_1] = decode_q5_1;
    kernels->decode[TP_TYPE_Q8_0] = decode_q8_0;
    kernels->decode[TP_TYPE_Q2_K] = decode_q2_k;
    kernels->decode[TP_TYPE_Q3_K] = decode_q3_k;
    kernels->decode[TP_TYPE_Q4_K] = decode_q4_k;
    kernels->decode[TP_TYPE_Q5_K] = decode_q5_k;
    kernels->decode[TP_TYPE_Q6_K] = decode_q6_k;
    kernels->decode[TP_TYPE_IQ4_NL] = decode_iq4_nl;
    kernels->decode[TP_TYPE_IQ4_XS] = decode_iq4_xs;
    kernels->decode[TP_TYPE_MXFP4] = decode_mxfp4;
    kernels->decode[TP_TYPE_TQ1_0] = decode_tq1_0;
    kernels->decode[TP_TYPE_TQ2_0] = decode_tq2_0;
    kernels->transpose[0] = transpose_1;
    kernels->transpose[1] = transpose_2;
    kernels->transpose[2] = transpose_4;
    kernels->transpose[3] = transpose_8;
    kernels->transpose[4] = transpose_16;
    kernels->squared_error = squared_error;
    kernels->max_magnitude = max_magnitude;
}
