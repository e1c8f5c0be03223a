/* Every level gives the bits that portable C gives. */
#include <math.h>

#include "checkasm.h"
#include "kernel/half.h"

/* Around the widths of the vectors, in blocks. */
static const size_t block_counts[] = {0, 1, 3, 4, 7, 8, 15, 16, 17, 43};
enum {
    COUNTS = sizeof block_counts / sizeof *block_counts,
    MANY_VALUES = 12288
};

/* The last of COUNTS + 1 lengths is a long one. */
static size_t nth_length(tp_type type, size_t n)
{
    return n < COUNTS ? block_counts[n] * tp_type_block_length(type) : MANY_VALUES;
}

static bool same_or_both_nan(double a, double b)
{
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static void compare_decoders(tp_type type, size_t count)
{
    size_t size = encoded_size(type, count);
    uint8_t *src = fenced_alloc(size);
    float *expected = fenced_alloc(4 * count), *actual = fenced_alloc(4 * count);
    fill_bytes(src, size);
    levels[TP_CPU_C].decode[type](src, expected, count);
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++) {
        fill_bytes(actual, 4 * count);
        levels[level].decode[type](src, actual, count);
        for (size_t i = 0; i < count; i++) {
            /* Which of two NaN scales comes through a block's arithmetic is up to the processor. */
            bool same = tp_type_is_quantized(type) ? same_or_both_nan(actual[i], expected[i])
                                                   : tp_f32_to_bits(actual[i]) == tp_f32_to_bits(expected[i]);
            if (!same)
                fail_msg("%s decodes %s value %zu of %zu as %a, C as %a", tp_cpu_level_name(level),
                         tp_type_name(type), i, count, actual[i], expected[i]);
        }
    }
    fenced_free(src, size);
    fenced_free(expected, 4 * count);
    fenced_free(actual, 4 * count);
}

void check_decoders(void **state)
{
    (void)state;
    for (tp_type type = TP_TYPE_NONE; type < TP_TYPE_COUNT; type++)
        for (size_t n = 0; levels[TP_CPU_C].decode[type] && n <= COUNTS; n++)
            compare_decoders(type, nth_length(type, n));
}

static void compare_encoders(tp_type type, const float *src, const float *importance, size_t count,
                             pattern kind)
{
    size_t size = encoded_size(type, count);
    uint8_t *expected = fenced_alloc(size), *actual = fenced_alloc(size);
    levels[TP_CPU_C].encode[type](src, importance, expected, count);
    for (tp_cpu_level level = TP_CPU_C + 1; level < level_count; level++) {
        fill_bytes(actual, size);
        levels[level].encode[type](src, importance, actual, count);
        for (size_t i = 0; i < size; i++)
            if (actual[i] != expected[i])
                fail_msg(
                    "%s encodes %zu values of pattern %d as %s %s importance: byte %zu is %02x, in C %02x",
                    tp_cpu_level_name(level), count, kind, tp_type_name(type),
                    importance ? "with" : "without", i, actual[i], expected[i]);
    }
    fenced_free(expected, size);
    fenced_free(actual, size);
}

static void compare_encoders_on(tp_type type, size_t count, pattern kind)
{
    float *src = fenced_alloc(4 * count), *importance = fenced_alloc(4 * count);
    fill_values(src, count, kind);
    compare_encoders(type, src, NULL, count, kind);
    fill_importance(importance, count);
    compare_encoders(type, src, importance, count, kind);
    fill_values(importance, count, kind); /* also zero, negative and not finite */
    compare_encoders(type, src, importance, count, kind);
    fenced_free(src, 4 * count);
    fenced_free(importance, 4 * count);
}

void check_encoders(void **state)
{
    (void)state;
    for (tp_type type = TP_TYPE_NONE; type < TP_TYPE_COUNT; type++) {
        if (!levels[TP_CPU_C].encode[type])
            continue;
        for (size_t n = 0; n < COUNTS; n++)
            compare_encoders_on(type, nth_length(type, n), PATTERN_GAUSSIAN);
        for (pattern kind = PATTERN_GAUSSIAN; kind < PATTERN_COUNT; kind++)
            compare_encoders_on(type, MANY_VALUES, kind);
    }
}

/* The rows have gaps between them, which must stay as they are. */
static void compare_transposes(size_t log_size, size_t rows, size_t columns)
{
    size_t size = (size_t)1 << log_size, src_stride = columns + 3, dst_stride = rows + 5;
    size_t src_size = (rows * src_stride - 3) * size, dst_size = (columns * dst_stride - 5) * size;
    uint8_t *src = fenced_alloc(src_size), *expected = fenced_alloc(dst_size),
            *actual = fenced_alloc(dst_size);
    fill_bytes(src, src_size);
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < columns; c++)
            memcpy(expected + (c * dst_stride + r) * size, src + (r * src_stride + c) * size, size);
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++) {
        memset(actual, 0, dst_size);
        levels[level].transpose[log_size](src, src_stride, actual, dst_stride, rows, columns);
        if (memcmp(actual, expected, dst_size) != 0)
            fail_msg("%s transposes %zu x %zu elements of %zu bytes wrongly", tp_cpu_level_name(level), rows,
                     columns, size);
    }
    fenced_free(src, src_size);
    fenced_free(expected, dst_size);
    fenced_free(actual, dst_size);
}

void check_transposes(void **state)
{
    (void)state;
    static const size_t sides[] = {1, 4, 7, 16, 31, 32, 64, 67, 130};
    for (size_t log_size = 0; log_size < 5; log_size++)
        for (size_t r = 0; r < sizeof sides / sizeof *sides; r++)
            for (size_t c = 0; c < sizeof sides / sizeof *sides; c++)
                compare_transposes(log_size, sides[r], sides[c]);
}

