/* How much the model's KL divergence grows with an error in each matrix's product.
 *
 * A probe adds noise to some of the products and compares the logits with those of an undisturbed run. Small
 * errors add up, so a probe gives the sum of its weights' effects. One probe for each weight would cost more
 * than the calibration, so there is one for each role in each band of layers, and one for each layer. The
 * effects are then the most even ones that give all of those sums. */
#ifndef TP_RUN_LLAMA_SENSITIVITY_H
#define TP_RUN_LLAMA_SENSITIVITY_H

#include "run/llama/chunks.h"
#include "run/llama/survey.h"

typedef struct tp_probed_weight {
    const char *name;
    size_t layer, role;
    size_t probes[2]; /* that of its role, and that of its layer */
    double energy;    /* of its noise, in one row of its product */
    double effect;    /* of that noise on the KL divergence */
} tp_probed_weight;

typedef struct tp_probing {
    TP_VECTOR(tp_probed_weight) weights;
    const char *output; /* the weight that gives the logits, or NULL */
    size_t probe_count; /* 0 if there are too few tokens to pay for any */
    tp_llama_room room; /* each probe fills it */
} tp_probing;

/* Plans probes that read at most about `tokens` in all. */
int tp_probing_plan(tp_arena *arena, const tp_survey *survey, uint32_t chunk_length, uint64_t tokens,
                    tp_probing *probing, tp_error *err);

/* Replaces the engine's room. */
int tp_probing_run(tp_probing *probing, tp_llama *llama, const tp_chunks *chunks, tp_statistics_writer *file,
                   tp_error *err);

#endif
