/* Turning the tensors of one side of a rule into those of the other. */
#ifndef TP_RECIPE_REARRANGE_H
#define TP_RECIPE_REARRANGE_H

#include "recipe/solve.h"

/* Fails unless side `to` can be made from the other, whatever the shapes. */
int tp_rule_check_direction(tp_arena *arena, const tp_rule *rule, int to, tp_error *err);

/* Makes a tensor for each pattern of side `to`. Stacked placeholders are leading dimensions on both sides. */
int tp_rule_rearrange(tp_arena *arena, const tp_rule *rule, int to, const tp_tensor *const *sources,
                      const tp_lengths *lengths, const tp_tensor **targets, tp_error *err);

#endif
