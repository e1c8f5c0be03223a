/* The matrix product, and the steps of a Cholesky factor that are no product. */
#include "kernel/family.h"

#include "base/checked.h"
#include "kernel/kernels.h"

/* A tile of the result stays in registers, a slice of b in the first-level cache and one of a in the second.
 */
enum {
#if LANES == 16 || defined(__aarch64__) /* 32 registers */
    TILE_ROWS = 12,
#else
    TILE_ROWS = 6,
#endif
    TILE_COLUMNS = 2 * LANES,
    SLICE_ROWS = TP_PRODUCT_ROWS,
    SLICE_DEPTH = 192
};

typedef struct slice {
    size_t top, left, rows, columns;
} slice;

INLINE void copy_rows(const float *src, size_t stride, slice s, float *dst, size_t width, float sign)
{
    for (size_t r = 0; r < s.rows; r++, src += stride, dst += width) {
        size_t c = 0;
        for (; c + LANES <= s.columns; c += LANES)
            v_store(dst + c, v_load(src + c) * sign);
        for (; c < s.columns; c++)
            dst[c] = src[c] * sign;
    }
}

INLINE void copy_columns(const float *src, size_t stride, slice s, float *dst, size_t width, float sign)
{
    const size_t whole_rows = s.rows / LANES * LANES, whole_columns = s.columns / LANES * LANES;
    for (size_t c = 0; c < whole_columns; c += LANES)
        for (size_t r = 0; r < whole_rows; r += LANES) {
            vf square[LANES];
            v_load_columns(src + c * stride + r, stride * sizeof *src, square);
            UNROLL
            for (size_t i = 0; i < LANES; i++)
                v_store(dst + (r + i) * width + c, square[i] * sign);
        }
    for (size_t c = 0; c < s.columns; c++)
        for (size_t r = c < whole_columns ? whole_rows : 0; r < s.rows; r++)
            dst[r * width + c] = src[c * stride + r] * sign;
}

/* Copies a slice, times `sign`, to rows of `width`. */
static void pack(tp_matrix m, slice s, float *dst, size_t width, float sign)
{
    if (m.transposed)
        copy_columns(m.data + s.left * m.stride + s.top, m.stride, s, dst, width, sign);
    else
        copy_rows(m.data + s.top * m.stride + s.left, m.stride, s, dst, width, sign);
}

INLINE void multiply_rows(size_t rows, const float *a, const float *b, size_t depth, float *c, size_t stride)
{
    vf sums[TILE_ROWS][2];
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        sums[r][0] = v_load(c + r * stride);
        sums[r][1] = v_load(c + r * stride + LANES);
    }
    for (size_t k = 0; k < depth; k++) {
        vf left = v_load(b + k * TILE_COLUMNS), right = v_load(b + k * TILE_COLUMNS + LANES);
        UNROLL
        for (size_t r = 0; r < rows; r++) {
            vf factor = v_set(a[r * SLICE_DEPTH + k]);
            sums[r][0] = v_fma(factor, left, sums[r][0]);
            sums[r][1] = v_fma(factor, right, sums[r][1]);
        }
    }
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        v_store(c + r * stride, sums[r][0]);
        v_store(c + r * stride + LANES, sums[r][1]);
    }
}

static void multiply_tile(size_t rows, const float *a, const float *b, size_t depth, float *c, size_t stride)
{
    if (rows == TILE_ROWS) {
        multiply_rows(TILE_ROWS, a, b, depth, c, stride);
        return;
    }
    size_t r = 0;
    for (; r + 4 <= rows; r += 4)
        multiply_rows(4, a + r * SLICE_DEPTH, b, depth, c + r * stride, stride);
    for (; r < rows; r++)
        multiply_rows(1, a + r * SLICE_DEPTH, b, depth, c + r * stride, stride);
}

/* How many elements of a row of the result, from column `left` on, belong to one tile. */
static size_t tile_width(const tp_product *p, size_t row, size_t left)
{
    size_t end = p->lower ? p->columns - p->rows + row + 1 : p->columns;
    return end > left ? tp_min(end - left, TILE_COLUMNS) : 0;
}

/* A tile that the right edge or the diagonal cuts goes through a copy. */
static void multiply_cut_tile(const tp_product *p, slice tile, const float *a, const float *b, size_t depth)
{
    float copy[TILE_ROWS][TILE_COLUMNS] = {{0}}, *c = p->c + tile.top * p->c_stride + tile.left;
    for (size_t r = 0; r < tile.rows; r++)
        memcpy(copy[r], c + r * p->c_stride, tile_width(p, tile.top + r, tile.left) * sizeof *c);
    multiply_tile(tile.rows, a, b, depth, copy[0], TILE_COLUMNS);
    for (size_t r = 0; r < tile.rows; r++)
        memcpy(c + r * p->c_stride, copy[r], tile_width(p, tile.top + r, tile.left) * sizeof *c);
}

