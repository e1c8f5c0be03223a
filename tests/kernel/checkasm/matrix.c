/* The product and the Cholesky factor: every level gives the bits of the plain loop that defines them. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/crc.h"
#include "checkasm.h"
#include "kernel/cholesky.h"

static float element(tp_matrix m, size_t row, size_t column)
{
    return m.data[m.transposed ? column * m.stride + row : row * m.stride + column];
}

static void multiply_plainly(const tp_product *p)
{
    for (size_t r = 0; r < p->rows; r++)
        for (size_t c = 0; c < (p->lower ? p->columns - p->rows + r + 1 : p->columns); c++)
            for (size_t k = 0; k < p->depth; k++) {
                float a = element(p->a, r, k), *sum = &p->c[r * p->c_stride + c];
                *sum = fmaf(p->subtract ? -a : a, element(p->b, k, c), *sum);
            }
}

/* The bytes of rows with gaps of 3 between them, and none after the last. */
static size_t gapped_size(size_t rows, size_t columns)
{
    return rows ? (rows * (columns + 3) - 3) * sizeof(float) : 0;
}

static float *random_floats(size_t size)
{
    float *data = fenced_alloc(size);
    fill_values(data, size / sizeof *data, PATTERN_GAUSSIAN);
    return data;
}

static void compare_products(size_t rows, size_t columns, size_t depth, unsigned form)
{
    bool turn_a = form & 1, turn_b = form & 2;
    size_t a_size = turn_a ? gapped_size(depth, rows) : gapped_size(rows, depth);
    size_t b_size = turn_b ? gapped_size(columns, depth) : gapped_size(depth, columns);
    size_t c_size = gapped_size(rows, columns);
    float *a = random_floats(a_size), *b = random_floats(b_size), *before = random_floats(c_size);
    float *expected = memcpy(fenced_alloc(c_size), before, c_size), *actual = fenced_alloc(c_size);
    tp_product p = {rows,
                    columns,
                    depth,
                    {a, (turn_a ? rows : depth) + 3, turn_a},
                    {b, (turn_b ? depth : columns) + 3, turn_b},
                    expected,
                    columns + 3,
                    .subtract = form & 4,
                    .lower = form & 8 && rows <= columns};
    multiply_plainly(&p);
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++) {
        p.c = memcpy(actual, before, c_size);
        levels[level].multiply(&p);
        if (memcmp((void *)actual, (void *)expected, c_size) != 0)
            fail_msg("%s multiplies %zu x %zu x %zu in form %u wrongly", tp_cpu_level_name(level), rows,
                     columns, depth, form);
    }
    fenced_free(a, a_size);
    fenced_free(b, b_size);
    fenced_free(before, c_size);
    fenced_free(expected, c_size);
    fenced_free(actual, c_size);
}

void check_products(void **state)
{
    (void)state;
    static const size_t shapes[][3] = {{1, 1, 1},    {5, 7, 0},    {1, 70, 33},  {14, 125, 125},
                                       {12, 32, 16}, {13, 33, 17}, {23, 97, 40}, {48, 48, 21},
                                       {7, 31, 401}, {197, 9, 18}, {205, 230, 3}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        for (unsigned form = 0; form < 16; form++)
            compare_products(shapes[i][0], shapes[i][1], shapes[i][2], form);
}

float *random_covariance(size_t size)
{
    enum {
        TOKENS = 40
    };
    float *h = calloc(size * size, sizeof *h), *x = malloc(TOKENS * size * sizeof *x);
    assert_true(h && x);
    fill_values(x, TOKENS * size, PATTERN_GAUSSIAN);
    levels[level_count - 1].multiply(
        &(tp_product){size, size, TOKENS, {x, size, true}, {x, size, false}, .c = h, .c_stride = size});
    for (size_t i = 0; i < size; i++)
        h[i * size + i] += 4;
    free(x);
    return h;
}

static bool factor(tp_cpu_level level, unsigned threads, float *h, size_t size)
{
    bool positive_definite;
    assert_int_equal(tp_cholesky(&levels[level], &(tp_context){.threads = threads},
                                 (tp_square){h, size, size}, &positive_definite, &(tp_error){0}),
                     0);
    return positive_definite;
}

static void factor_plainly(float *h, size_t size)
{
    for (size_t row = 0; row < size; row++)
        for (size_t c = row; c < size; c++) {
            float sum = h[row * size + c];
            for (size_t k = 0; k < row; k++)
                sum = fmaf(-h[k * size + row], h[k * size + c], sum);
            h[row * size + c] = c == row ? sqrtf(sum) : sum / h[row * size + row];
        }
}

static void compare_factors(size_t size)
{
    size_t bytes = size * size * sizeof(float);
    float *h = random_covariance(size), *actual = fenced_alloc(bytes);
    float *expected = memcpy(fenced_alloc(bytes), h, bytes);
    factor_plainly(expected, size);
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++) {
        assert_true(factor(level, 1 + level, memcpy(actual, h, bytes), size));
        for (size_t row = 0; row < size; row++)
            assert_memory_equal(actual + row * size + row, expected + row * size + row, 4 * (size - row));
    }
    free(h);
    fenced_free(expected, bytes);
    fenced_free(actual, bytes);
}

void check_cholesky(void **state)
{
    (void)state;
    compare_factors(16);
    compare_factors(208);
    compare_factors(720);
    static const float flaws[] = {1e6F, NAN, INFINITY};
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++)
        for (size_t i = 0; i < sizeof flaws / sizeof *flaws; i++) {
            float *h = random_covariance(208);
            h[3 * 208 + 200] = flaws[i];
            assert_false(factor(level, 1, h, 208));
            free(h);
        }
}

void print_matrix_digest(void)
{
    const size_t size = 400;
    float *h = random_covariance(size);
    factor(level_count - 1, 1, h, size);
    uint32_t crc = 0;
    for (size_t row = 0; row < size; row++)
        crc = tp_crc32(crc, h + row * size + row, (size - row) * sizeof *h);
    printf("product and factor: %08x\n", crc);
    free(h);
}