static void assert_close(double actual, double expected)
{
    if (isfinite(expected) ? !(fabs(actual - expected) <= 1e-5 * expected) : isfinite(actual))
        fail_msg("a sum is %g instead of %g", actual, expected);
}

static void compare_error_sums(const float *exact, const float *approximate, const float *importance,
                               size_t count)
{
    tp_error_sums expected = {0, 0}, in_c = {0, 0};
    for (size_t i = 0; i < count; i++) {
        double weight = importance ? importance[i] : 1;
        expected.signal += weight * pow(exact[i], 2);
        expected.noise += weight * pow((double)exact[i] - approximate[i], 2);
    }
    levels[TP_CPU_C].squared_error(exact, approximate, importance, count, &in_c);
    assert_close(in_c.signal, expected.signal);
    assert_close(in_c.noise, expected.noise);
    for (tp_cpu_level level = TP_CPU_C + 1; level < level_count; level++) {
        tp_error_sums sums = {0, 0};
        levels[level].squared_error(exact, approximate, importance, count, &sums);
        assert_true(same_or_both_nan(sums.signal, in_c.signal) && same_or_both_nan(sums.noise, in_c.noise));
    }
}

void check_squared_error(void **state)
{
    (void)state;
    static const size_t counts[] = {0, 1, 31, 32, 33, 256, 4096, 4100, 9999};
    for (size_t n = 0; n < sizeof counts / sizeof *counts; n++) {
        size_t count = counts[n];
        float *exact = fenced_alloc(4 * count), *approximate = fenced_alloc(4 * count),
              *importance = fenced_alloc(4 * count);
        fill_importance(importance, count);
        for (pattern kind = PATTERN_GAUSSIAN; kind < PATTERN_COUNT; kind++) {
            fill_values(exact, count, kind);
            fill_values(approximate, count, kind);
            compare_error_sums(exact, approximate, NULL, count);
            compare_error_sums(exact, approximate, importance, count);
        }
        fenced_free(exact, 4 * count);
        fenced_free(approximate, 4 * count);
        fenced_free(importance, 4 * count);
    }
}

/* The bytes are those of the plain encoder, and the sums those of decoding them. */
static void compare_measuring_encoders(tp_type type, tp_type stored, size_t count, pattern kind,
                                       bool weighted)
{
    const tp_kernels *best = &levels[level_count - 1];
    size_t src_size = encoded_size(stored, count), size = encoded_size(type, count);
    uint8_t *src = fenced_alloc(src_size), *expected = fenced_alloc(size), *actual = fenced_alloc(size);
    static float values[MANY_VALUES], decoded[MANY_VALUES], weights[MANY_VALUES];
    const float *importance = weighted ? weights : NULL;
    fill_values(values, count, kind);
    fill_importance(weights, count);
    best->encode[stored](values, NULL, src, count);
    best->decode[stored](src, values, count);
    best->encode[type](values, importance, expected, count);
    best->decode[type](expected, decoded, count);
    tp_error_sums exact = {0, 0}, in_c = {0, 0};
    best->squared_error(values, decoded, importance, count, &exact);
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++) {
        tp_error_sums sums = {0, 0};
        levels[level].encode_measuring[type](src, stored, importance, actual, count, &sums);
        assert_memory_equal(actual, expected, size);
        in_c = level == TP_CPU_C ? sums : in_c;
        assert_true(same_or_both_nan(sums.signal, in_c.signal) && same_or_both_nan(sums.noise, in_c.noise));
    }
    if (exact.signal == 0 || !(exact.signal < 0x1p-60)) /* else the squares vanish */
        assert_close(in_c.noise, exact.noise);
    if (isfinite(exact.noise) && exact.signal >= 0x1p-60)
        assert_close(in_c.signal, exact.signal);
    fenced_free(src, src_size);
    fenced_free(expected, size);
    fenced_free(actual, size);
}

void check_measuring_encoders(void **state)
{
    (void)state;
    static const tp_type sources[] = {TP_TYPE_F32, TP_TYPE_F16, TP_TYPE_BF16};
    for (tp_type type = TP_TYPE_NONE; type < TP_TYPE_COUNT; type++)
        for (size_t i = 0; levels[TP_CPU_C].encode_measuring[type] && i < 6; i++)
            for (pattern kind = PATTERN_GAUSSIAN; kind < PATTERN_COUNT; kind++)
                compare_measuring_encoders(type, sources[i / 2], nth_length(type, COUNTS - 1), kind, i % 2);
}

void check_max_magnitude(void **state)
{
    (void)state;
    enum {
        COUNT = 53
    };
    static const float peaks[] = {100, -100, -INFINITY, NAN};
    float *src = fenced_alloc(COUNT * sizeof *src);
    for (tp_cpu_level level = TP_CPU_C; level < level_count; level++) {
        assert_true(levels[level].max_magnitude(src + COUNT, 0) == 0);
        for (size_t at = 0; at < COUNT; at++) {
            for (size_t p = 0; p < sizeof peaks / sizeof *peaks; p++) {
                fill_values(src, COUNT, PATTERN_GAUSSIAN);
                src[at] = peaks[p];
                assert_true(same_or_both_nan(levels[level].max_magnitude(src, COUNT), fabsf(peaks[p])));
            }
        }
    }
    fenced_free(src, COUNT * sizeof *src);
}
