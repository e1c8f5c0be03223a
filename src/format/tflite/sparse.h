/* Constants of which the file holds only some values. The others are 0. */
#ifndef TP_FORMAT_TFLITE_SPARSE_H
#define TP_FORMAT_TFLITE_SPARSE_H

#include "codec/flatbuffer.h"
#include "tensor/tensor.h"

/* Which values those are. */
typedef struct tp_sparsity tp_sparsity;

/* `*sparsity` is NULL for a table that does not fit the shape, or that holds almost none of it. */
int tp_sparsity_read(tp_arena *arena, const tp_fb_table *table, const tp_shape *shape,
                     const tp_sparsity **sparsity, tp_error *err);

const tp_fb_table *tp_sparsity_table(const tp_sparsity *sparsity);
uint64_t tp_sparsity_stored(const tp_sparsity *sparsity);

/* Of the stored values and their indices. */
uint64_t tp_sparsity_bytes(const tp_sparsity *sparsity, tp_type type);

/* Between the vector of stored values and the whole tensor, for types that take whole bytes. */
int tp_sparsity_expand(tp_arena *arena, const tp_sparsity *sparsity, const tp_tensor *stored,
                       const tp_tensor **dense, tp_error *err);
int tp_sparsity_compress(tp_arena *arena, const tp_sparsity *sparsity, const tp_tensor *dense,
                         const tp_tensor **stored, tp_error *err);

#endif
