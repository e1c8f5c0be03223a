/* The scale search, the rounding and the feedback of kernel/groups.h. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "checkasm.h"
#include "kernel/groups.h"

enum {
    LENGTH = 48,
    COUNT = LENGTH * TP_STRIP_WIDTH
};

/* With the most relative error that Gaussian values may have. */
static const struct {
    tp_code code;
    double budget;
} cases[] = {
    {{TP_CODE_CENTERED, 4, .scale_type = TP_TYPE_BF16}, 0.10},
    {{TP_CODE_CENTERED, 8, TP_TYPE_F16, .also_fits_bf16 = true}, 0.006},
    {{TP_CODE_INT8, 8, .scale_type = TP_TYPE_F32}, 0.006},
    {{TP_CODE_ZERO_POINT, 4, .scale_type = TP_TYPE_F16}, 0.09},
    {{TP_CODE_BIASED, 2, .scale_type = TP_TYPE_BF16}, 0.35},
    {{TP_CODE_BIASED, 6, .scale_type = TP_TYPE_F16}, 0.022},
    {{TP_CODE_E4M3, 8, .scale_type = TP_TYPE_BF16}, 0.027},
    {{TP_CODE_E2M1, 4, TP_TYPE_F8_E4M3, .unit = 0x1p-8F}, 0.105},
    {{TP_CODE_E2M1, 4, .scale_type = TP_TYPE_F8_E8M0}, 0.13},
};

typedef struct outcome {
    tp_strip_scales scales;
    uint8_t codes[COUNT];
    float decoded[COUNT];
    float errors[TP_STRIP_WIDTH], losses[TP_STRIP_WIDTH];
} outcome;

/* `rows` has a group in each row. */
static void run_level(tp_cpu_level level, const tp_code *code, const float *rows, const float *weights,
                      outcome *o)
{
    const tp_group_kernels *kernels = levels[level].groups;
    float *strip = fenced_alloc(sizeof(float[COUNT]));
    const size_t state_bytes = sizeof(tp_group_aims) + sizeof(float[TP_STRIP_WIDTH]);
    tp_group_aims *state = fenced_alloc(state_bytes);
    levels[level].transpose[2](rows, LENGTH, strip, TP_STRIP_WIDTH, TP_STRIP_WIDTH, LENGTH);
    kernels->fit(code, strip, LENGTH, weights, &o->scales);
    kernels->round(code, rows, COUNT, LENGTH, o->scales.steps, o->scales.offsets, o->codes, o->decoded);

    state->scales = o->scales;
    state->code = *code;
    memcpy(o->errors, strip + TP_STRIP_WIDTH, sizeof o->errors);
    memset(o->losses, 0, sizeof o->losses);
    kernels->aim(
        state,
        &(tp_column_group){.costs = &(float){0.5F}, .values = strip, .errors = o->errors, .loss = o->losses});
    fenced_free(strip, sizeof(float[COUNT]));
    fenced_free(state, state_bytes);
}

/* Where a value or a scale is not finite, the job fails, and the rest means nothing. */
static void assert_same(const outcome *actual, const outcome *expected, const float *rows)
{
    for (size_t lane = 0; lane < TP_STRIP_WIDTH; lane++) {
        const size_t at = lane * LENGTH;
        tp_error_sums sums[2] = {{0}};
        levels[TP_CPU_C].squared_error(rows + at, expected->decoded + at, NULL, LENGTH, &sums[0]);
        levels[TP_CPU_C].squared_error(rows + at, actual->decoded + at, NULL, LENGTH, &sums[1]);
        assert_true(!isfinite(sums[0].noise) == !isfinite(sums[1].noise));
        if (!isfinite(sums[0].noise))
            continue;
        assert_true(expected->scales.steps[lane] != 0);
        assert_memory_equal(actual->scales.steps + lane, expected->scales.steps + lane, sizeof(float));
        assert_memory_equal(actual->scales.offsets + lane, expected->scales.offsets + lane, sizeof(float));
        assert_memory_equal(actual->codes + at, expected->codes + at, LENGTH);
        assert_memory_equal(actual->decoded + at, expected->decoded + at, sizeof(float[LENGTH]));
        assert_memory_equal(actual->errors + lane, expected->errors + lane, sizeof(float));
        assert_memory_equal(actual->losses + lane, expected->losses + lane, sizeof(float));
    }
}

void check_groups(void **state)
{
    (void)state;
    static outcome expected, actual;
    float rows[COUNT], weights[LENGTH];
    for (size_t i = 0; i < LENGTH; i++)
        weights[i] = 1.0F / (float)(1 + i * 7 % 11);
    for (size_t c = 0; c < TP_COUNT_OF(cases); c++)
        for (unsigned round = 0; round < 8 * PATTERN_COUNT; round++) {
            const pattern kind = (pattern)(round / 8);
            fill_values(rows, COUNT, kind);
            run_level(TP_CPU_C, &cases[c].code, rows, round % 2 ? weights : NULL, &expected);
            for (tp_cpu_level level = TP_CPU_C + 1; level < level_count; level++) {
                run_level(level, &cases[c].code, rows, round % 2 ? weights : NULL, &actual);
                assert_same(&actual, &expected, rows);
            }
            tp_error_sums sums = {0};
            levels[TP_CPU_C].squared_error(rows, expected.decoded, NULL, COUNT, &sums);
            if (kind == PATTERN_ZEROS)
                assert_true(sums.noise < 1e-12);
            if (kind == PATTERN_GAUSSIAN && round % 2 == 0 &&
                !(sqrt(sums.noise / sums.signal) < cases[c].budget))
                fail_msg("case %zu has an error of %g", c, sqrt(sums.noise / sums.signal));
        }
}
