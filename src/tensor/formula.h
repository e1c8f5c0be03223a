/* Tensors whose values follow from a formula. All are F32. */
#ifndef TP_TENSOR_FORMULA_H
#define TP_TENSOR_FORMULA_H

#include "tensor/tensor.h"

int tp_tensor_constant(tp_arena *arena, const char *name, const tp_shape *shape, float value,
                       const tp_tensor **tensor, tp_error *err);

/* `function` of each value. It works in double precision, so that C libraries agree on the float. */
int tp_tensor_map(tp_arena *arena, const tp_tensor *input, double (*function)(double),
                  const tp_tensor **tensor, tp_error *err);

#endif
