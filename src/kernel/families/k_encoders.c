/* The encoders of Q2_K to Q6_K. */
#include "kernel/family.h"

#include "kernel/generic/affine.h"
#include "kernel/generic/symmetric.h"
#include "kernel/kernels.h"

/* Each of the two plans gets code of its own. */
#define DEFINE_ENCODER(name, search)                                                                         \
    INLINE void encode_batch_##name(batch *b, const layout *type)                                            \
    {                                                                                                        \
        if (b->importance)                                                                                   \
            search(b, type, &name##_plans[1], true);                                                         \
        else                                                                                                 \
            search(b, type, &name##_plans[0], false);                                                        \
    }                                                                                                        \
    static void encode_measuring_##name(const void *src, tp_type stored, const float *importance, void *dst, \
                                        size_t count, tp_error_sums *sums)                                   \
    {                                                                                                        \
        encode_and_measure(&(name), encode_batch_##name, src, stored, importance, dst, count, sums);         \
    }                                                                                                        \
    static void encode_##name(const float *src, const float *importance, void *dst, size_t count)            \
    {                                                                                                        \
        encode_measuring_##name(src, TP_TYPE_F32, importance, dst, count, NULL);                             \
    }

DEFINE_ENCODER(q2_k, search_affine)
DEFINE_ENCODER(q3_k, search_symmetric)
DEFINE_ENCODER(q4_k, search_affine)
DEFINE_ENCODER(q5_k, search_affine)
DEFINE_ENCODER(q6_k, search_symmetric)

#define ADD(type, name) \
    (kernels->encode[type] = encode_##name, kernels->encode_measuring[type] = encode_measuring_##name)

TP_FAMILY(k_encoders, tp_kernels *kernels)
{
    ADD(TP_TYPE_Q2_K, q2_k);
    ADD(TP_TYPE_Q3_K, q3_k);
    ADD(TP_TYPE_Q4_K, q4_k);
    ADD(TP_TYPE_Q5_K, q5_k);
    ADD(TP_TYPE_Q6_K, q6_k);
}
