/* GGUF weights with a factor beside them. X.weight is to be multiplied by X.scale, which is one number or
 * one for each expert. NVFP4 comes so, and keeps the factor when it is requantized to any other type. */
#ifndef TP_MODEL_GGUF_SCALES_H
#define TP_MODEL_GGUF_SCALES_H

#include "tensor/model.h"

/* A lazy model in which such weights are F32 and whole, and their scales are gone, with those of their
 * inputs. Gives `source` itself if it has none, or is no GGUF with an architecture: among bare tensors, the
 * name may mean anything. */
int tp_model_apply_gguf_scales(tp_arena *arena, tp_model *source, tp_model **scaled, tp_error *err);

#endif
