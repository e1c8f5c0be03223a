/* Tensors that rearrange the values of others.
 *
 * Block types keep their bytes as long as every block stays whole. Otherwise the result is decoded to F32. */
#ifndef TP_TENSOR_LAYOUT_H
#define TP_TENSOR_LAYOUT_H

#include "tensor/tensor.h"

/* Value (i0, i1, ...) is value offset + i0 * strides[0] + i1 * strides[1] + ... of `input`. Strides may be
 * zero and may overlap. Fails if the view reaches outside. */
int tp_tensor_view(tp_arena *arena, const tp_tensor *input, uint64_t offset, const tp_shape *shape,
                   const uint64_t *strides, const tp_tensor **tensor, tp_error *err);

/* Axis i of the result is axis order[i] of the input. A NULL order reverses the axes: a transpose. */
int tp_tensor_permute(tp_arena *arena, const tp_tensor *input, const unsigned *order,
                      const tp_tensor **tensor, tp_error *err);

/* Values [first, first + count) as a vector. */
int tp_tensor_slice(tp_arena *arena, const tp_tensor *input, uint64_t first, uint64_t count,
                    const tp_tensor **tensor, tp_error *err);

/* Joins tensors whose other dimensions agree. Floats of different types are widened first. */
int tp_tensor_concat(tp_arena *arena, const tp_tensor *const *parts, size_t count, unsigned axis,
                     const tp_tensor **tensor, tp_error *err);

/* Reverses the bytes of each number, for big-endian files. */
int tp_tensor_byteswap(tp_arena *arena, const tp_tensor *input, const tp_tensor **tensor, tp_error *err);

#endif
