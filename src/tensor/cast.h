/* Tensors that change the values' type: casts, dequantizing and quantizing are all decode, then encode. */
#ifndef TP_TENSOR_CAST_H
#define TP_TENSOR_CAST_H

#include "kernel/kernels.h"
#include "tensor/tensor.h"

/* Told of the error of a change of type, from any thread. tp_meter_watcher() makes one. */
typedef struct tp_cast_watcher {
    void (*see_sums)(void *user, tp_error_sums sums); /* of each read, weighted by any importance */
    void (*see_values)(void *user, const float *exact, const float *approximate, size_t count);
    void *user;        /* NULL if nobody watches */
    bool needs_values; /* if not, see_values() may be left out */
} tp_cast_watcher;

typedef struct tp_cast_options {
    /* A weight for each column, [row length] or [groups, row length]; the rows divide evenly into groups. */
    const tp_tensor *importance;
    bool require_finite; /* NaN or infinity in the input or the result is an error, even if the type stays */
    _Atomic uint64_t *overflows; /* counts finite values beyond the range of a float type; may be NULL */
    tp_cast_watcher watcher;
} tp_cast_options;

/* `options` may be NULL. A tensor that has the type already keeps its bytes. */
int tp_tensor_cast(tp_arena *arena, const tp_tensor *input, tp_type type, const tp_cast_options *options,
                   const tp_tensor **tensor, tp_error *err);

/* (input + add) * scale, in F32. */
int tp_tensor_affine(tp_arena *arena, const tp_tensor *input, float add, float scale,
                     const tp_tensor **tensor, tp_error *err);

#endif
