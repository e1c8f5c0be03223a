/* What the kernels that measure values give, in double precision. */
#ifndef TP_KERNEL_STATISTICS_H
#define TP_KERNEL_STATISTICS_H

#include <stdint.h>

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

#endif
