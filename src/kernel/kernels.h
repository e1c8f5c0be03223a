/* Row kernels. They neither allocate nor fail, and assume no alignment. Portable C defines every result, and
 * the SIMD versions match it bit for bit. */
#ifndef TP_KERNEL_KERNELS_H
#define TP_KERNEL_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "base/cpu.h"
#include "tensorpress/type.h"

/* Every `count` is in values, and a multiple of the type's block length. */
typedef void (*tp_decode_fn)(const void *src, float *dst, size_t count);

/* `importance` is NULL, or a weight for each of the `count` values. The bytes of a block depend on that block
 * alone, so a tensor may be cut anywhere between blocks. Float types round as torch does. */
typedef void (*tp_encode_fn)(const float *src, const float *importance, void *dst, size_t count);

/* Block encoders work on many blocks at once: they are at full speed when `count` is a multiple of this. */
enum {
    TP_ENCODE_BATCH = 4096
};

/* Sums of exact^2 and of (exact - approximate)^2, each term times its importance if there is one. */
typedef struct tp_error_sums {
    double signal;
    double noise;
} tp_error_sums;

/* dst[c * dst_stride + r] = src[r * src_stride + c], with strides in elements. */
typedef void (*tp_transpose_fn)(const void *src, size_t src_stride, void *dst, size_t dst_stride, size_t rows,
                                size_t columns);

typedef struct tp_kernels {
    tp_decode_fn decode[TP_TYPE_COUNT]; /* NULL where the type has no real values, or none that we can read */
    tp_encode_fn encode[TP_TYPE_COUNT]; /* NULL where we cannot write the type */
    tp_transpose_fn transpose[5];       /* for elements of 1 << index bytes */

    /* Adds to `sums`. NaN or infinity on either side leaves the noise not finite. */
    void (*squared_error)(const float *exact, const float *approximate, const float *importance, size_t count,
                          tp_error_sums *sums);

    /* The largest absolute value: infinity or NaN if there is one. */
    float (*max_magnitude)(const float *src, size_t count);
} tp_kernels;

void tp_kernels_init(tp_kernels *kernels, tp_cpu_level level);

/* The table for tp_cpu_choose(), built on first use. */
const tp_kernels *tp_kernels_get(void);

#endif
