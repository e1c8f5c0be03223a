/* Which weights the model multiplies by which inputs, as a first run on two tokens shows. */
#ifndef TP_RUN_LLAMA_SURVEY_H
#define TP_RUN_LLAMA_SURVEY_H

#include "run/llama/engine.h"
#include "run/statistics_file.h"

/* How one input is used. */
typedef struct tp_input_use {
    uint32_t events;  /* products with its first weight, in one run */
    double per_token; /* rows that it gets for each token, over all of its experts */
    double work;      /* multiply-adds of all its weights, for each token */
    bool is_output;   /* of the matrix that gives the logits */
} tp_input_use;

typedef struct tp_survey {
    size_t count;                /* of distinct inputs, in the order in which they are computed */
    tp_statistics_input *inputs; /* none has a covariance yet */
    tp_input_use *uses;
    size_t weight_count;
    /* After those inputs come the layers' matrices that never run, such as those that predict further tokens.
     * They get entries of no tokens, since the smallest types are refused to a matrix without an entry. */
    size_t idle_count;
} tp_survey;

/* The engine has room for a sequence. */
int tp_survey_take(tp_llama *llama, tp_arena *arena, tp_survey *survey, tp_error *err);

tp_llama_tap tp_tap_of(const char *weight);

#endif
