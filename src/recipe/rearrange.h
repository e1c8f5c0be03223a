/* Turning the tensors of one side of a rule into those of the other. */
#ifndef TP_RECIPE_REARRANGE_H
#define TP_RECIPE_REARRANGE_H

#include "recipe/solve.h"

/* What the expressions of a rule come to. */
typedef struct tp_rule_values {
    float add;
    float scale;
    const float *scales; /* one for each piece of side b, or NULL */
    float fill;
    tp_lengths lengths; /* what numbers and variables say */
} tp_rule_values;

/* Fails unless side `to` can be made from the other, whatever the shapes. */
int tp_rule_check_direction(tp_arena *arena, const tp_rule *rule, int to, tp_error *err);

/* Makes a tensor for each pattern of side `to`. Stacked placeholders are leading dimensions on both sides. */
int tp_rule_rearrange(tp_arena *arena, const tp_rule *rule, int to, const tp_tensor *const *sources,
                      const tp_rule_values *values, const tp_tensor **targets, tp_error *err);

#endif
