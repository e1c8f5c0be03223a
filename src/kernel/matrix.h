/* What the matrix kernels work on. Each element of a result is one chain of fused multiply-adds, in the order
 * of the summed index. So it depends neither on the level nor on how the work is cut into pieces. */
#ifndef TP_KERNEL_MATRIX_H
#define TP_KERNEL_MATRIX_H

#include <stdbool.h>
#include <stddef.h>

/* Row-major, with a stride in elements. A stride that is a large power of two is slow. */
typedef struct tp_matrix {
    const float *data;
    size_t stride;
    bool transposed; /* `data` holds the transpose */
} tp_matrix;

/* c += a b, for a [rows, depth] and b [depth, columns].
 *
 * The symmetric product x^T x of x [tokens, K] has a = {x, K, true}, b = {x, K, false} and `lower`. Its rows
 * from i to j alone, for one of several threads, have a.data = x + i, c at row i, rows = j - i and columns =
 * j. */
typedef struct tp_product {
    size_t rows, columns, depth;
    tp_matrix a, b;
    float *c;
    size_t c_stride;
    bool subtract; /* c -= a b */
    bool lower;    /* leave what is right of the diagonal that ends in c's last element; rows <= columns */
} tp_product;

enum {
    TP_PRODUCT_ROWS = 192, /* products are at full speed from this many rows on */
    TP_FACTOR_STEP = 16    /* the sizes in a Cholesky factor are multiples of this */
};

#endif
