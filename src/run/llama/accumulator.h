/* The sums of one input's squares and products, over all tokens and for each expert. */
#ifndef TP_RUN_LLAMA_ACCUMULATOR_H
#define TP_RUN_LLAMA_ACCUMULATOR_H

#include "run/llama/engine.h"
#include "run/statistics_file.h"

typedef struct tp_accumulator {
    const tp_statistics_input *input;
    double *tokens;  /* [experts] */
    double *squares; /* [experts, K] */
    /* [experts, triangle]: the lower triangle in panels of rows, each as wide as its last row */
    float *products;
    double *repeated_squares; /* [K]; see tp_input_sums */
} tp_accumulator;

uint64_t tp_accumulator_bytes(const tp_statistics_input *input);

/* What tp_accumulator_write() takes beyond that. */
uint64_t tp_accumulator_bytes_to_write(const tp_statistics_input *input);

int tp_accumulator_init(tp_arena *arena, const tp_statistics_input *input, tp_accumulator *accumulator,
                        tp_error *err);

/* Fails if a value is not finite. */
int tp_accumulator_add(tp_accumulator *accumulator, const tp_llama *llama, const tp_llama_input *rows,
                       tp_error *err);

/* First fills up each expert that saw too few tokens from its layer's mean, and counts it in `borrowed`. */
int tp_accumulator_write(tp_accumulator *accumulator, tp_statistics_writer *file, size_t *borrowed,
                         tp_error *err);

#endif
