/* Variables and counters. */
#include "recipe/evaluator.h"

#include <math.h>

#include "base/text.h"

enum {
    MOST_COUNTERS = 64
};

static tp_variable *find(const tp_scope *scope, const char *name)
{
    size_t index;
    return tp_map_find(&scope->index, tp_string_of(name), &index) ? scope->variables.items[index] : NULL;
}

static int add_variable(tp_scope *scope, tp_variable variable, tp_error *err)
{
    tp_string name = tp_scope_intern(scope, tp_string_of(variable.name));
    tp_variable *place = find(scope, variable.name);
    if (!name.data)
        return tp_fail_memory(err);
    if (!place) {
        place = TP_NEW(scope->arena, tp_variable);
        TP_TRY(place ? TP_PUSH(scope->arena, &scope->variables, err, place) : tp_fail_memory(err));
        TP_TRY(tp_map_put(scope->arena, &scope->index, name, scope->variables.count - 1, err));
    }
    *place = variable;
    place->name = name.data;
    return 0;
}

int tp_scope_define(tp_scope *scope, const char *name, const tp_json *definition, tp_error *err)
{
    tp_operand null = tp_operand_missing(tp_string_of("null"));
    return add_variable(scope, (tp_variable){.name = name, .definition = definition, .value = null}, err);
}

int tp_scope_set(tp_scope *scope, const char *name, tp_operand value, tp_error *err)
{
    return add_variable(scope, (tp_variable){.name = name, .value = value, .known = true}, err);
}

bool tp_scope_has(const tp_scope *scope, const char *name)
{
    const tp_variable *variable = find(scope, name);
    return variable && !variable->is_counter;
}

int tp_scope_define_counter(tp_scope *scope, const char *name, const tp_json *count, tp_error *err)
{
    const tp_variable *old = find(scope, name);
    bool is_new = !old || !old->is_counter;
    if (is_new && scope->counter_count == MOST_COUNTERS)
        return tp_fail_input(err, "a recipe takes at most %d counts", MOST_COUNTERS);
    tp_variable counter = {.name = name,
                           .definition = count,
                           .value = tp_operand_missing(tp_string_of("null")),
                           .is_counter = true,
                           .counters = is_new ? 1ULL << scope->counter_count++ : old->counters};
    return add_variable(scope, counter, err);
}

void tp_scope_bind(tp_scope *scope, const char *name, tp_operand value)
{
    tp_variable *counter = find(scope, name);
    if (!counter || !counter->is_counter)
        return;
    counter->value =
        value.kind == TP_OPERAND_MISSING ? tp_operand_missing(tp_string_of(counter->name)) : value;
    scope->generation++;
}

static int fail_unknown(const tp_evaluator *e, const char *name)
{
    tp_suggestion suggestion = {.word = name};
    tp_suggest(&suggestion, "config");
    for (size_t i = 0; i < e->scope->variables.count; i++)
        tp_suggest(&suggestion, e->scope->variables.items[i]->name);
    return tp_fail_input(e->err, "unknown variable '%s'%s", name, tp_suggestion_text(&suggestion).text);
}

static int evaluate_definition(const tp_evaluator *e, tp_variable *variable, tp_operand *value)
{
    if (variable->evaluating)
        return tp_fail_input(e->err, "the variable '%s' depends on itself", variable->name);
    variable->evaluating = true;
    int status = tp_evaluator_parse_json(e, variable->definition, value);
    variable->evaluating = false;
    return status;
}

/* Evaluates the variable, and notes which counters that took. */
static int refresh(const tp_evaluator *e, tp_variable *variable)
{
    tp_scope *scope = e->scope;
    uint64_t counters_before = scope->counters_read;
    const char *unbound_before = scope->unbound;
    scope->counters_read = 0;
    scope->unbound = NULL;
    int status = evaluate_definition(e, variable, &variable->value);
    variable->known = status == 0;
    variable->counters = scope->counters_read;
    variable->unbound = scope->unbound;
    variable->generation = scope->generation;
    scope->counters_read = counters_before;
    scope->unbound = unbound_before;
    return status;
}

int tp_evaluator_read(const tp_evaluator *e, const char *name, tp_operand *value)
{
    tp_scope *scope = e->scope;
    tp_variable *variable = find(scope, name);
    if (!variable)
        return fail_unknown(e, name);
    *value = variable->value;
    if (!e->live)
        return 0;
    int status = 0;
    if (variable->is_counter)
        variable->unbound = value->kind == TP_OPERAND_MISSING ? variable->name : NULL;
    else if (!variable->known || (variable->counters && variable->generation != scope->generation))
        status = refresh(e, variable);
    scope->counters_read |= variable->counters;
    scope->unbound = variable->unbound ? variable->unbound : scope->unbound;
    *value = variable->value;
    return status;
}

int tp_evaluator_find_counter(const tp_evaluator *e, const char *name, tp_variable **counter, double *count)
{
    *counter = find(e->scope, name);
    if (!*counter || !(*counter)->is_counter)
        return tp_fail_input(e->err, "'%s' is not among the recipe's \"counts\"", name);
    if (!e->live)
        return 0;
    tp_operand value;
    TP_TRY(evaluate_definition(e, *counter, &value));
    if (value.kind == TP_OPERAND_MISSING)
        return tp_fail_input(e->err, "the count of {%s} is unknown, as %s is missing", name, value.text.data);
    if (value.kind != TP_OPERAND_NUMBER || !(value.number >= 0) || value.number != floor(value.number))
        return tp_fail_input(e->err, "the count of {%s} is not a whole number", name);
    *count = value.number;
    return 0;
}

int tp_scope_count(tp_scope *scope, const char *name, uint64_t *count, tp_error *err)
{
    tp_variable *counter;
    double number = 0;
    tp_evaluator e = {.scope = scope, .live = true, .err = err};
    TP_TRY(tp_evaluator_find_counter(&e, name, &counter, &number));
    if (number > TP_MOST_COUNTER_VALUES)
        return tp_fail_input(err, "the count of {%s} is %s, over the limit of %d", name,
                             tp_double_text(number).text, TP_MOST_COUNTER_VALUES);
    *count = (uint64_t)number;
    return 0;
}

int tp_scope_check(tp_scope *scope, tp_error *err)
{
    tp_operand ignored;
    for (size_t i = 0; i < scope->variables.count; i++)
        TP_TRY(tp_evaluator_parse_json(&(tp_evaluator){.scope = scope, .err = err},
                                       scope->variables.items[i]->definition, &ignored));
    return 0;
}

tp_string tp_scope_intern(tp_scope *scope, tp_string text)
{
    size_t index;
    if (tp_map_find(&scope->word_index, text, &index))
        return (tp_string){scope->words.items[index], text.size};
    tp_error ignored;
    tp_string copy = {tp_arena_copy(scope->arena, text.data, text.size), text.size};
    bool kept = copy.data && TP_PUSH(scope->arena, &scope->words, &ignored, copy.data) == 0 &&
                tp_map_put(scope->arena, &scope->word_index, copy, scope->words.count - 1, &ignored) == 0;
    return kept ? copy : (tp_string){0};
}
