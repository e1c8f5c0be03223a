/* From the outputs of llama.cpp to figures. A language model is scored as llama-perplexity does it, on the
 * second half of each chunk. An embedding model has one score for each chunk. */
#ifndef TP_EVALUATE_SCORES_H
#define TP_EVALUATE_SCORES_H

#include "run/llama/chunks.h"
#include "tensorpress/evaluate.h"

/* One token or passage. */
typedef struct tp_score {
    double distance; /* the KL divergence or the cosine */
    double surprise; /* minus the logarithm of the next token's probability */
    size_t best;     /* the likeliest token */
} tp_score;

/* What one chunk gives. */
typedef struct tp_score_shape {
    size_t rows, width;
} tp_score_shape;

tp_score_shape tp_score_shape_of(const tp_llama *llama, const tp_chunks *chunks);

/* Runs one chunk into `outputs` and fills its `scores`. `reference` is what the original left in its
 * `outputs`, or NULL for the original itself. The engine has room for a chunk. */
int tp_score_chunk(tp_llama *llama, const tp_chunks *chunks, size_t index, const float *reference,
                   float *outputs, tp_score *scores, tp_error *err);

/* Leaves `scores` in another order. `original` is NULL for the original itself. */
void tp_scores_summarize(tp_evaluation_kind kind, tp_score *scores, const tp_score *original, size_t count,
                         tp_evaluated_model *figures);

#endif
