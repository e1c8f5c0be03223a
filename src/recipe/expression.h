/* The expressions of recipes, such as "config.head_dim ?? width / heads".
 *
 * Operands: numbers, 'text', true, false, null, variables, and config.KEY[.KEY]... from config.json.
 * Operators, loosest first:  ?:   ??   ||   &&   == != < <= > >=   + -   * / %   ! - (unary)
 * Functions: sqrt, ln, exp, floor.
 *
 * A key that the config lacks, or that is null there, is missing. Arithmetic on something missing is missing
 * too; `a ?? b` is b when a is missing; conditions take missing as false; `x == null` asks for it. */
#ifndef TP_RECIPE_EXPRESSION_H
#define TP_RECIPE_EXPRESSION_H

#include "base/map.h"
#include "codec/json.h"

typedef enum tp_operand_kind {
    TP_OPERAND_MISSING,
    TP_OPERAND_NUMBER, /* true and false are 1 and 0 */
    TP_OPERAND_TEXT,
    TP_OPERAND_JSON, /* an array or an object of the config; a variable that holds one takes .KEY as well */
} tp_operand_kind;

typedef struct tp_operand {
    tp_operand_kind kind;
    double number;
    tp_string text; /* NUL-terminated; for something missing, the config key that was looked for */
    const tp_json *json;
} tp_operand;

/* Start from `{.arena = ..., .config = ...}`. Variables are evaluated when first used, in any order. */
typedef struct tp_scope {
    tp_arena *arena;
    const tp_json *config; /* may be NULL; its "text_config" is looked at first */
    TP_VECTOR(struct tp_variable *) variables;
    tp_map index;
} tp_scope;

/* Defines or replaces a variable: a JSON string is an expression, anything else stands for itself. */
int tp_scope_define(tp_scope *scope, const char *name, const tp_json *definition, tp_error *err);
int tp_scope_set(tp_scope *scope, const char *name, tp_operand value, tp_error *err);
bool tp_scope_has(const tp_scope *scope, const char *name);

/* Finds typos in every definition, used or not. */
int tp_scope_check(tp_scope *scope, tp_error *err);

int tp_scope_evaluate(tp_scope *scope, const char *expression, tp_operand *value, tp_error *err);

/* A value of a recipe's JSON, read as in tp_scope_define(). NULL is missing. An error gives the line. */
int tp_scope_evaluate_json(tp_scope *scope, const tp_json *definition, tp_operand *value, tp_error *err);

bool tp_operand_is_true(tp_operand value);

#endif
