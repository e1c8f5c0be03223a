/* A recursive-descent evaluator. Both sides of every operator are parsed, so that a typo shows in a branch
 * not taken too; `live` is false there, and nothing is computed. */
#include "recipe/expression.h"

#include <math.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"

typedef struct tp_variable {
    const char *name;
    const tp_json *definition; /* NULL once `value` is known */
    tp_operand value;
    bool evaluating;
} tp_variable;

typedef struct evaluator {
    tp_scope *scope;
    const char *at;
    bool live;
    unsigned depth;
    tp_error *err;
} evaluator;

static int evaluate_json(const evaluator *outer, const tp_json *definition, tp_operand *value);
static int parse_conditional(evaluator *e, tp_operand *value);

static tp_operand number_of(double number)
{
    return (tp_operand){.kind = TP_OPERAND_NUMBER, .number = number, .text = {"", 0}};
}

static tp_operand missing(tp_string key)
{
    return (tp_operand){.kind = TP_OPERAND_MISSING, .text = key};
}

static tp_operand operand_of(const tp_json *json, tp_string key)
{
    double number;
    if (tp_json_double(json, &number))
        return number_of(number);
    if (tp_json_is(json, TP_JSON_BOOL))
        return number_of(tp_json_bool(json, false));
    if (tp_json_text(json))
        return (tp_operand){.kind = TP_OPERAND_TEXT, .text = tp_json_string(json)};
    if (!json || json->kind == TP_JSON_NULL)
        return missing(key);
    return (tp_operand){.kind = TP_OPERAND_JSON, .text = key, .json = json};
}

bool tp_operand_is_true(tp_operand value)
{
    if (value.kind == TP_OPERAND_NUMBER)
        return value.number != 0;
    return value.kind == TP_OPERAND_TEXT ? value.text.size > 0 : tp_json_count(value.json) > 0;
}

static bool take(evaluator *e, const char *token)
{
    e->at += strspn(e->at, " \t\r\n");
    if (!tp_starts_with(e->at, token))
        return false;
    e->at += strlen(token);
    return true;
}

static int fail_syntax(const evaluator *e, const char *expected)
{
    return tp_fail_input(e->err, "expected %s %s%s%s", expected, *e->at ? "at '" : "at the end", e->at,
                         *e->at ? "'" : "");
}

static int require_number(const evaluator *e, tp_operand value)
{
    if (!e->live || value.kind <= TP_OPERAND_NUMBER)
        return 0;
    return tp_fail_input(e->err, "'%s' is not a number", value.text.data);
}

