/* W + scale * left right, as a lazy tensor. */
#ifndef TP_MODEL_LORA_LOW_RANK_H
#define TP_MODEL_LORA_LOW_RANK_H

#include "tensor/tensor.h"

/* For a weight [rows, columns]. A stack of experts has one more axis in front, and so have both factors. */
typedef struct tp_low_rank {
    const tp_tensor *left;  /* [rows, rank] */
    const tp_tensor *right; /* [rank, columns] */
    float scale;
    const tp_tensor *magnitude; /* DoRA: the L2 norm that each row is then given; may be NULL */
    bool normalizes_columns;    /* or each column */
} tp_low_rank;

static inline uint64_t tp_low_rank_rank(const tp_low_rank *update)
{
    return tp_tensor_row_length(update->left);
}

/* Every tile of a weight needs all of `right`. This keeps the few that are in use, for one adapter. */
typedef struct tp_low_rank_cache tp_low_rank_cache;

int tp_low_rank_cache_new(tp_arena *arena, const tp_context *context, tp_low_rank_cache **cache,
                          tp_error *err);

/* The result is F32. */
int tp_tensor_add_low_rank(tp_arena *arena, const tp_tensor *weight, const tp_low_rank *update,
                           tp_low_rank_cache *cache, const tp_tensor **tensor, tp_error *err);

#endif
