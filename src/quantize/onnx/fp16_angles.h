/* Values that are large beside the differences that count in them: angles, positions, indexes, and inputs
 * that are yet to be standardized. */
#ifndef TP_QUANTIZE_ONNX_FP16_ANGLES_H
#define TP_QUANTIZE_ONNX_FP16_ANGLES_H

#include "quantize/onnx/fp16_rules.h"

/* Sets the flags of the lineages that are about these. */
void tp_fp16_trace_angles(const tp_dataflow *flow, tp_fp16_lineage *lineages);

/* Whether the node computes one of them or uses one up. Its constants must then be exact too. */
bool tp_fp16_must_be_exact(const tp_fp16_lineage *lineages, const tp_onnx_node *node);

/* Whether its errors would add up in a phase. */
bool tp_fp16_feeds_phase(const tp_fp16_lineage *lineages, const tp_onnx_node *node);

#endif
