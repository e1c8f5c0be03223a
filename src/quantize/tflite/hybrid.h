/* Int8 weights in a float model, for LiteRT. Its hybrid kernels round their input as they run. */
#ifndef TP_QUANTIZE_TFLITE_HYBRID_H
#define TP_QUANTIZE_TFLITE_HYBRID_H

#include "quantize/tflite/config.h"
#include "quantize/tflite/edit.h"

/* The fewest values that a layer's weights must have. Smaller ones save next to nothing and do the most harm,
 * so they stay float unless the model has no others. */
uint64_t tp_hybrid_threshold(const tp_circle *circle);

/* `config` is NULL for any graph but the main one. */
int tp_hybrid_quantize(tp_edit *edit, const tp_edge_config *config, uint64_t threshold, tp_error *err);

#endif
