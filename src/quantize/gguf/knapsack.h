/* Choosing one option for each item so that the total loss is least and the total size fits. */
#ifndef TP_QUANTIZE_GGUF_KNAPSACK_H
#define TP_QUANTIZE_GGUF_KNAPSACK_H

#include "base/memory.h"

enum {
    TP_MAX_OPTIONS = 16
};

/* Has at least one option, in order of size. Losses are finite. */
typedef struct tp_knapsack_item {
    unsigned count;
    uint64_t size[TP_MAX_OPTIONS];
    double loss[TP_MAX_OPTIONS];
} tp_knapsack_item;

/* Fills `chosen` with an option for each item: the first ones, if even they exceed `budget`. The result
 * depends on the arguments alone. */
int tp_knapsack_solve(tp_arena *arena, const tp_knapsack_item *items, size_t count, uint64_t budget,
                      unsigned *chosen, tp_error *err);

#endif
