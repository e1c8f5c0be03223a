/* The Cholesky factor of a large matrix, on all threads, with the same bits on any number of them. */
#ifndef TP_KERNEL_CHOLESKY_H
#define TP_KERNEL_CHOLESKY_H

#include "base/context.h"
#include "kernel/kernels.h"

typedef struct tp_square {
    float *data;
    size_t size; /* a multiple of TP_FACTOR_STEP */
    size_t stride;
} tp_square;

/* Replaces the upper triangle of a symmetric H by R, with R^T R = H. What is left below the diagonal means
 * nothing, nor does anything if H is not `positive_definite`. */
int tp_cholesky(const tp_kernels *kernels, const tp_context *context, tp_square matrix,
                bool *positive_definite, tp_error *err);

#endif
