/* What the files that evaluate expressions share. */
#ifndef TP_RECIPE_EVALUATOR_H
#define TP_RECIPE_EVALUATOR_H

#include "recipe/expression.h"

typedef struct tp_variable {
    const char *name;
    const tp_json *definition; /* NULL if `value` was given; of a counter, its count */
    tp_operand value;
    bool is_counter;
    bool evaluating;
    bool known;
    uint64_t counters;   /* those that the value depends on; of a counter, its own bit */
    uint64_t generation; /* of the scope, when the value was found */
    const char *unbound; /* as in the scope, for this value */
} tp_variable;

/* Both sides of every operator are parsed, so that a typo shows in a branch not taken too; `live` is false
 * there, and nothing is computed. */
typedef struct tp_evaluator {
    tp_scope *scope;
    const char *at;
    bool live;
    unsigned depth;
    tp_error *err;
} tp_evaluator;

/* evaluator.c */
bool tp_evaluator_take(tp_evaluator *e, const char *token);
int tp_evaluator_expect(tp_evaluator *e, const char *token);
int tp_evaluator_take_word(tp_evaluator *e, const char **word);
int tp_evaluator_parse(tp_evaluator *e, tp_operand *value);
int tp_evaluator_parse_json(const tp_evaluator *outer, const tp_json *definition, tp_operand *value);
int tp_evaluator_require_number(const tp_evaluator *e, tp_operand value);
tp_operand tp_operand_of(const tp_json *json, tp_string key);
bool tp_operand_equal(tp_operand a, tp_operand b);

/* function.c: parses the arguments, which follow an opening parenthesis. */
int tp_evaluator_call(tp_evaluator *e, const char *name, tp_operand *value);

/* scope.c */
int tp_evaluator_read(const tp_evaluator *e, const char *name, tp_operand *value);
/* `count` is left alone unless the evaluator is live. */
int tp_evaluator_find_counter(const tp_evaluator *e, const char *name, tp_variable **counter, double *count);
/* A copy that ends in a NUL. Its `data` is NULL when memory runs out. */
tp_string tp_scope_intern(tp_scope *scope, tp_string text);

#endif
