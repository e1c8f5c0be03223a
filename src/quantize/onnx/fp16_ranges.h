/* Which values float16 cannot hold, as far as the graph and its constants tell without samples. */
#ifndef TP_QUANTIZE_ONNX_FP16_RANGES_H
#define TP_QUANTIZE_ONNX_FP16_RANGES_H

#include "quantize/onnx/fp16_rules.h"

typedef struct tp_fp16_range {
    _Atomic unsigned holds; /* of a constant: which magnitudes */
    bool counts;            /* its magnitude reaches an output or a product, so it is no mask */
    bool is_large;          /* it may pass 65504 */
    bool is_angle;          /* it goes into a sine, which needs it to a small fraction of 1 */
} tp_fp16_range;

/* Reads every float32 constant, and follows the graph backward. The elements of the values must be known.
 * Gives an item for each value. */
int tp_fp16_ranges_find(const tp_dataflow *flow, const tp_context *context, tp_fp16_range **ranges,
                        tp_error *err);

/* Carries `is_large` to the outputs of a node, which have this origin. Call it on all nodes, in order. */
void tp_fp16_ranges_advance(tp_fp16_range *ranges, const tp_onnx_node *node, tp_fp16_origin origin);

/* Whether the node must compute in float32, since it reads or makes a value out of range. */
bool tp_fp16_is_out_of_range(const tp_fp16_range *ranges, const tp_onnx_node *node);

/* Whether it computes an angle or takes its sine. Its constants must then be exact too. */
bool tp_fp16_handles_angles(const tp_fp16_range *ranges, const tp_onnx_node *node);

/* Whether a constant loses no more than its last bits in float16. */
bool tp_fp16_fits(const tp_fp16_range *range);

#endif
