/* Evaluating a recipe's expressions for one run. */
#ifndef TP_RECIPE_ACTIVATE_H
#define TP_RECIPE_ACTIVATE_H

#include "recipe/rearrange.h"

/* A rule that applies in this run, at least for some values of its placeholders. */
typedef struct tp_active_rule {
    const tp_rule *rule;
    const tp_side *from;
    const tp_side *onto;
    bool is_fallback;
    bool required;
    bool guessed;                              /* that the parts of a fused tensor are equal */
    bool condition_varies;                     /* with a placeholder */
    bool values_vary;                          /* likewise, and then `values` is not set */
    unsigned numeric;                          /* a bit for each placeholder that counts */
    uint64_t counts[TP_RULE_MAX_PLACEHOLDERS]; /* TP_LENGTH_UNKNOWN where there is none */
    tp_rule_values values;
} tp_active_rule;

typedef TP_VECTOR(tp_active_rule) tp_active_rules;

/* An error here is the recipe's or a setting's, and not the model's. */
int tp_activate_rules(tp_arena *arena, const tp_recipe_run *run, tp_active_rules *rules, tp_error *err);

/* Whether the rule's "when" holds for these values of its placeholders. */
int tp_active_rule_holds(tp_scope *scope, const tp_active_rule *active, tp_bindings bindings, bool *holds,
                         tp_error *err);

/* The rule's values for these placeholders. Completes `bindings` with the rule's "numbers". */
int tp_active_rule_values(tp_scope *scope, const tp_active_rule *active, tp_bindings *bindings,
                          tp_rule_values *values, tp_error *err);

#endif
