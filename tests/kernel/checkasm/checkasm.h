/* Checks every kernel of every level that this processor has against portable C, and times them. */
#ifndef CHECKASM_H
#define CHECKASM_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "kernel/kernels.h"

/* levels[TP_CPU_C] to levels[level_count - 1] are filled. */
extern tp_kernels levels[TP_CPU_LEVEL_COUNT];
extern tp_cpu_level level_count;

typedef enum pattern {
    PATTERN_GAUSSIAN,
    PATTERN_OUTLIERS,
    PATTERN_POSITIVE,
    PATTERN_TIES, /* few distinct values: equal extremes and halfway cases */
    PATTERN_ZEROS,
    PATTERN_SPARSE,
    PATTERN_CONSTANT,
    PATTERN_EVERY_SIZE, /* a new power of two for every 256 values, from subnormal to overflow */
    PATTERN_SPECIALS,   /* NaN, infinity and the ends of the range among ordinary values */
    PATTERN_RANDOM_BITS,
    PATTERN_COUNT
} pattern;

/* Before each check, so that its inputs do not depend on how many levels the earlier ones tried. */
int restart_inputs(void **state);

void fill_bytes(void *dst, size_t size);
void fill_values(float *dst, size_t count, pattern kind);

/* Not negative, and spread over several powers of ten as real importance is. */
void fill_importance(float *dst, size_t count);

size_t encoded_size(tp_type type, size_t count);

/* Memory that ends at an unmapped page, so that reading or writing past it stops the test. */
void *fenced_alloc(size_t size);
void fenced_free(void *memory, size_t size);

void check_decoders(void **state);
void check_encoders(void **state);
void check_measuring_encoders(void **state);
void check_transposes(void **state);
void check_squared_error(void **state);
void check_max_magnitude(void **state);
void check_statistics(void **state);

void check_half_conversions(void **state);
void check_f8_round_trips(void **state);
void check_integer_decoders(void **state);
void check_known_blocks(void **state);
void check_error_budgets(void **state);
void check_unstorable_values(void **state);
void check_importance(void **state);
void check_one_important_column(void **state);
void check_cuts_between_blocks(void **state);
void check_legacy_blocks(void **state);

void check_strip_encoders(void **state);
void check_strip_error_budgets(void **state);
void check_clamp_to_half(void **state);

void check_groups(void **state);

/* Positive definite, [size, size], and the caller's to free. */
float *random_covariance(size_t size);
void check_products(void **state);
void check_low_rank_sums(void **state);
void check_cholesky(void **state);
void print_matrix_digest(void);

void check_rounders(void **state);
void check_rounding_gain(void **state);
void print_rounder_digests(void);

/* Times the kernels whose names contain `filter`. */
void run_benchmarks(const char *filter);

/* Prints checksums of the best level's results, which are the same on every machine. */
void print_digests(void);

#endif