static int take_word(evaluator *e, const char **word)
{
    size_t length = strspn(e->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    if (length == 0)
        return fail_syntax(e, "a value");
    *word = tp_arena_copy(e->scope->arena, e->at, length);
    e->at += length;
    return *word ? 0 : tp_fail_memory(e->err);
}

/* Follows .KEY steps. What is missing is named by its whole path, which begins at `start`. */
static int parse_keys(evaluator *e, const char *start, const tp_json *preferred, tp_operand *value)
{
    while (*e->at == '.') {
        const char *key;
        e->at++;
        TP_TRY(take_word(e, &key));
        const char *path = tp_arena_copy(e->scope->arena, start, (size_t)(e->at - start));
        if (!path)
            return tp_fail_memory(e->err);
        const tp_json *found = tp_json_get(preferred, key);
        *value = operand_of(found ? found : tp_json_get(value->json, key), tp_string_of(path));
        preferred = NULL;
    }
    return 0;
}

static int read_variable(const evaluator *e, const char *name, tp_operand *value)
{
    size_t index;
    if (!tp_map_find(&e->scope->index, tp_string_of(name), &index)) {
        tp_suggestion suggestion = {.word = name};
        tp_suggest(&suggestion, "config");
        for (size_t i = 0; i < e->scope->variables.count; i++)
            tp_suggest(&suggestion, e->scope->variables.items[i]->name);
        return tp_fail_input(e->err, "unknown variable '%s'%s", name, tp_suggestion_text(&suggestion).text);
    }
    tp_variable *variable = e->scope->variables.items[index];
    if (variable->definition && e->live) {
        if (variable->evaluating)
            return tp_fail_input(e->err, "the variable '%s' depends on itself", name);
        variable->evaluating = true;
        int status = evaluate_json(e, variable->definition, &variable->value);
        variable->evaluating = false;
        TP_TRY(status);
        variable->definition = NULL;
    }
    *value = variable->value;
    return 0;
}

static int parse_call(evaluator *e, const char *name, tp_operand *value)
{
    static const struct {
        const char *name;
        double (*apply)(double);
    } functions[] = {{"sqrt", sqrt}, {"ln", log}, {"exp", exp}, {"floor", floor}};
    TP_TRY(parse_conditional(e, value));
    TP_TRY(take(e, ")") ? require_number(e, *value) : fail_syntax(e, "')'"));
    for (size_t i = 0; i < TP_COUNT_OF(functions); i++)
        if (strcmp(name, functions[i].name) == 0) {
            value->number = functions[i].apply(value->number);
            return 0;
        }
    return tp_fail_input(e->err, "unknown function '%s'", name);
}

static int parse_name(evaluator *e, tp_operand *value)
{
    const char *start = e->at, *name;
    TP_TRY(take_word(e, &name));
    if (strcmp(name, "config") == 0) {
        *value = operand_of(e->scope->config, tp_string_of("config.json"));
        return parse_keys(e, start, tp_json_get(e->scope->config, "text_config"), value);
    }
    if (strcmp(name, "true") == 0 || strcmp(name, "false") == 0)
        *value = number_of(*name == 't');
    else if (strcmp(name, "null") == 0)
        *value = missing(tp_string_of("null"));
    else if (take(e, "("))
        return parse_call(e, name, value);
    else
        TP_TRY(read_variable(e, name, value));
    return parse_keys(e, start, NULL, value);
}

static int parse_number(evaluator *e, tp_operand *value)
{
    size_t length = strspn(e->at, "0123456789.");
    if (e->at[length] == 'e' || e->at[length] == 'E') {
        length += 1U + (e->at[length + 1] == '-' || e->at[length + 1] == '+');
        length += strspn(e->at + length, "0123456789");
    }
    *value = number_of(0);
    if (!tp_parse_double((tp_string){e->at, length}, &value->number))
        return fail_syntax(e, "a number");
    e->at += length;
    return 0;
}

static int parse_text(evaluator *e, tp_operand *value)
{
    size_t length = strcspn(e->at, "'");
    const char *text = tp_arena_copy(e->scope->arena, e->at, length);
    e->at += length;
    *value = (tp_operand){.kind = TP_OPERAND_TEXT, .text = {text, length}};
    if (!text)
        return tp_fail_memory(e->err);
    return take(e, "'") ? 0 : fail_syntax(e, "a closing quote");
}

static int descend(evaluator *e, int (*parse)(evaluator *, tp_operand *), tp_operand *value)
{
    if (++e->depth > TP_MAX_NESTING)
        return tp_fail_input(e->err, "nested deeper than the limit of %d", TP_MAX_NESTING);
    int status = parse(e, value);
    e->depth--;
    return status;
}

static int parse_operand(evaluator *e, tp_operand *value)
{
    if (take(e, "!")) {
        TP_TRY(descend(e, parse_operand, value));
        *value = number_of(!tp_operand_is_true(*value));
        return 0;
    }
    if (take(e, "-")) {
        TP_TRY(descend(e, parse_operand, value));
        value->number = -value->number;
        return require_number(e, *value);
    }
    if (take(e, "(")) {
        TP_TRY(descend(e, parse_conditional, value));
        return take(e, ")") ? 0 : fail_syntax(e, "')'");
    }
    if (take(e, "'"))
        return parse_text(e, value);
    return tp_is_digit(*e->at) ? parse_number(e, value) : descend(e, parse_name, value);
}

typedef enum operation {
    OTHERWISE,
    OR,
    AND,
    EQUAL,
    UNEQUAL,
    AT_MOST,
    AT_LEAST,
    LESS,
    MORE,
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    REMAINDER,
    OPERATION_COUNT
} operation;

static const struct {
    const char *token;
    int precedence;
} operations[OPERATION_COUNT] = {{"??", 0}, {"||", 1}, {"&&", 2}, {"==", 3}, {"!=", 3}, {"<=", 3}, {">=", 3},
                                 {"<", 3},  {">", 3},  {"+", 4},  {"-", 4},  {"*", 5},  {"/", 5},  {"%", 5}};

static bool same_value(tp_operand a, tp_operand b)
{
    if (a.kind != b.kind)
        return false;
    return a.kind == TP_OPERAND_TEXT
               ? tp_string_equal(a.text, b.text)
               : a.kind == TP_OPERAND_MISSING || (a.number == b.number && a.json == b.json);
}

static double calculate(operation op, double a, double b)
{
    const double results[OPERATION_COUNT] = {
        [AT_MOST] = a <= b, [AT_LEAST] = a >= b,     [LESS] = a<b, [MORE] = a> b,
        [ADD] = a + b,      [SUBTRACT] = a - b,      [MULTIPLY] = a * b,
        [DIVIDE] = a / b,   [REMAINDER] = fmod(a, b)};
    return results[op];
}

static int combine(const evaluator *e, operation op, tp_operand *left, tp_operand right)
{
    if (op == OTHERWISE) {
        /* If both are missing, the first one's key is the one to tell the user about. */
        if (left->kind == TP_OPERAND_MISSING && right.kind != TP_OPERAND_MISSING)
            *left = right;
    } else if (op == OR || op == AND) {
        bool a = tp_operand_is_true(*left), b = tp_operand_is_true(right);
        *left = number_of(op == OR ? a || b : a && b);
    } else if (op == EQUAL || op == UNEQUAL) {
        *left = number_of(same_value(*left, right) == (op == EQUAL));
    } else {
        TP_TRY(require_number(e, *left));
        TP_TRY(require_number(e, right));
        if (left->kind != TP_OPERAND_MISSING)
            *left = right.kind == TP_OPERAND_MISSING ? right
                                                     : number_of(calculate(op, left->number, right.number));
    }
    return 0;
}

static bool needs_right_side(operation op, tp_operand left)
{
    if (op == OR || op == AND)
        return tp_operand_is_true(left) == (op == AND);
    return op != OTHERWISE || left.kind == TP_OPERAND_MISSING;
}

static int parse_binary(evaluator *e, int precedence, tp_operand *value)
{
    TP_TRY(parse_operand(e, value));
    for (;;) {
        operation op = OTHERWISE;
        while (op < OPERATION_COUNT &&
               !(operations[op].precedence >= precedence && take(e, operations[op].token)))
            op++;
        if (op == OPERATION_COUNT)
            return 0;
        bool live = e->live;
        tp_operand right;
        e->live = live && needs_right_side(op, *value);
        TP_TRY(parse_binary(e, operations[op].precedence + 1, &right));
        e->live = live;
        TP_TRY(combine(e, op, value, right));
    }
}

static int parse_conditional(evaluator *e, tp_operand *value)
{
    TP_TRY(parse_binary(e, 0, value));
    if (!take(e, "?"))
        return 0;
    bool live = e->live, holds = tp_operand_is_true(*value);
    tp_operand other;
    e->live = live && holds;
    TP_TRY(descend(e, parse_conditional, holds ? value : &other));
    if (!take(e, ":"))
        return fail_syntax(e, "':'");
    e->live = live && !holds;
    TP_TRY(descend(e, parse_conditional, holds ? &other : value));
    e->live = live;
    return 0;
}

static int evaluate_text(evaluator e, const char *expression, tp_operand *value)
{
    e.at = expression;
    TP_TRY(descend(&e, parse_conditional, value));
    return take(&e, "") && *e.at ? fail_syntax(&e, "an operator") : 0;
}

static int evaluate_json(const evaluator *outer, const tp_json *definition, tp_operand *value)
{
    if (!tp_json_text(definition)) {
        *value = operand_of(definition, tp_string_of("null"));
        return 0;
    }
    int status = evaluate_text(*outer, definition->text, value);
    if (status < 0 && !tp_starts_with(outer->err->message, "line "))
        tp_error_prefix(outer->err, "line %u: in \"%s\"", (unsigned)definition->line, definition->text);
    return status;
}

int tp_scope_evaluate(tp_scope *scope, const char *expression, tp_operand *value, tp_error *err)
{
    return evaluate_text((evaluator){.scope = scope, .live = true, .err = err}, expression, value);
}

int tp_scope_evaluate_json(tp_scope *scope, const tp_json *definition, tp_operand *value, tp_error *err)
{
    return evaluate_json(&(evaluator){.scope = scope, .live = true, .err = err}, definition, value);
}

int tp_scope_check(tp_scope *scope, tp_error *err)
{
    tp_operand ignored;
    for (size_t i = 0; i < scope->variables.count; i++)
        TP_TRY(evaluate_json(&(evaluator){.scope = scope, .err = err}, scope->variables.items[i]->definition,
                             &ignored));
    return 0;
}

static int add_variable(tp_scope *scope, tp_variable variable, tp_error *err)
{
    variable.name = tp_arena_strdup(scope->arena, variable.name);
    tp_variable *copy = tp_arena_copy(scope->arena, &variable, sizeof variable);
    if (!variable.name || !copy)
        return tp_fail_memory(err);
    size_t index;
    if (tp_map_find(&scope->index, tp_string_of(copy->name), &index)) {
        scope->variables.items[index] = copy;
        return 0;
    }
    TP_TRY(TP_PUSH(scope->arena, &scope->variables, err, copy));
    return tp_map_put(scope->arena, &scope->index, tp_string_of(copy->name), scope->variables.count - 1, err);
}

int tp_scope_define(tp_scope *scope, const char *name, const tp_json *definition, tp_error *err)
{
    return add_variable(scope, (tp_variable){name, definition, missing(tp_string_of("null")), false}, err);
}

int tp_scope_set(tp_scope *scope, const char *name, tp_operand value, tp_error *err)
{
    return add_variable(scope, (tp_variable){name, NULL, value, false}, err);
}

bool tp_scope_has(const tp_scope *scope, const char *name)
{
    return tp_map_find(&scope->index, tp_string_of(name), NULL);
}
