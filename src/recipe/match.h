/* Deciding which rule takes which tensors. */
#ifndef TP_RECIPE_MATCH_H
#define TP_RECIPE_MATCH_H

#include "base/buffer.h"
#include "recipe/activate.h"
#include "recipe/problems.h"

typedef struct tp_member {
    const tp_tensor *tensor;
    size_t pattern;
    tp_bindings bindings;
} tp_member;

/* The tensors that one rule takes together: those that agree in every placeholder that is not stacked. */
typedef struct tp_group {
    tp_active_rule *rule;
    tp_bindings bindings;
    TP_VECTOR(tp_member) members;
} tp_group;

/* Start from `{.arena = ..., .run = ..., .problems.arena = ...}`. */
typedef struct tp_matching {
    tp_arena *arena;
    const tp_recipe_run *run;
    tp_active_rules rules;
    TP_VECTOR(tp_group) groups; /* in the order of their first tensors */
    tp_map group_index;
    tp_map covered;    /* the values of counted placeholders that each rule has met */
    tp_map conditions; /* whether a "when" that varies holds for such values */
    tp_buffer key;
    tp_problems problems;
} tp_matching;

/* Fills `rules` and `groups`, and notes as problems the tensors that are unknown, ambiguous or missing. */
int tp_match_tensors(tp_matching *matching, const tp_model *source, tp_error *err);

/* Gives the placeholders that have a bit in `mask` the values of combination `index`, the last fastest. */
int tp_bind_combination(tp_arena *arena, unsigned mask, const uint64_t *counts, uint64_t index,
                        tp_bindings *bindings, tp_error *err);

/* Fails with the name that the pattern gives under `bindings`. */
int tp_fail_missing(tp_arena *arena, const tp_rule *rule, const tp_pattern *pattern,
                    const tp_bindings *bindings, tp_error *err);

#endif
