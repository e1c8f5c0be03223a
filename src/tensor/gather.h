/* Reading a strided box of a tensor with few, large reads. */
#ifndef TP_TENSOR_GATHER_H
#define TP_TENSOR_GATHER_H

#include "tensor/tensor.h"

/* Lengths and strides count elements, where an element is one block of the input's type. */
typedef struct tp_axis {
    uint64_t length;
    uint64_t input_stride;
    uint64_t output_stride;
} tp_axis;

typedef struct tp_box {
    unsigned rank;
    tp_axis axes[TP_MAX_RANK];
    uint64_t offset; /* of the first element, in the input */
} tp_box;

int tp_gather(const tp_tensor *input, const tp_box *box, void *dst, tp_worker *worker, tp_error *err);

#endif
