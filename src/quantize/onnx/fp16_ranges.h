/* Which values float16 cannot hold, because they are too large or too small. */
#ifndef TP_QUANTIZE_ONNX_FP16_RANGES_H
#define TP_QUANTIZE_ONNX_FP16_RANGES_H

#include "quantize/onnx/fp16_rules.h"

typedef struct tp_fp16_range {
    _Atomic unsigned holds; /* of a constant, or of what comes of constants: which magnitudes */
    bool is_matrix;         /* a layer's weight or a table, whose least values do not count */
    bool is_large;          /* it may pass 65504 */
    bool holds_mask;        /* it does pass that, but only to be discarded */
    bool is_delicate;       /* its values next to zero count, as in a logarithm */
    bool is_summed;         /* along an axis */
    bool stays_wide;        /* itself, but not what follows from it: it was out of range on the samples */
} tp_fp16_range;

/* Reads every float32 constant, and follows the graph both ways. `peaks` is as in job.h, or NULL.
 * Gives an item for each value. */
int tp_fp16_ranges_find(const tp_dataflow *flow, const tp_fp16_lineage *lineages, const float *peaks,
                        const tp_context *context, tp_fp16_range **ranges, tp_error *err);

/* Whether the node must compute in float32, since it reads or makes a value out of range. */
bool tp_fp16_is_out_of_range(const tp_fp16_range *ranges, const tp_onnx_node *node);

/* Whether a constant loses no more than its last bits in float16. */
bool tp_fp16_fits(const tp_fp16_range *range);

#endif
