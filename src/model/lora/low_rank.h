/* W + scale * left right, as a lazy tensor. */
#ifndef TP_MODEL_LORA_LOW_RANK_H
#define TP_MODEL_LORA_LOW_RANK_H

#include "model/lora/updates.h"

/* Every tile of a weight needs all of `right`. This keeps the few that are in use, for one adapter. */
typedef struct tp_low_rank_cache tp_low_rank_cache;

int tp_low_rank_cache_new(tp_arena *arena, const tp_context *context, tp_low_rank_cache **cache,
                          tp_error *err);

/* The result is F32. With `keeps_type` it is rounded to the weight's float type, and must be finite. */
int tp_tensor_add_low_rank(tp_arena *arena, const tp_tensor *weight, const tp_lora_update *update,
                           bool keeps_type, tp_low_rank_cache *cache, const tp_tensor **tensor,
                           tp_error *err);

#endif
