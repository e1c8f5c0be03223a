/* A recursive-descent evaluator. */
#include "recipe/evaluator.h"

#include <math.h>

#include "base/limits.h"
#include "base/text.h"

tp_operand tp_operand_of(const tp_json *json, tp_string key)
{
    double number;
    if (tp_json_double(json, &number))
        return tp_operand_number(number);
    if (tp_json_is(json, TP_JSON_BOOL))
        return tp_operand_number(tp_json_bool(json, false));
    if (tp_json_text(json))
        return (tp_operand){.kind = TP_OPERAND_TEXT, .text = tp_json_string(json)};
    if (!json || json->kind == TP_JSON_NULL)
        return tp_operand_missing(key);
    return (tp_operand){.kind = TP_OPERAND_JSON, .text = key, .json = json};
}

bool tp_operand_is_true(tp_operand value)
{
    if (value.kind == TP_OPERAND_NUMBER)
        return value.number != 0;
    return value.kind == TP_OPERAND_TEXT ? value.text.size > 0 : tp_json_count(value.json) > 0;
}

bool tp_evaluator_take(tp_evaluator *e, const char *token)
{
    e->at += strspn(e->at, " \t\r\n");
    if (!tp_starts_with(e->at, token))
        return false;
    e->at += strlen(token);
    return true;
}

static int fail_syntax(const tp_evaluator *e, const char *expected)
{
    return tp_fail_input(e->err, "expected %s %s%s%s", expected, *e->at ? "at '" : "at the end", e->at,
                         *e->at ? "'" : "");
}

int tp_evaluator_require_number(const tp_evaluator *e, tp_operand value)
{
    if (!e->live || value.kind <= TP_OPERAND_NUMBER)
        return 0;
    return tp_fail_input(e->err, "'%s' is not a number", value.text.data);
}

int tp_evaluator_expect(tp_evaluator *e, const char *token)
{
    tp_label quoted = {{'\'', *token, '\''}};
    return tp_evaluator_take(e, token) ? 0 : fail_syntax(e, quoted.text);
}

/* The text from `start` to where the evaluator stands. */
static int copy_text(const tp_evaluator *e, const char *start, tp_string *text)
{
    *text = tp_scope_intern(e->scope, (tp_string){start, (size_t)(e->at - start)});
    return text->data ? 0 : tp_fail_memory(e->err);
}

