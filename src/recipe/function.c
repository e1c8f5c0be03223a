/* The functions of expressions. */
#include "recipe/evaluator.h"

#include <math.h>

#include "base/checked.h"
#include "base/text.h"

/* For all loops of a run together: loops may nest. */
enum {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    MOST_LOOP_STEPS = 100 /* a step takes ten microseconds there */
#else
    MOST_LOOP_STEPS = 1000000
#endif
};

static const struct {
    const char *name;
    double (*of_one)(double);
    double (*of_two)(double, double);
} arithmetic[] = {{"sqrt", sqrt, NULL}, {"ln", log, NULL},   {"exp", exp, NULL}, {"floor", floor, NULL},
                  {"ceil", ceil, NULL}, {"min", NULL, fmin}, {"max", NULL, fmax}};

static int calculate(tp_evaluator *e, size_t function, tp_operand *value)
{
    TP_TRY(tp_evaluator_parse(e, value));
    TP_TRY(tp_evaluator_require_number(e, *value));
    if (arithmetic[function].of_one) {
        value->number = arithmetic[function].of_one(value->number);
        return 0;
    }
    tp_operand other;
    TP_TRY(tp_evaluator_expect(e, ","));
    TP_TRY(tp_evaluator_parse(e, &other));
    TP_TRY(tp_evaluator_require_number(e, other));
    if (other.kind == TP_OPERAND_MISSING)
        *value = other;
    value->number = arithmetic[function].of_two(value->number, other.number);
    return 0;
}

/* len(x): the items of a list, the members of an object, or the bytes of a text. */
static int measure(tp_evaluator *e, tp_operand *value)
{
    TP_TRY(tp_evaluator_parse(e, value));
    if (value->kind == TP_OPERAND_NUMBER && e->live)
        return tp_fail_input(e->err, "the number %s has no length", tp_double_text(value->number).text);
    if (value->kind != TP_OPERAND_MISSING)
        *value = tp_operand_number((double)(value->json ? tp_json_count(value->json) : value->text.size));
    return 0;
}

/* contains(x, y): an item of a list, a part of a text, or a key of an object, even if its value is null. */
static int search(tp_evaluator *e, tp_operand *value)
{
    tp_operand whole, part;
    TP_TRY(tp_evaluator_parse(e, &whole));
    TP_TRY(tp_evaluator_expect(e, ","));
    TP_TRY(tp_evaluator_parse(e, &part));
    bool is_text = part.kind == TP_OPERAND_TEXT;
    bool found = whole.kind == TP_OPERAND_TEXT && is_text && strstr(whole.text.data, part.text.data);
    for (size_t i = 0; i < tp_json_count(whole.json) && !found; i++)
        found = tp_json_is(whole.json, TP_JSON_OBJECT)
                    ? is_text && tp_string_equal(tp_json_key(whole.json, i), part.text)
                    : tp_operand_equal(tp_operand_of(tp_json_at(whole.json, i), whole.text), part);
    *value = tp_operand_number(found);
    return 0;
}

/* Parses the condition at `e` once for each value of the counter, or once if it does not depend on it. */
static int run_loop(tp_evaluator *e, const tp_variable *counter, double count, bool wants_first,
                    tp_operand *value)
{
    const char *condition = e->at;
    *value = wants_first ? tp_operand_missing(tp_string_of("null")) : tp_operand_number(0);
    for (uint64_t number = 0; (double)number < count; number++) {
        tp_operand holds;
        if (++e->scope->loop_steps > MOST_LOOP_STEPS)
            return tp_fail_input(e->err, "count() and first() take more than the limit of %d steps",
                                 MOST_LOOP_STEPS);
        tp_scope_bind(e->scope, counter->name, tp_operand_number((double)number));
        e->at = condition;
        TP_TRY(tp_evaluator_parse(e, &holds));
        bool varies = e->scope->counters_read & counter->counters;
        if (tp_operand_is_true(holds))
            *value = tp_operand_number(wants_first ? (double)number : varies ? value->number + 1 : count);
        if (!varies || (wants_first && value->kind == TP_OPERAND_NUMBER))
            break;
    }
    return 0;
}

/* count(i, x): for how many values of the counter `x` holds. first(i, x): the first such value. */
static int loop(tp_evaluator *e, bool wants_first, tp_operand *value)
{
    const char *name;
    tp_variable *counter;
    double count = 0;
    tp_evaluator_take(e, "");
    TP_TRY(tp_evaluator_take_word(e, &name));
    TP_TRY(tp_evaluator_expect(e, ","));
    TP_TRY(tp_evaluator_find_counter(e, name, &counter, &count));

    /* What the counter is outside the loop has no part in the result. */
    tp_evaluator body = *e;
    tp_operand outside = counter->value, ignored;
    uint64_t read_before = e->scope->counters_read;
    e->scope->counters_read = 0;
    int status = run_loop(&body, counter, count, wants_first, value);
    e->scope->counters_read = read_before | (e->scope->counters_read & ~counter->counters);
    if (count > 0)
        tp_scope_bind(e->scope, name, outside);
    TP_TRY(status);

    bool live = e->live;
    e->live = false;
    TP_TRY(tp_evaluator_parse(e, &ignored));
    e->live = live;
    return 0;
}

static int call(tp_evaluator *e, const char *name, tp_operand *value)
{
    for (size_t i = 0; i < TP_COUNT_OF(arithmetic); i++)
        if (strcmp(name, arithmetic[i].name) == 0)
            return calculate(e, i, value);
    if (strcmp(name, "len") == 0)
        return measure(e, value);
    if (strcmp(name, "contains") == 0)
        return search(e, value);
    if (strcmp(name, "count") == 0 || strcmp(name, "first") == 0)
        return loop(e, *name == 'f', value);
    return tp_fail_input(e->err, "unknown function '%s'", name);
}

int tp_evaluator_call(tp_evaluator *e, const char *name, tp_operand *value)
{
    TP_TRY(call(e, name, value));
    return tp_evaluator_expect(e, ")");
}
