/* Deciding which rule takes which tensors. */
#ifndef TP_RECIPE_MATCH_H
#define TP_RECIPE_MATCH_H

#include "recipe/problems.h"
#include "recipe/solve.h"

/* A rule that applies in this run, with its expressions evaluated. */
typedef struct tp_active_rule {
    const tp_rule *rule;
    const tp_side *from;
    bool is_fallback;
    bool required;
    bool warned;
    float add;
    float scale;
    unsigned numeric;                          /* a bit for each placeholder that counts */
    uint64_t counts[TP_RULE_MAX_PLACEHOLDERS]; /* TP_LENGTH_UNKNOWN where there is none */
    tp_lengths lengths;                        /* what numbers and variables say */
} tp_active_rule;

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

typedef struct tp_matching {
    tp_arena *arena;
    TP_VECTOR(tp_active_rule) rules;
    TP_VECTOR(tp_group) groups; /* in the order of their first tensors */
    tp_map group_index;
    tp_map covered; /* the values of counted placeholders that each rule has met */
    tp_problems problems;
} tp_matching;

/* Fills `rules`. An error here is the recipe's or a setting's, and not the model's. */
int tp_activate_rules(tp_matching *matching, const tp_recipe_run *run, tp_error *err);

/* Fills `groups`, and notes as problems the tensors that are unknown, ambiguous or missing. */
int tp_match_tensors(tp_matching *matching, const tp_model *source, tp_error *err);

/* Gives the placeholders that have a bit in `mask` the values of combination `index`, the last one fastest.
 */
int tp_bind_combination(tp_arena *arena, unsigned mask, const uint64_t *counts, uint64_t index,
                        tp_bindings *bindings, tp_error *err);

/* Fails with the name that the pattern gives under `bindings`. */
int tp_fail_missing(tp_arena *arena, const tp_rule *rule, const tp_pattern *pattern,
                    const tp_bindings *bindings, tp_error *err);

#endif
