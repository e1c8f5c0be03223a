/* The expressions of recipes, such as "config.head_dim ?? width / heads".
 *
 * Operands: numbers, 'text', true, false, null, variables, and config; then any .KEY and [INDEX] steps.
 * Operators, loosest first:  ?:   ??   ||   &&   == != < <= > >=   + -   * / %   ! - (unary)
 * Functions: see function.c.
 *
 * A key that the config lacks, or that is null there, is missing. Arithmetic on something missing is missing
 * too; `a ?? b` is b when a is missing; conditions take missing as false; `x == null` asks for it. */
#ifndef TP_RECIPE_EXPRESSION_H
#define TP_RECIPE_EXPRESSION_H

#include "base/map.h"
#include "codec/json.h"

enum {
    TP_MOST_COUNTER_VALUES = 65536 /* for which an expression is evaluated one by one */
};

typedef enum tp_operand_kind {
    TP_OPERAND_MISSING,
    TP_OPERAND_NUMBER, /* true and false are 1 and 0 */
    TP_OPERAND_TEXT,
    TP_OPERAND_JSON, /* an array or an object of the config */
} tp_operand_kind;

typedef struct tp_operand {
    tp_operand_kind kind;
    double number;
    tp_string text; /* NUL-terminated; for something missing, the config key that was looked for */
    const tp_json *json;
} tp_operand;

static inline tp_operand tp_operand_number(double number)
{
    return (tp_operand){.kind = TP_OPERAND_NUMBER, .number = number, .text = {"", 0}};
}

static inline tp_operand tp_operand_missing(tp_string key)
{
    return (tp_operand){.kind = TP_OPERAND_MISSING, .text = key};
}

bool tp_operand_is_true(tp_operand value);

/* Start from `{.arena = ..., .config = ...}`. Variables are evaluated when first used, in any order.
 *
 * A counter, such as the layer's number `i`, is a variable that takes one value after another. Whatever
 * depends on it is evaluated anew for each. */
typedef struct tp_scope {
    tp_arena *arena;
    const tp_json *config; /* may be NULL; its "text_config" is looked at first */
    const char *unbound;   /* set to the name of a counter that was read while it had no value */

    TP_VECTOR(struct tp_variable *) variables;
    tp_map index;
    tp_names words; /* of expressions, each copied once */
    tp_map word_index;
    unsigned counter_count;
    uint64_t counters_read; /* a bit for each, since the evaluation of a variable began */
    uint64_t generation;    /* changes with the value of any counter */
    uint64_t loop_steps;
} tp_scope;

/* Defines or replaces a variable: a JSON string is an expression, anything else stands for itself. */
int tp_scope_define(tp_scope *scope, const char *name, const tp_json *definition, tp_error *err);
int tp_scope_set(tp_scope *scope, const char *name, tp_operand value, tp_error *err);
/* False for a counter. */
bool tp_scope_has(const tp_scope *scope, const char *name);

/* `count` is an expression for the number of its values, and may be NULL. */
int tp_scope_define_counter(tp_scope *scope, const char *name, const tp_json *count, tp_error *err);
/* Gives a counter a value, or takes it away with a missing one. Does nothing for any other name. */
void tp_scope_bind(tp_scope *scope, const char *name, tp_operand value);
/* Fails unless `name` is a counter with a count of at most TP_MOST_COUNTER_VALUES. */
int tp_scope_count(tp_scope *scope, const char *name, uint64_t *count, tp_error *err);

/* Finds typos in every definition, used or not. */
int tp_scope_check(tp_scope *scope, tp_error *err);

int tp_scope_evaluate(tp_scope *scope, const char *expression, tp_operand *value, tp_error *err);

/* A value of a recipe's JSON, read as in tp_scope_define(). NULL is missing. An error gives the line. A
 * counter without a value is missing, and sets `unbound`. */
int tp_scope_evaluate_json(tp_scope *scope, const tp_json *definition, tp_operand *value, tp_error *err);

/* The same where a counter without a value is a mistake in the recipe. */
int tp_scope_evaluate_bound(tp_scope *scope, const tp_json *definition, tp_operand *value, tp_error *err);

#endif
