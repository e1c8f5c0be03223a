/* The nodes through which a graph computes with a packed weight. */
#ifndef TP_QUANTIZE_ONNX_DEQUANTIZE_NODES_H
#define TP_QUANTIZE_ONNX_DEQUANTIZE_NODES_H

#include "quantize/onnx/job.h"

/* An old model keeps its opset, since raising one changes what operators mean. It gets other forms. */
enum {
    ONNX_OPSET_WITH_DYNAMIC_QUANTIZE = 11,
    ONNX_OPSET_WITH_AXIS_DEQUANTIZE = 13
};

/* One node's use of a weight. */
typedef struct tp_weight_use {
    tp_onnx_node *node;
    size_t slot;
    tp_onnx_value *value; /* its `weight` is the constant */
    bool reads_rows;      /* the channels are the first axis of the value, and not its last */
    const tp_pack *pack;
} tp_weight_use;

/* Whether the job rounds a weight that this node reads, which then fills `use`. */
bool tp_onnx_takes_weight(tp_onnx_job *job, tp_onnx_node *node, tp_weight_use *use);
tp_pack tp_onnx_design_pack(const tp_onnx_job *job, const tp_weight_use *use);

/* What the readers of a value share. */
typedef struct tp_shared_nodes {
    const tp_onnx_scope *scope; /* in which the next three are known */
    const char *codes, *scale, *zero_point;
    const char *dequantized[2]; /* by `reads_rows` */
} tp_shared_nodes;

/* Replaces the node, or only its input. `shared` has an item for each value. */
int tp_onnx_rewrite_use(tp_onnx_job *job, const tp_weight_use *use, tp_shared_nodes *shared, tp_error *err);

#endif
