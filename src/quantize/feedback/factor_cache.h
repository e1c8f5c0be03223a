/* The factors of one job. The first thread that needs one computes it, on all threads; matrices with the same
 * input share it; and it is dropped when others need its memory. */
#ifndef TP_QUANTIZE_FEEDBACK_FACTOR_CACHE_H
#define TP_QUANTIZE_FEEDBACK_FACTOR_CACHE_H

#include "quantize/feedback/factor.h"
#include "run/statistics_file.h"

typedef struct tp_factor_cache tp_factor_cache;

typedef struct tp_factor_key {
    const tp_covariance *covariance;
    uint64_t expert;
    tp_grouping grouping;
} tp_factor_key;

/* The factors take at most `memory` bytes together, unless one alone is larger. */
int tp_factor_cache_new(tp_arena *arena, uint64_t memory, const tp_context *context, tp_factor_cache **cache,
                        tp_error *err);

/* Any thread may call it, if it holds no other factor. May wait until others have released theirs. */
int tp_factor_acquire(tp_factor_cache *cache, tp_factor_key key, const tp_factor **factor, tp_worker *worker,
                      tp_error *err);
void tp_factor_release(tp_factor_cache *cache, const tp_factor *factor);

#endif
