/* Kernels that measure values, in double precision. As with kernels.h, every level gives the same bits. */
#ifndef TP_KERNEL_STATISTICS_H
#define TP_KERNEL_STATISTICS_H

#include <stddef.h>
#include <stdint.h>

#include "base/cpu.h"

/* Of values a and their approximations b. */
typedef struct tp_pair_sums {
    double signal;    /* a * a */
    double echo;      /* b * b */
    double product;   /* a * b */
    double noise;     /* (a - b)^2 */
    double max_abs;   /* |a - b| */
    double max_rel;   /* |a - b| / |a|, where a is not 0 */
    uint64_t changed; /* a != b */
    uint64_t outside; /* |a - b| > absolute + relative * |a| */
} tp_pair_sums;

typedef struct tp_tolerance {
    double relative;
    double absolute;
} tp_tolerance;

typedef struct tp_value_sums {
    double sum;     /* x - pivot */
    double squares; /* (x - pivot)^2 */
    double min;
    double max;
    uint64_t zeros;
} tp_value_sums;

enum {
    TP_STATISTICS_STEP = 16 /* every count is a multiple of this */
};

/* If a value is not finite, then neither is `noise` or `squares`, and the other results mean nothing. */
typedef struct tp_statistics_kernels {
    tp_pair_sums (*measure_pairs)(const float *a, const float *b, size_t count, tp_tolerance tolerance);
    tp_value_sums (*measure_values)(const float *x, size_t count, double pivot);
} tp_statistics_kernels;

extern const tp_statistics_kernels tp_statistics_c, tp_statistics_avx2, tp_statistics_avx512,
    tp_statistics_neon;

const tp_statistics_kernels *tp_statistics_for(tp_cpu_level level);

/* The kernels for tp_cpu_choose(). */
const tp_statistics_kernels *tp_statistics_get(void);

#endif
