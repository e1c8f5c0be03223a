/* The matrix product, and the steps of a Cholesky factor that are no product. */
#include "kernel/family.h"

#include "base/checked.h"
#include "kernel/kernels.h"

/* A tile of the result stays in registers, a slice of b in the first-level cache and one of a in
 * the second. */
enum {
#if LANES == 16 || defined(__aarch64__) /* 32 registers */
    TILE_ROWS = 12,
#else
    TILE_ROWS = 6,
#endif
    TILE_COLUMNS = 2 * LANES,
    SLICE_ROWS = TP_PRODUCT_ROWS,
    SLICE_DEPTH = 192,
    LINE_VALUES = 16, /* of the cache */
    CROWDED_STRIDE = 128,
    SOLVED_ROWS = 24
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

/* Packs a slice only if it must: rows that do not crowd into a few sets of the cache serve where they are. */
static tp_matrix lay_out(tp_matrix m, slice s, float *room, size_t width, bool negated)
{
    if (!m.transposed && !negated && m.stride % CROWDED_STRIDE)
        return (tp_matrix){m.data + s.top * m.stride + s.left, m.stride, false};
    pack(m, s, room, width, negated ? -1 : 1);
    return (tp_matrix){room, width, false};
}

/* A slice that will be needed next. Its rows lie too far apart for the processor to foresee, so they are
 * asked for a few lines at a time, while it is busy multiplying. */
typedef struct lookahead {
    const float *row;
    size_t stride, rows, columns;
    size_t done; /* of the columns of `row` */
} lookahead;

static lookahead look_ahead(tp_matrix m, slice s)
{
    if (s.rows == 0)
        return (lookahead){0};
    if (m.transposed)
        s = (slice){s.left, s.top, s.columns, s.rows};
    return (lookahead){m.data + s.top * m.stride + s.left, m.stride, s.rows, s.columns, 0};
}

INLINE void prefetch_lines(lookahead *ahead, size_t lines)
{
    if (ahead->rows == 0)
        return;
    UNROLL
    for (size_t i = 0; i < lines; i++)
        __builtin_prefetch(ahead->row + tp_min(ahead->done + i * LINE_VALUES, ahead->columns - 1), 0, 2);
    ahead->done += lines * LINE_VALUES;
    if (ahead->done >= ahead->columns && --ahead->rows) {
        ahead->row += ahead->stride;
        ahead->done = 0;
    }
}

/* A slice of a and one of b, as the tiles read them. */
typedef struct operands {
    tp_matrix a, b;
    size_t depth;
    lookahead next_a, next_b, next_c;
} operands;

INLINE void multiply_rows(size_t rows, operands *o, size_t top, float *c, size_t stride)
{
    const size_t a_stride = o->a.stride, b_stride = o->b.stride, depth = o->depth;
    const float *a = o->a.data + top * a_stride, *b = o->b.data;
    vf sums[TILE_ROWS][2];
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        sums[r][0] = v_load(c + r * stride);
        sums[r][1] = v_load(c + r * stride + LANES);
    }
    for (size_t k = 0; k < depth;) {
        prefetch_lines(&o->next_a, 3);
        prefetch_lines(&o->next_b, 2);
        prefetch_lines(&o->next_c, 2);
        for (size_t end = tp_min(depth, k + LINE_VALUES); k < end; k++) {
            vf left = v_load(b + k * b_stride), right = v_load(b + k * b_stride + LANES);
            UNROLL
            for (size_t r = 0; r < rows; r++) {
                vf factor = v_set(a[r * a_stride + k]);
                sums[r][0] = v_fma(factor, left, sums[r][0]);
                sums[r][1] = v_fma(factor, right, sums[r][1]);
            }
        }
    }
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        v_store(c + r * stride, sums[r][0]);
        v_store(c + r * stride + LANES, sums[r][1]);
    }
}

static void multiply_tile(size_t rows, operands *o, size_t top, float *c, size_t stride)
{
    if (rows == TILE_ROWS) {
        multiply_rows(TILE_ROWS, o, top, c, stride);
        return;
    }
    size_t r = 0;
    for (; r + 4 <= rows; r += 4)
        multiply_rows(4, o, top + r, c + r * stride, stride);
    for (; r < rows; r++)
        multiply_rows(1, o, top + r, c + r * stride, stride);
}

/* Where a row of the result ends. */
static size_t row_end(const tp_product *p, size_t row)
{
    return p->lower ? p->columns - p->rows + row + 1 : p->columns;
}

/* How many elements of that row, from column `left` on, belong to one tile. */
static size_t tile_width(const tp_product *p, size_t row, size_t left)
{
    return row_end(p, row) > left ? tp_min(row_end(p, row) - left, TILE_COLUMNS) : 0;
}

