/* FP8 checkpoints, whose weights mean nothing without the scales stored beside them. */
#ifndef TP_MODEL_FP8_H
#define TP_MODEL_FP8_H

#include "tensor/model.h"

bool tp_model_has_fp8(const tp_model *model);

/* A lazy model in which each 8-bit float X.weight is multiplied by its X.weight_scale, or the like,
 * giving F32. A scale covers the tensor, a row or a block, whose size is in config.json or else follows from
 * the shapes. The scales, those for activations too, are left out. Gives `source` itself if it has none. */
int tp_model_apply_fp8_scales(tp_arena *arena, tp_model *source, tp_model **scaled, tp_error *err);

/* Whether the tensor only matters to an engine that quantizes activations and caches. */
bool tp_is_runtime_scale(const char *name);

#endif
