/* Whether two tensors hold the same numbers, whatever types they are stored in. */
#ifndef TP_TENSOR_EQUAL_H
#define TP_TENSOR_EQUAL_H

#include "base/context.h"
#include "tensor/tensor.h"

/* They must also have one shape. Reads up to the first difference, and compares the bits of F32. */
int tp_tensors_equal(const tp_tensor *a, const tp_tensor *b, const tp_context *context, bool *equal,
                     tp_error *err);

#endif