/* A tile that the right edge or the diagonal cuts goes through a copy. */
static void multiply_cut_tile(const tp_product *p, slice tile, operands *o, size_t top)
{
    float copy[TILE_ROWS][TILE_COLUMNS] = {{0}}, *c = p->c + tile.top * p->c_stride + tile.left;
    for (size_t r = 0; r < tile.rows; r++)
        memcpy(copy[r], c + r * p->c_stride, tile_width(p, tile.top + r, tile.left) * sizeof *c);
    multiply_tile(tile.rows, o, top, copy[0], TILE_COLUMNS);
    for (size_t r = 0; r < tile.rows; r++)
        memcpy(c + r * p->c_stride, copy[r], tile_width(p, tile.top + r, tile.left) * sizeof *c);
}

/* The slice of a from row `top` and column `left` on, or the first of the next rows. Empty after the last. */
static slice slice_of_a(const tp_product *p, size_t top, size_t left)
{
    if (left >= p->depth) {
        top += SLICE_ROWS;
        left = 0;
    }
    if (top >= p->rows || p->depth == 0)
        return (slice){0};
    return (slice){top, left, tp_min(SLICE_ROWS, p->rows - top), tp_min(SLICE_DEPTH, p->depth - left)};
}

/* The columns of b from `left` on, as many as a tile has, that a slice of a meets. */
static slice slice_of_b(const tp_product *p, slice of_a, size_t left)
{
    return (slice){of_a.left, left, of_a.columns, tp_min(TILE_COLUMNS, p->columns - left)};
}

static void foresee(const tp_product *p, slice of_a, size_t left, operands *o)
{
    const slice of_b = slice_of_b(p, of_a, left);
    o->next_b = look_ahead(p->b, of_b);
    o->next_c =
        look_ahead((tp_matrix){p->c, p->c_stride, false}, (slice){of_a.top, left, of_a.rows, of_b.columns});
}

static void multiply_slices(const tp_product *p, slice of_a, size_t left, operands *o)
{
    _Alignas(64) float b[SLICE_DEPTH * TILE_COLUMNS];
    const slice of_b = slice_of_b(p, of_a, left);
    if (of_b.columns == TILE_COLUMNS) {
        o->b = lay_out(p->b, of_b, b, TILE_COLUMNS, false);
    } else {
        memset(b, 0, o->depth * TILE_COLUMNS * sizeof *b);
        pack(p->b, of_b, b, TILE_COLUMNS, 1);
        o->b = (tp_matrix){b, TILE_COLUMNS, false};
    }
    for (size_t r = 0; r < of_a.rows; r += TILE_ROWS) {
        slice tile = {of_a.top + r, left, tp_min(TILE_ROWS, of_a.rows - r), of_b.columns};
        if (tile_width(p, tile.top, left) == TILE_COLUMNS)
            multiply_tile(tile.rows, o, r, p->c + tile.top * p->c_stride + left, p->c_stride);
        else if (tile_width(p, tile.top + tile.rows - 1, left))
            multiply_cut_tile(p, tile, o, r);
    }
}

static void multiply(const tp_product *p)
{
    _Alignas(64) float a[SLICE_ROWS * SLICE_DEPTH];
    for (slice of_a = slice_of_a(p, 0, 0), next; of_a.rows; of_a = next) {
        next = slice_of_a(p, of_a.top, of_a.left + SLICE_DEPTH);
        operands o = {.a = lay_out(p->a, of_a, a, SLICE_DEPTH, p->subtract),
                      .depth = of_a.columns,
                      .next_a = look_ahead(p->a, next)};
        const size_t end = row_end(p, of_a.top + of_a.rows - 1);
        for (size_t left = 0; left < end; left += TILE_COLUMNS) {
            if (left + TILE_COLUMNS < end)
                foresee(p, of_a, left + TILE_COLUMNS, &o);
            else
                foresee(p, next, 0, &o);
            multiply_slices(p, of_a, left, &o);
        }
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

static void substitute(const float *block, size_t stride, size_t size, float *x, size_t columns)
{
    size_t c = 0;
    for (; c + 4 * LANES <= columns; c += 4 * LANES)
        for (size_t row = 0; row < size; row++)
            eliminate(4, block, x + c, stride, row, block[row * stride + row]);
    for (; c < columns; c += LANES)
        for (size_t row = 0; row < size; row++)
            eliminate(1, block, x + c, stride, row, block[row * stride + row]);
}

/* A few rows at a time, so that most of the work is a product. */
static void solve_block(const float *block, size_t stride, size_t size, float *x, size_t columns)
{
    for (size_t top = 0; top < size; top += SOLVED_ROWS) {
        const size_t rows = tp_min(SOLVED_ROWS, size - top);
        multiply(&(tp_product){rows,
                               columns,
                               top,
                               {block + top, stride, true},
                               {x, stride, false},
                               .c = x + top * stride,
                               .c_stride = stride,
                               .subtract = true});
        substitute(block + top * stride + top, stride, rows, x + top * stride, columns);
    }
}

TP_FAMILY(matrix, tp_kernels *kernels)
{
    kernels->multiply = multiply;
    kernels->factor_block = factor_block;
    kernels->solve_block = solve_block;
}
