/* Sizes that a graph computes from the shapes of its tensors, and where the batch's is among them. */
#ifndef TP_PACKAGE_SIZES_H
#define TP_PACKAGE_SIZES_H

#include "format/onnx/infer.h"

typedef enum tp_sizes_kind {
    TP_SIZES_UNKNOWN,
    TP_SIZES_WITHOUT_BATCH,
    TP_SIZES_BATCH_FIRST, /* the first is the batch's or a multiple of it, and no other depends on that */
} tp_sizes_kind;

/* Whether the input gives the shape of the node's result, and none of its values. */
bool tp_is_shape_input(const tp_onnx_node *node, size_t input);

/* For tp_sizes_kind_of(), in the flow's scratch. NULL when memory runs out. */
const tp_sizes_kind *tp_sizes_kinds(const tp_inference *inference);

/* `sizes` is one size or a list of them, or any other value that no input's values go into. */
tp_sizes_kind tp_sizes_kind_of(const tp_sizes_kind *kinds, const tp_onnx_value *sizes);

#endif
