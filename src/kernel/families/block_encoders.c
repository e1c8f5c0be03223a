/* The encoders of ggml's blocks, but for the K types and the grids. They are slow to compile, so this file
 * sees only its own part of the table. */
#include "kernel/family.h"

#include "kernel/encode.h"
#include "kernel/generic/affine.h"
#include "kernel/generic/round_blocks.h"
#include "kernel/generic/symmetric.h"
#include "tensorpress/type.h"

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

/* These search only when there is an importance matrix, and otherwise write the bytes that ggml does. */
#define DUAL_ENCODER(name, search) \
    DEFINE_ENCODER(name, b->importance ? search(b, type, &name##_plan, true) : round_truncating(b, type))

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
DEFINE_ENCODER(iq4_nl, search_iq4(b, type, &iq4_plans[b->importance != NULL]))
DEFINE_ENCODER(iq4_xs, search_iq4(b, type, &iq4_plans[b->importance != NULL]))

TP_FAMILY(block_encoders, tp_encode_fn *encode)
{
    encode[TP_TYPE_Q4_0] = encode_q4_0;
    encode[TP_TYPE_Q4_1] = encode_q4_1;
    encode[TP_TYPE_Q5_0] = encode_q5_0;
    encode[TP_TYPE_Q5_1] = encode_q5_1;
    encode[TP_TYPE_Q8_0] = encode_q8_0;
    encode[TP_TYPE_IQ4_NL] = encode_iq4_nl;
    encode[TP_TYPE_IQ4_XS] = encode_iq4_xs;
    encode[TP_TYPE_MXFP4] = encode_mxfp4;
    encode[TP_TYPE_TQ1_0] = encode_tq1_0;
    encode[TP_TYPE_TQ2_0] = encode_tq2_0;
    encode[TP_TYPE_Q4_0_V1] = encode_q4_0_v1;
    encode[TP_TYPE_Q4_1_V1] = encode_q4_1_v1;
}
