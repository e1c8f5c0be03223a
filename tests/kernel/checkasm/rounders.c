/* Rounding with error feedback, for every type that has a rounder. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/crc.h"
#include "checkasm.h"
#include "quantize/feedback/rows.h"

enum {
    SIZE = 512,
    ROWS = 19,
    COUNT = ROWS * SIZE
};

typedef struct problem {
    tp_arena arena;
    tp_type type;
    float *covariance;
    tp_factor factor;
    float values[COUNT];
} problem;

typedef struct solution {
    uint8_t blocks[2 * COUNT];
    tp_error_sums outputs[ROWS];
} solution;

static void pose(problem *p, tp_type type)
{
    const tp_kernels *kernels = &levels[level_count - 1];
    const tp_rounder *rounder = &kernels->rounders[type];
    tp_error err;
    *p = (problem){.type = type, .covariance = random_covariance(SIZE)};
    assert_int_equal(tp_arena_defer(&p->arena, free, p->covariance, &err), 0);
    assert_int_equal(tp_factor_new(&p->arena, SIZE,
                                   (tp_grouping){rounder->group_length, rounder->vector_length}, &p->factor,
                                   &err),
                     0);
    for (size_t row = 0; row < SIZE; row++)
        memcpy(p->factor.feedback.data + row * p->factor.feedback.stride, p->covariance + row * SIZE,
               SIZE * sizeof(float));
    assert_int_equal(tp_factor_compute(&p->arena, &p->factor, 1e6F, kernels, NULL, &err), 0);
    assert_null(p->factor.flaw);
}

/* Rows that overflow mean nothing, and are cleared. */
static void solve(const problem *p, tp_cpu_level level, size_t first, size_t count, solution *s)
{
    const size_t row_bytes = encoded_size(p->type, SIZE);
    tp_worker worker = {0};
    tp_feedback_rows rows = {&levels[level],
                             &levels[level].rounders[p->type],
                             tp_type_block_length(p->type),
                             tp_type_block_bytes(p->type),
                             &p->factor,
                             count,
                             p->values + first * SIZE,
                             s->blocks + first * row_bytes,
                             .outputs = s->outputs + first};
    assert_int_equal(tp_round_rows(&rows, &worker, &(tp_error){0}), 0);
    tp_worker_free(&worker);
    for (size_t row = first; row < first + count; row++)
        if (!isfinite(s->outputs[row].noise)) {
            memset(s->blocks + row * row_bytes, 0, row_bytes);
            s->outputs[row].signal = 0;
        }
}

/* A row of each pattern, and the rest of sizes from those that F16 loses to those that it cannot hold. */
static void fill_hard_rows(float *values)
{
    for (size_t row = 0; row < ROWS; row++) {
        fill_values(values + row * SIZE, SIZE, row < PATTERN_COUNT ? (pattern)row : PATTERN_GAUSSIAN);
        for (size_t i = 0; row >= PATTERN_COUNT && i < SIZE; i++)
            values[row * SIZE + i] = ldexpf(values[row * SIZE + i], 8 * (int)(row - PATTERN_COUNT) - 34);
    }
    values[PATTERN_SPECIALS * SIZE + 77] = INFINITY; /* so short a row may have drawn none */
}

void check_rounders(void **state)
{
    (void)state;
    static problem p;
    static solution expected, actual;
    static float decoded[COUNT];
    for (tp_type type = TP_TYPE_NONE; type < TP_TYPE_COUNT; type++) {
        const tp_rounder *rounder = &levels[TP_CPU_C].rounders[type];
        if (!rounder->lanes)
            continue;
        assert_true(rounder->state_bytes / rounder->lanes <=
                    TP_ROUNDER_STATE_PER_VALUE * tp_type_block_length(type));
        pose(&p, type);
        fill_hard_rows(p.values);
        solve(&p, TP_CPU_C, 0, ROWS, &expected);
        levels[TP_CPU_C].decode[type](expected.blocks, decoded, COUNT);
        assert_true(isfinite(levels[TP_CPU_C].max_magnitude(decoded, COUNT)));
        assert_true(isfinite(expected.outputs[PATTERN_GAUSSIAN].noise) &&
                    isfinite(expected.outputs[PATTERN_ZEROS].noise));
        assert_true(!isfinite(expected.outputs[PATTERN_SPECIALS].noise));
        for (tp_cpu_level level = TP_CPU_C + 1; level < level_count; level++) {
            solve(&p, level, 0, 2, &actual);
            solve(&p, level, 2, ROWS - 2, &actual);
            if (memcmp(actual.blocks, expected.blocks, encoded_size(type, COUNT)) != 0)
                fail_msg("%s rounds to %s otherwise than C", tp_cpu_level_name(level), tp_type_name(type));
            assert_memory_equal(actual.outputs, expected.outputs, sizeof actual.outputs);
        }
        tp_arena_free(&p.arena);
    }
}

static double output_noise(const problem *p, const uint8_t *blocks)
{
    static float errors[COUNT], products[COUNT];
    const tp_kernels *kernels = &levels[level_count - 1];
    kernels->decode[p->type](blocks, errors, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        errors[i] -= p->values[i];
    memset(products, 0, sizeof products);
    kernels->multiply(&(tp_product){ROWS,
                                    SIZE,
                                    SIZE,
                                    {errors, SIZE, false},
                                    {p->covariance, SIZE, false},
                                    .c = products,
                                    .c_stride = SIZE});
    double noise = 0;
    for (size_t i = 0; i < COUNT; i++)
        noise += (double)errors[i] * products[i];
    return noise;
}

/* Nine tenths of the inputs' energy lie in 40 directions, out of which feedback keeps most of the error. */
void check_rounding_gain(void **state)
{
    (void)state;
    static problem p;
    static solution s;
    static float importance[COUNT];
    for (tp_type type = TP_TYPE_NONE; type < TP_TYPE_COUNT; type++) {
        if (!levels[TP_CPU_C].rounders[type].lanes)
            continue;
        pose(&p, type);
        fill_values(p.values, COUNT, PATTERN_GAUSSIAN);
        solve(&p, level_count - 1, 0, ROWS, &s);
        double noise = output_noise(&p, s.blocks), told = 0;
        for (size_t row = 0; row < ROWS; row++)
            told += s.outputs[row].noise;
        for (size_t i = 0; i < COUNT; i++)
            importance[i] = p.covariance[i % SIZE * (SIZE + 1)];
        levels[level_count - 1].encode[type](p.values, importance, s.blocks, COUNT);
        double share = noise / output_noise(&p, s.blocks);
        if (!(share < 0.35 && fabs(told / noise - 1) < 1e-3))
            fail_msg("%s leaves %g of the plain error, and tells %g of its own", tp_type_name(type), share,
                     told / noise);
        tp_arena_free(&p.arena);
    }
}

void print_rounder_digests(void)
{
    static problem p;
    static solution s;
    for (tp_type type = TP_TYPE_NONE; type < TP_TYPE_COUNT; type++) {
        if (!levels[TP_CPU_C].rounders[type].lanes)
            continue;
        pose(&p, type);
        fill_hard_rows(p.values);
        solve(&p, level_count - 1, 0, ROWS, &s);
        printf("round %s: %08x\n", tp_type_name(type), tp_crc32(0, s.blocks, encoded_size(type, COUNT)));
        tp_arena_free(&p.arena);
    }
}
