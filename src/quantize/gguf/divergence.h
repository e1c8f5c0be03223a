/* Predicting the KL divergence that a matrix's error causes, from measured sensitivities or else from
 * estimates. docs/target-size.md gives the reasoning. */
#ifndef TP_QUANTIZE_GGUF_DIVERGENCE_H
#define TP_QUANTIZE_GGUF_DIVERGENCE_H

#include "quantize/gguf/rate_distortion.h"

/* llama-imatrix leaves the output matrix out. This gives it an importance that follows from the last norm. */
int tp_estimate_output_importance(tp_arena *arena, tp_network *network, tp_error *err);

/* The divergence, in nats for each token, if weight `index` alone had type `option` of its trial. */
double tp_predict_divergence(const tp_network *network, const tp_trial *trials, size_t index,
                             unsigned option);

#endif
