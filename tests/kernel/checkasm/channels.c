/* The kernels of kernel/channels.h. */
#include "kernel/channels.h"

#include <math.h>
#include <string.h>

#include "checkasm.h"
#include "kernel/half.h"

enum {
    WIDTH = TP_STRIP_WIDTH,
    LONGEST = 256
};

typedef struct encoded {
    float decoded[LONGEST * WIDTH];
    uint8_t codes[LONGEST * WIDTH];
    float scales[WIDTH];
    uint8_t zero_points[WIDTH];
    float drift[WIDTH];
} encoded;

static void encode(tp_cpu_level level, tp_strip_grid grid, const float *values, size_t length, bool half,
                   encoded *out)
{
    memset(out, 0, sizeof *out);
    size_t row_bytes = tp_grid_has_nibbles(grid) ? 4 * WIDTH : WIDTH;
    levels[level].encode_strip[grid](&(tp_strip){values, length, half, out->decoded, out->codes, row_bytes,
                                                 out->scales, out->zero_points, out->drift});
}

static float code_at(const encoded *e, tp_strip_grid grid, size_t k, size_t lane)
{
    if (tp_grid_has_nibbles(grid))
        return (float)(e->codes[(k / 8 * WIDTH + lane) * 4 + k % 8 / 2] >> k % 2 * 4 & 15);
    return tp_grid_is_signed(grid) ? (float)(int8_t)e->codes[k * WIDTH + lane]
                                   : (float)e->codes[k * WIDTH + lane];
}

static void compare_levels(tp_strip_grid grid, size_t length, pattern kind, bool half)
{
    static encoded expected, actual;
    float *values = fenced_alloc(4 * length * WIDTH);
    fill_values(values, length * WIDTH, kind);
    for (size_t i = 0; i < length * WIDTH; i++)
        if (!isfinite(values[i]) || (half && fabsf(values[i]) > 65504))
            values[i] = 1;
    encode(TP_CPU_C, grid, values, length, half, &expected);
    for (size_t i = 0; i < length * WIDTH; i++) {
        float scale = expected.scales[i % WIDTH], zero = expected.zero_points[i % WIDTH];
        assert_true(isfinite(scale) && (!half || scale == tp_f16_to_f32(tp_f32_to_f16(scale))));
        assert_true(expected.decoded[i] == (code_at(&expected, grid, i / WIDTH, i % WIDTH) - zero) * scale);
    }
    for (tp_cpu_level level = TP_CPU_C + 1; level < level_count; level++) {
        encode(level, grid, values, length, half, &actual);
        assert_memory_equal(&actual, &expected, sizeof actual);
    }
    fenced_free(values, 4 * length * WIDTH);
}

void check_strip_encoders(void **state)
{
    (void)state;
    for (tp_strip_grid grid = 0; grid < TP_GRID_COUNT; grid++)
        for (pattern kind = 0; kind < PATTERN_COUNT; kind++)
            for (size_t length = 16; length <= LONGEST; length *= 2) {
                compare_levels(grid, tp_grid_has_nibbles(grid) ? length : length - 15, kind, false);
                compare_levels(grid, length, kind, true);
            }
}

/* Relative squared errors on Gaussian blocks of 32. Scaling by the extreme value gives a tenth more at 4
 * bits. */
void check_strip_error_budgets(void **state)
{
    (void)state;
    static const double budgets[TP_GRID_COUNT] = {2.9e-5, 2.2e-5, 0.0068, 0.0061, 1.15e-4};
    static const float sizes[] = {1, 1e-25F, 1e30F};
    static encoded e;
    float values[32 * WIDTH];
    for (tp_strip_grid grid = 0; grid < TP_GRID_COUNT; grid++) {
        double signal = 0, noise = 0;
        for (size_t round = 0; round < 300; round++) {
            fill_values(values, 32 * WIDTH, PATTERN_GAUSSIAN);
            for (size_t i = 0; i < 32 * WIDTH; i++)
                values[i] *= sizes[round % 3];
            encode(level_count - 1, grid, values, 32, false, &e);
            for (size_t i = 0; i < 32 * WIDTH; i++) {
                signal += pow((double)values[i] / sizes[round % 3], 2);
                noise += pow(((double)values[i] - e.decoded[i]) / sizes[round % 3], 2);
            }
        }
        if (!(noise <= budgets[grid] * signal))
            fail_msg("grid %d has the error %g", grid, noise / signal);
    }
}

void check_clamp_to_half(void **state)
{
    (void)state;
    const float given[WIDTH] = {0, -0.0F, 1e-12F, -1e-45F, 65519, INFINITY, -INFINITY, NAN, 0.1F};
    const float wanted[WIDTH] = {0, -0.0F, 0x1p-24F, -0x1p-24F, 65504, INFINITY, -INFINITY, NAN, 0.1F};
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++) {
        float values[WIDTH];
        memcpy(values, given, sizeof values);
        assert_false(levels[level].clamp_to_half(values, WIDTH));
        assert_memory_equal(values, wanted, sizeof values);
        values[WIDTH - 1] = -3.4e38F;
        assert_true(levels[level].clamp_to_half(values, WIDTH));
        assert_true(values[WIDTH - 1] == -65504);
    }
}
