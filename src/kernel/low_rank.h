/* A weight plus a product of little depth, in one pass from the weight's own type. The sums are those of
 * kernel/matrix.h. */
#ifndef TP_KERNEL_LOW_RANK_H
#define TP_KERNEL_LOW_RANK_H

#include <stddef.h>

#include "tensorpress/type.h"

enum {
    TP_LOW_RANK_ROWS = 12,   /* multiples of this many are at full speed */
    TP_LOW_RANK_COLUMNS = 32 /* `columns` must be a multiple of this */
};

/* result = weight + left right */
typedef struct tp_low_rank_sum {
    size_t rows, columns, rank;
    const float *left;  /* transposed: [rank, rows] */
    const float *right; /* [rank, columns], best with an odd number of cache lines from row to row */
    size_t right_stride;
    const void *weight;               /* [rows, columns] */
    void *result;                     /* may be `weight`, if it has the same type */
    tp_type weight_type, result_type; /* F32, F16 or BF16 */
} tp_low_rank_sum;

#endif
