/* Tensors that change the values' type: casts, dequantizing and quantizing are all decode, then encode. */
#ifndef TP_TENSOR_CAST_H
#define TP_TENSOR_CAST_H

#include "tensor/tensor.h"

/* What a cast saw. Every read adds to it, so look once the tensor has been streamed. The last bits of the
 * sums depend on the order of the tiles: show them, but decide nothing by them. */
typedef struct tp_cast_report {
    double signal;      /* the sum of squared values, weighted by importance if there is any */
    double noise;       /* the same for the differences */
    uint64_t overflows; /* finite values beyond the range of a float type */
} tp_cast_report;

typedef struct tp_cast_options {
    /* A weight for each column, [row length] or [groups, row length]; the rows divide evenly into groups. */
    const tp_tensor *importance;
    bool require_finite; /* NaN or infinity in the input or the result is an error, even if the type stays */
    bool measure_error;  /* fill `signal` and `noise` */
    tp_cast_report *report;
    /* Sees every value before and after a change of type, a chunk at a time, from any thread. */
    void (*observe)(void *observer, const float *exact, const float *approximate, size_t count,
                    const tp_worker *worker);
    void *observer;
} tp_cast_options;

/* `options` may be NULL. A tensor that has the type already keeps its bytes. */
int tp_tensor_cast(tp_arena *arena, const tp_tensor *input, tp_type type, const tp_cast_options *options,
                   const tp_tensor **tensor, tp_error *err);

/* (input + add) * scale, in F32. */
int tp_tensor_affine(tp_arena *arena, const tp_tensor *input, float add, float scale,
                     const tp_tensor **tensor, tp_error *err);

#endif
