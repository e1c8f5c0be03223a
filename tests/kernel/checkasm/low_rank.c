/* The low-rank sum gives the bits of decoding, the matrix product and encoding, one after another. */
#include <math.h>
#include <string.h>

#include "checkasm.h"

enum {
    COLUMNS = 3 * TP_LOW_RANK_COLUMNS,
    MOST_ROWS = 29
};

static void compare_sums(size_t rows, size_t rank, tp_type weight_type, tp_type result_type)
{
    const tp_kernels *plain = &levels[TP_CPU_C];
    size_t count = rows * COLUMNS, weight_size = encoded_size(weight_type, count),
           size = encoded_size(result_type, count);
    float *left = fenced_alloc(4 * rank * rows), *right = fenced_alloc(4 * rank * COLUMNS),
          sums[MOST_ROWS * COLUMNS];
    uint8_t *weight = fenced_alloc(weight_size), *actual = fenced_alloc(size), expected[sizeof sums];
    fill_values(left, rank * rows, PATTERN_GAUSSIAN);
    fill_values(right, rank * COLUMNS, PATTERN_GAUSSIAN);
    fill_values(sums, count, PATTERN_GAUSSIAN);
    plain->encode[weight_type](sums, NULL, weight, count);
    plain->decode[weight_type](weight, sums, count);
    plain->multiply(&(tp_product){
        rows, COLUMNS, rank, {left, rows, true}, {right, COLUMNS, false}, sums, .c_stride = COLUMNS});
    plain->encode[result_type](sums, NULL, expected, count);
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++) {
        const void *source = weight_type == result_type ? memcpy(actual, weight, size) : weight;
        tp_low_rank_sum sum = {rows,    COLUMNS, rank,   left,        right,
                               COLUMNS, source,  actual, weight_type, result_type};
        assert_true(levels[level].add_low_rank(&sum) == plain->max_magnitude(sums, count));
        assert_memory_equal(actual, expected, size);
        float kept = left[rows - 1];
        left[rows - 1] = NAN;
        assert_true(isnan(levels[level].add_low_rank(&sum)));
        left[rows - 1] = kept;
    }
    fenced_free(left, 4 * rank * rows);
    fenced_free(right, 4 * rank * COLUMNS);
    fenced_free(weight, weight_size);
    fenced_free(actual, size);
}

void check_low_rank_sums(void **state)
{
    (void)state;
    static const tp_type types[] = {TP_TYPE_F32, TP_TYPE_F16, TP_TYPE_BF16};
    static const size_t heights[] = {1, 5, 12, MOST_ROWS};
    for (size_t t = 0; t < sizeof types / sizeof *types; t++)
        for (size_t h = 0; h < sizeof heights / sizeof *heights; h++) {
            compare_sums(heights[h], 1 + 21 * h, types[t], types[t]);
            compare_sums(heights[h], 1 + 21 * h, types[t], TP_TYPE_F32);
        }
}
