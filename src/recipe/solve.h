/* Finding the length of each axis of a rule from the shapes of its sources. */
#ifndef TP_RECIPE_SOLVE_H
#define TP_RECIPE_SOLVE_H

#include "recipe/rule.h"

#define TP_LENGTH_UNKNOWN UINT64_MAX

/* The dimensions that "..." stands for are axes from TP_RULE_MAX_AXES on. */
typedef struct tp_lengths {
    uint64_t of[TP_RULE_MAX_AXES + TP_MAX_RANK];
    unsigned ellipsis_rank;
    bool assumed_equal; /* terms of a sum were taken to be equal, for want of anything better */
} tp_lengths;

/* A pattern's axes with "..." spelt out. */
typedef struct tp_layout {
    tp_axis_item items[TP_PATTERN_MAX_ITEMS + TP_RULE_MAX_PLACEHOLDERS + TP_MAX_RANK];
    size_t count;
    unsigned dim_count;
} tp_layout;

void tp_layout_expand(const tp_axes *axes, unsigned ellipsis_rank, tp_layout *layout);

/* Completes `lengths`, which starts with what numbers and variables say. `tensors` go with `side`. */
int tp_solve_lengths(const tp_rule *rule, const tp_side *side, const tp_tensor *const *tensors,
                     tp_lengths *lengths, tp_error *err);

/* The shape of a layout whose lengths are all known. */
int tp_layout_shape(const tp_layout *layout, const tp_lengths *lengths, tp_shape *shape, tp_error *err);

#endif