int tp_evaluator_take_word(tp_evaluator *e, const char **word)
{
    const char *start = e->at;
    tp_string text;
    e->at += strspn(e->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    TP_TRY(e->at == start ? fail_syntax(e, "a value") : copy_text(e, start, &text));
    *word = text.data;
    return 0;
}

/* Of an object, the member whose key is that number: transformers writes "5" or "05". */
static const tp_json *item_at(const tp_json *json, double index)
{
    if (tp_json_is(json, TP_JSON_ARRAY))
        return index < (double)tp_json_count(json) ? tp_json_at(json, (size_t)index) : NULL;
    for (size_t i = 0; i < tp_json_count(json); i++) {
        uint64_t key;
        if (tp_parse_u64(tp_json_key(json, i), &key) && (double)key == index)
            return tp_json_at(json, i);
    }
    return NULL;
}

static int parse_index(tp_evaluator *e, const char *start, tp_operand *value)
{
    tp_operand whole = *value, index;
    tp_string path;
    TP_TRY(tp_evaluator_parse(e, &index));
    TP_TRY(tp_evaluator_expect(e, "]"));
    TP_TRY(copy_text(e, start, &path));
    if (index.kind == TP_OPERAND_TEXT && tp_json_is(whole.json, TP_JSON_OBJECT)) {
        *value = tp_operand_of(tp_json_get(whole.json, index.text.data), path);
        return 0;
    }
    TP_TRY(tp_evaluator_require_number(e, index));
    *value = tp_operand_missing(path);
    if (index.kind != TP_OPERAND_NUMBER || !(index.number >= 0) || index.number != floor(index.number))
        return 0;
    if (whole.kind != TP_OPERAND_TEXT || index.number >= (double)whole.text.size) {
        *value = tp_operand_of(item_at(whole.json, index.number), path);
        return 0;
    }
    tp_string letter = tp_scope_intern(e->scope, (tp_string){whole.text.data + (size_t)index.number, 1});
    *value = (tp_operand){.kind = TP_OPERAND_TEXT, .text = letter};
    return letter.data ? 0 : tp_fail_memory(e->err);
}

static int parse_key(tp_evaluator *e, const char *start, const tp_json *preferred, tp_operand *value)
{
    const char *key;
    tp_string path;
    TP_TRY(tp_evaluator_take_word(e, &key));
    TP_TRY(copy_text(e, start, &path));
    const tp_json *found = tp_json_get(preferred, key);
    *value = tp_operand_of(found ? found : tp_json_get(value->json, key), path);
    return 0;
}

/* Follows .KEY and [INDEX] steps. What is missing is named by its whole path, which begins at `start`. */
static int parse_steps(tp_evaluator *e, const char *start, const tp_json *preferred, tp_operand *value)
{
    for (; *e->at == '.' || *e->at == '['; preferred = NULL)
        TP_TRY(*e->at++ == '.' ? parse_key(e, start, preferred, value) : parse_index(e, start, value));
    return 0;
}

static int parse_name(tp_evaluator *e, tp_operand *value)
{
    const char *start = e->at, *name;
    TP_TRY(tp_evaluator_take_word(e, &name));
    if (strcmp(name, "config") == 0) {
        *value = tp_operand_of(e->scope->config, tp_string_of("config.json"));
        return parse_steps(e, start, tp_json_get(e->scope->config, "text_config"), value);
    }
    if (strcmp(name, "true") == 0 || strcmp(name, "false") == 0)
        *value = tp_operand_number(*name == 't');
    else if (strcmp(name, "null") == 0)
        *value = tp_operand_missing(tp_string_of("null"));
    else if (tp_evaluator_take(e, "("))
        return tp_evaluator_call(e, name, value);
    else
        TP_TRY(tp_evaluator_read(e, name, value));
    return parse_steps(e, start, NULL, value);
}

static int parse_number(tp_evaluator *e, tp_operand *value)
{
    size_t length = strspn(e->at, "0123456789.");
    if (e->at[length] == 'e' || e->at[length] == 'E') {
        length += 1U + (e->at[length + 1] == '-' || e->at[length + 1] == '+');
        length += strspn(e->at + length, "0123456789");
    }
    *value = tp_operand_number(0);
    if (!tp_parse_double((tp_string){e->at, length}, &value->number))
        return fail_syntax(e, "a number");
    e->at += length;
    return 0;
}

static int parse_text(tp_evaluator *e, tp_operand *value)
{
    const char *start = e->at;
    e->at += strcspn(e->at, "'");
    *value = (tp_operand){.kind = TP_OPERAND_TEXT};
    TP_TRY(copy_text(e, start, &value->text));
    return tp_evaluator_take(e, "'") ? 0 : fail_syntax(e, "a closing quote");
}

static int descend(tp_evaluator *e, int (*parse)(tp_evaluator *, tp_operand *), tp_operand *value)
{
    if (++e->depth > TP_MAX_NESTING)
        return tp_fail_input(e->err, "nested deeper than the limit of %d", TP_MAX_NESTING);
    int status = parse(e, value);
    e->depth--;
    return status;
}

static int parse_operand(tp_evaluator *e, tp_operand *value)
{
    if (tp_evaluator_take(e, "!")) {
        TP_TRY(descend(e, parse_operand, value));
        *value = tp_operand_number(!tp_operand_is_true(*value));
        return 0;
    }
    if (tp_evaluator_take(e, "-")) {
        TP_TRY(descend(e, parse_operand, value));
        value->number = -value->number;
        return tp_evaluator_require_number(e, *value);
    }
    if (tp_evaluator_take(e, "(")) {
        TP_TRY(descend(e, tp_evaluator_parse, value));
        return tp_evaluator_expect(e, ")");
    }
    if (tp_evaluator_take(e, "'"))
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

bool tp_operand_equal(tp_operand a, tp_operand b)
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
        [AT_MOST] = a <= b, [AT_LEAST] = a >= b, [LESS] = (a < b), [MORE] = (a > b),        [ADD] = a + b,
        [SUBTRACT] = a - b, [MULTIPLY] = a * b,  [DIVIDE] = a / b, [REMAINDER] = fmod(a, b)};
    return results[op];
}