/* Asks for the rows `from` to `to` of a slice that is as wide as a tile, which lie too far apart for the
 * processor to foresee. */
INLINE void prefetch_rows(const float *first, size_t stride, size_t from, size_t to)
{
    for (size_t r = from; r < to; r++) {
        __builtin_prefetch(first + r * stride, 0, 2);
        __builtin_prefetch(first + r * stride + TILE_COLUMNS - 1, 0, 2);
    }
}

/* Adds the product of a packed slice of a with the columns of b from `left` on, as many as a tile has. */
static void multiply_slices(const tp_product *p, slice of_a, const float *a, size_t left)
{
    _Alignas(64) float b[SLICE_DEPTH * TILE_COLUMNS];
    const size_t depth = of_a.columns, columns = tp_min(TILE_COLUMNS, p->columns - left);
    const bool has_next = left + 2 * TILE_COLUMNS <= p->columns;
    if (columns < TILE_COLUMNS)
        memset(b, 0, depth * TILE_COLUMNS * sizeof *b);
    pack(p->b, (slice){of_a.left, left, depth, columns}, b, TILE_COLUMNS, 1);
    for (size_t r = 0; r < of_a.rows; r += TILE_ROWS) {
        slice tile = {of_a.top + r, left, tp_min(TILE_ROWS, of_a.rows - r), columns};
        float *c = p->c + tile.top * p->c_stride + left;
        if (has_next)
            prefetch_rows(c + TILE_COLUMNS, p->c_stride, 0, tile.rows);
        if (has_next && !p->b.transposed)
            prefetch_rows(p->b.data + of_a.left * p->b.stride + left + TILE_COLUMNS, p->b.stride, r,
                          tp_min(r + TILE_ROWS, depth));
        if (tile_width(p, tile.top, left) == TILE_COLUMNS)
            multiply_tile(tile.rows, a + r * SLICE_DEPTH, b, depth, c, p->c_stride);
        else if (tile_width(p, tile.top + tile.rows - 1, left))
            multiply_cut_tile(p, tile, a + r * SLICE_DEPTH, b, depth);
    }
}

static void multiply(const tp_product *p)
{
    _Alignas(64) float a[SLICE_ROWS * SLICE_DEPTH];
    for (size_t top = 0; top < p->rows; top += SLICE_ROWS)
        for (size_t k = 0; k < p->depth; k += SLICE_DEPTH) {
            slice of_a = {top, k, tp_min(SLICE_ROWS, p->rows - top), tp_min(SLICE_DEPTH, p->depth - k)};
            pack(p->a, of_a, a, SLICE_DEPTH, p->subtract ? -1 : 1);
            for (size_t left = 0; tile_width(p, top + of_a.rows - 1, left); left += TILE_COLUMNS)
                multiply_slices(p, of_a, a, left);
        }
}

/* x[row] = (x[row] - sum over k < row of r[k][row] * x[k]) / pivot, for some vectors of columns. */
INLINE void eliminate(size_t vectors, const float *r, float *x, size_t stride, size_t row, float pivot)
{
    vf sums[4];
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        sums[v] = v_load(x + row * stride + v * LANES);
    for (size_t k = 0; k < row; k++) {
        vf factor = v_set(-r[k * stride + row]);
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[v] = v_fma(factor, v_load(x + k * stride + v * LANES), sums[v]);
    }
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        v_store(x + row * stride + v * LANES, sums[v] / pivot);
}

static bool factor_block(float *block, size_t stride, size_t size)
{
    for (size_t row = 0; row < size; row++) {
        const size_t first = row / TP_FACTOR_STEP * TP_FACTOR_STEP;
        float *values = block + row * stride;
        memset(values + first, 0, (row - first) * sizeof *values);
        for (size_t c = first; c < size; c += TP_FACTOR_STEP)
            eliminate(TP_FACTOR_STEP / LANES, block, block + c, stride, row, 1);
        if (!(values[row] > 0 && values[row] < INFINITY))
            return false;
        const float pivot = sqrtf(values[row]);
        for (size_t c = first; c < size; c += LANES)
            v_store(values + c, v_load(values + c) / pivot);
        memset(values, 0, row * sizeof *values);
        values[row] = pivot;
    }
    return true;
}

static void solve_block(const float *block, size_t stride, size_t size, float *x, size_t columns)
{
    size_t c = 0;
    for (; c + 4 * LANES <= columns; c += 4 * LANES)
        for (size_t row = 0; row < size; row++)
            eliminate(4, block, x + c, stride, row, block[row * stride + row]);
    for (; c < columns; c += LANES)
        for (size_t row = 0; row < size; row++)
            eliminate(1, block, x + c, stride, row, block[row * stride + row]);
}

TP_FAMILY(matrix, tp_kernels *kernels)
{
    kernels->multiply = multiply;
    kernels->factor_block = factor_block;
    kernels->solve_block = solve_block;
}
