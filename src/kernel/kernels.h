/* The table of all kernels. They neither allocate nor fail, and assume no alignment. Portable C defines every
 * result, and the SIMD versions match it bit for bit. */
#ifndef TP_KERNEL_KERNELS_H
#define TP_KERNEL_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "base/cpu.h"
#include "kernel/channels.h"
#include "kernel/encode.h"
#include "kernel/low_rank.h"
#include "kernel/matrix.h"
#include "kernel/rounder.h"
#include "kernel/statistics.h"
#include "tensorpress/type.h"

/* Every `count` is in values, and a multiple of the type's block length. */
typedef void (*tp_decode_fn)(const void *src, float *dst, size_t count);

/* dst[c * dst_stride + r] = src[r * src_stride + c], with strides in elements. */
typedef void (*tp_transpose_fn)(const void *src, size_t src_stride, void *dst, size_t dst_stride, size_t rows,
                                size_t columns);

typedef struct tp_kernels {
    tp_decode_fn decode[TP_TYPE_COUNT]; /* NULL where the type has no real values, or none that we can read */
    tp_encode_fn encode[TP_TYPE_COUNT]; /* NULL where we cannot write the type */
    tp_measuring_encode_fn encode_measuring[TP_TYPE_COUNT]; /* NULL but for the K types */
    tp_transpose_fn transpose[5];                           /* for elements of 1 << index bytes */

    /* Adds to `sums`. NaN or infinity on either side leaves the noise not finite. */
    void (*squared_error)(const float *exact, const float *approximate, const float *importance, size_t count,
                          tp_error_sums *sums);

    /* The largest absolute value: infinity or NaN if there is one. */
    float (*max_magnitude)(const float *src, size_t count);

    /* If a value is not finite, then neither is `noise` or `squares`, and the other results mean nothing. */
    tp_pair_sums (*measure_pairs)(const float *a, const float *b, size_t count, tp_tolerance tolerance);
    tp_value_sums (*measure_values)(const float *x, size_t count, double pivot);

    void (*encode_strip[TP_GRID_COUNT])(const tp_strip *strip);

    /* Moves finite values that F16 would turn into infinity or zero to the nearest that it holds, and tells
     * whether any was too large. `count` is a multiple of TP_STRIP_WIDTH. */
    bool (*clamp_to_half)(float *values, size_t count);

    void (*multiply)(const tp_product *product); /* takes 180 kB of stack */

    /* Returns the largest magnitude of the sums before they are rounded: infinity or NaN if there is one. */
    float (*add_low_rank)(const tp_low_rank_sum *sum);

    /* The steps of tp_cholesky(). The first makes a small block its own factor R, or returns false. The
     * second solves R^T y = x in place, for an x [size, columns] with the block's stride. */
    bool (*factor_block)(float *block, size_t stride, size_t size);
    void (*solve_block)(const float *block, size_t stride, size_t size, float *x, size_t columns);

    tp_rounder rounders[TP_TYPE_COUNT];

    const struct tp_group_kernels *groups; /* kernel/groups.h */
} tp_kernels;

void tp_kernels_init(tp_kernels *kernels, tp_cpu_level level);

/* Parts of that: the kernels of rare types, which are plain loops at every level. */
void tp_kernels_add_scalar_casts(tp_kernels *kernels);
void tp_kernels_add_legacy_decoders(tp_kernels *kernels);

/* The table for tp_cpu_choose(), built on first use. */
const tp_kernels *tp_kernels_get(void);

#endif
