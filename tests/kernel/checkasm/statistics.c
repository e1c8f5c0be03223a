/* Every level measures values and errors to the same bit as portable C. */
#include "kernel/statistics.h"

#include <math.h>

#include "checkasm.h"

static void compare_statistics(const float *a, const float *b, size_t count)
{
    const tp_tolerance tolerance = {.absolute = 0.1, .relative = 0.5};
    tp_pair_sums pairs = levels[TP_CPU_C].measure_pairs(a, b, count, tolerance);
    tp_value_sums values = levels[TP_CPU_C].measure_values(a, count, 0.25);
    for (tp_cpu_level level = TP_CPU_C + 1; level < level_count; level++) {
        tp_pair_sums level_pairs = levels[level].measure_pairs(a, b, count, tolerance);
        tp_value_sums level_values = levels[level].measure_values(a, count, 0.25);
        assert_true(!isfinite(level_pairs.noise) == !isfinite(pairs.noise));
        assert_true(!isfinite(level_values.squares) == !isfinite(values.squares));
        if (isfinite(pairs.noise))
            assert_memory_equal(&level_pairs, &pairs, sizeof pairs);
        if (isfinite(values.squares))
            assert_memory_equal(&level_values, &values, sizeof values);
    }
}

void check_statistics(void **state)
{
    (void)state;
    for (size_t count = TP_STATISTICS_STEP; count < 5000; count *= 3) {
        float *a = fenced_alloc(4 * count), *b = fenced_alloc(4 * count);
        for (pattern kind = PATTERN_GAUSSIAN; kind < PATTERN_COUNT; kind++) {
            fill_values(a, count, kind);
            fill_values(b, count, kind);
            compare_statistics(a, b, count);
        }
        fenced_free(a, 4 * count);
        fenced_free(b, 4 * count);
    }
}