static int combine(const tp_evaluator *e, operation op, tp_operand *left, tp_operand right)
{
    if (op == OTHERWISE) {
        /* If both are missing, the first one's key is the one to tell the user about. */
        if (left->kind == TP_OPERAND_MISSING && right.kind != TP_OPERAND_MISSING)
            *left = right;
    } else if (op == OR || op == AND) {
        bool a = tp_operand_is_true(*left), b = tp_operand_is_true(right);
        *left = tp_operand_number(op == OR ? a || b : a && b);
    } else if (op == EQUAL || op == UNEQUAL) {
        *left = tp_operand_number(tp_operand_equal(*left, right) == (op == EQUAL));
    } else {
        TP_TRY(tp_evaluator_require_number(e, *left));
        TP_TRY(tp_evaluator_require_number(e, right));
        if (left->kind != TP_OPERAND_MISSING)
            *left = right.kind == TP_OPERAND_MISSING
                        ? right
                        : tp_operand_number(calculate(op, left->number, right.number));
    }
    return 0;
}

static bool needs_right_side(operation op, tp_operand left)
{
    if (op == OR || op == AND)
        return tp_operand_is_true(left) == (op == AND);
    return op != OTHERWISE || left.kind == TP_OPERAND_MISSING;
}

static int parse_binary(tp_evaluator *e, int precedence, tp_operand *value)
{
    TP_TRY(parse_operand(e, value));
    for (;;) {
        operation op = OTHERWISE;
        while (op < OPERATION_COUNT &&
               !(operations[op].precedence >= precedence && tp_evaluator_take(e, operations[op].token)))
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

int tp_evaluator_parse(tp_evaluator *e, tp_operand *value)
{
    TP_TRY(parse_binary(e, 0, value));
    if (!tp_evaluator_take(e, "?"))
        return 0;
    bool live = e->live, holds = tp_operand_is_true(*value);
    tp_operand other;
    e->live = live && holds;
    TP_TRY(descend(e, tp_evaluator_parse, holds ? value : &other));
    TP_TRY(tp_evaluator_expect(e, ":"));
    e->live = live && !holds;
    TP_TRY(descend(e, tp_evaluator_parse, holds ? &other : value));
    e->live = live;
    return 0;
}

static int evaluate_text(tp_evaluator e, const char *expression, tp_operand *value)
{
    e.at = expression;
    TP_TRY(descend(&e, tp_evaluator_parse, value));
    return tp_evaluator_take(&e, "") && *e.at ? fail_syntax(&e, "an operator") : 0;
}

int tp_evaluator_parse_json(const tp_evaluator *outer, const tp_json *definition, tp_operand *value)
{
    if (!tp_json_text(definition)) {
        *value = tp_operand_of(definition, tp_string_of("null"));
        return 0;
    }
    int status = evaluate_text(*outer, definition->text, value);
    if (status < 0 && !tp_starts_with(outer->err->message, "line "))
        tp_error_prefix(outer->err, "line %u: in \"%s\"", (unsigned)definition->line, definition->text);
    return status;
}

int tp_scope_evaluate(tp_scope *scope, const char *expression, tp_operand *value, tp_error *err)
{
    return evaluate_text((tp_evaluator){.scope = scope, .live = true, .err = err}, expression, value);
}

int tp_scope_evaluate_json(tp_scope *scope, const tp_json *definition, tp_operand *value, tp_error *err)
{
    return tp_evaluator_parse_json(&(tp_evaluator){.scope = scope, .live = true, .err = err}, definition,
                                   value);
}

int tp_scope_evaluate_bound(tp_scope *scope, const tp_json *definition, tp_operand *value, tp_error *err)
{
    scope->unbound = NULL;
    TP_TRY(tp_scope_evaluate_json(scope, definition, value, err));
    if (!scope->unbound)
        return 0;
    return tp_fail_input(err, "line %u: \"%s\" depends on {%s}, which has no value here",
                         (unsigned)definition->line, definition->text, scope->unbound);
}
