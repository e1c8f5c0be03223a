/* Numbered tensors, such as experts.0.w and experts.1.w, as one tensor with a leading axis, and back. */
#ifndef TP_RECIPE_STACK_H
#define TP_RECIPE_STACK_H

#include "recipe/match.h"

typedef TP_VECTOR(const tp_tensor *) tp_tensor_list;

/* The one tensor that a source pattern of the group stands for. */
int tp_group_stack(tp_arena *arena, const tp_group *group, size_t pattern, const tp_tensor **tensor,
                   tp_error *err);

/* Appends the named tensors that `whole` makes under a target pattern. */
int tp_group_unstack(tp_arena *arena, const tp_group *group, const tp_pattern *pattern,
                     const tp_tensor *whole, tp_tensor_list *targets, tp_error *err);

#endif
