#include "recipe/activate.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"

/* Leaves `length` alone if the value is missing. */
static int as_length(const char *name, tp_operand value, uint64_t *length, tp_error *err)
{
    if (value.kind == TP_OPERAND_MISSING)
        return 0;
    if (value.kind != TP_OPERAND_NUMBER || !(value.number >= 0 && value.number <= (double)TP_MAX_VALUES) ||
        value.number != floor(value.number))
        return tp_fail_input(
            err, "'%s' must be a whole number of 0 or more, but config.json, --set or the recipe makes it %s",
            name, value.kind == TP_OPERAND_NUMBER ? tp_double_text(value.number).text : value.text.data);
    *length = (uint64_t)value.number;
    return 0;
}

static int evaluate_length(tp_scope *scope, const tp_rule_axis *axis, uint64_t *length, tp_error *err)
{
    *length = axis->length ? axis->length : TP_LENGTH_UNKNOWN;
    if (axis->length || !tp_scope_has(scope, axis->name))
        return 0;
    tp_operand value;
    TP_TRY(tp_scope_evaluate(scope, axis->name, &value, err));
    return as_length(axis->name, value, length, err);
}

static int evaluate_counts(const tp_recipe_run *run, tp_active_rule *active, tp_error *err)
{
    const tp_rule *rule = active->rule;
    for (size_t i = 0; i < rule->placeholders.count; i++) {
        const char *name = rule->placeholders.items[i];
        const tp_json *count = tp_recipe_member(run->recipe, "counts", name);
        int axis = tp_rule_find_axis(rule, name);
        tp_operand value;
        active->counts[i] = TP_LENGTH_UNKNOWN;
        if (axis >= 0)
            TP_TRY(evaluate_length(run->scope, &rule->axes.items[axis], &active->counts[i], err));
        TP_TRY(tp_scope_evaluate_bound(run->scope, count, &value, err));
        TP_TRY(as_length(name, value, &active->counts[i], err));
        active->numeric |= count || axis >= 0 ? 1U << i : 0;
    }
    return 0;
}

static int evaluate_lengths(tp_scope *scope, const tp_active_rule *active, tp_lengths *lengths, tp_error *err)
{
    const tp_rule *rule = active->rule;
    for (size_t i = 0; i < TP_COUNT_OF(lengths->of); i++)
        lengths->of[i] = TP_LENGTH_UNKNOWN;
    for (size_t i = 0; i < rule->axes.count; i++)
        TP_TRY(evaluate_length(scope, &rule->axes.items[i], &lengths->of[i], err));
    for (size_t i = 0; i < rule->placeholders.count; i++)
        if (rule->stacked >> i & 1)
            lengths->of[tp_rule_find_axis(rule, rule->placeholders.items[i])] = active->counts[i];
    return 0;
}

/* Leaves `number` alone if there is no definition. */
static int evaluate_float(tp_scope *scope, const char *key, const tp_json *definition, float *number,
                          tp_error *err)
{
    tp_operand value;
    if (!definition)
        return 0;
    TP_TRY(tp_scope_evaluate_json(scope, definition, &value, err));
    if (value.kind != TP_OPERAND_NUMBER || !(fabs(value.number) < 0x1p127))
        return tp_fail_input(err, "line %u: \"%s\" is not a finite number%s%s", (unsigned)definition->line,
                             key, value.kind == TP_OPERAND_MISSING ? ", for want of " : "",
                             value.kind == TP_OPERAND_MISSING ? value.text.data : "");
    *number = (float)value.number;
    return 0;
}

static int evaluate_scales(tp_scope *scope, const tp_active_rule *active, tp_rule_values *values,
                           tp_error *err)
{
    const tp_rule *rule = active->rule;
    const tp_json *definition = tp_json_get(rule->json, "scale");
    bool is_list = tp_json_is(definition, TP_JSON_ARRAY);
    size_t count = is_list ? tp_json_count(definition) : 1;
    float *scales = is_list ? TP_NEW_ARRAY(scope->arena, float, count) : &values->scale;
    if (!scales)
        return tp_fail_memory(err);
    values->scales = is_list ? scales : NULL;
    for (size_t i = 0; i < count; i++) {
        TP_TRY(evaluate_float(scope, "scale", is_list ? tp_json_at(definition, i) : definition, &scales[i],
                              err));
        if (scales[i] == 0 && active->onto == &rule->sides[0])
            return tp_fail_input(err, "line %u: a scale of 0 cannot be reversed", (unsigned)rule->json->line);
    }
    return 0;
}

static int evaluate_values(tp_scope *scope, const tp_active_rule *active, tp_rule_values *values,
                           tp_error *err)
{
    const tp_json *json = active->rule->json;
    *values = (tp_rule_values){.scale = 1};
    TP_TRY(evaluate_lengths(scope, active, &values->lengths, err));
    TP_TRY(evaluate_float(scope, "add", tp_json_get(json, "add"), &values->add, err));
    TP_TRY(evaluate_float(scope, "fill", tp_json_get(json, "fill"), &values->fill, err));
    return evaluate_scales(scope, active, values, err);
}

static int activate(tp_arena *arena, const tp_recipe_run *run, const tp_rule *rule, tp_active_rules *rules,
                    tp_error *err)
{
    tp_scope *scope = run->scope;
    tp_active_rule active = {.rule = rule, .from = &rule->sides[run->reverse]};
    active.onto = &rule->sides[!run->reverse];
    active.is_fallback = tp_json_bool(tp_json_get(rule->json, "fallback"), false);
    const tp_json *when = tp_json_get(rule->json, "when");
    tp_operand holds;
    scope->unbound = NULL;
    TP_TRY(tp_scope_evaluate_json(scope, when, &holds, err));
    active.condition_varies = scope->unbound != NULL;
    if ((active.from->count == 0 && !rule->fills) || (active.is_fallback && run->reverse) ||
        (when && !active.condition_varies && !tp_operand_is_true(holds)))
        return 0;

    int status = tp_rule_check_direction(arena, rule, !run->reverse, err);
    TP_TRY(tp_error_at(err, status, "line %u", (unsigned)rule->json->line));
    TP_TRY(evaluate_counts(run, &active, err));
    scope->unbound = NULL;
    status = evaluate_values(scope, &active, &active.values, err);
    active.values_vary = scope->unbound != NULL;
    if (status < 0 && (!active.values_vary || status == TP_ERR_MEMORY))
        return status;
    active.required = tp_json_bool(tp_recipe_member(run->recipe, NULL, "complete"), false) &&
                      !active.is_fallback && active.onto->count &&
                      !tp_json_bool(tp_json_get(rule->json, "optional"), false);
    return TP_PUSH(arena, rules, err, active);
}

int tp_activate_rules(tp_arena *arena, const tp_recipe_run *run, tp_active_rules *rules, tp_error *err)
{
    int status = tp_scope_check(run->scope, err);
    TP_TRY(tp_error_at(err, status, "%s", run->recipe->name));
    for (size_t i = 0; i < run->recipe->rules.count; i++) {
        const tp_rule *rule = &run->recipe->rules.items[i];
        status = activate(arena, run, rule, rules, err);
        TP_TRY(tp_error_at(err, status, "%s", rule->recipe_name));
    }
    return 0;
}

/* Gives the scope's counters the values of the placeholders, or with NULL takes them away. */
static void bind(tp_scope *scope, const tp_rule *rule, const tp_bindings *bindings)
{
    for (size_t i = 0; i < rule->placeholders.count; i++) {
        uint64_t number;
        bool has_number = bindings && !(rule->stacked >> i & 1) && tp_parse_u64(bindings->values[i], &number);
        tp_scope_bind(scope, rule->placeholders.items[i],
                      has_number ? tp_operand_number((double)number) : (tp_operand){0});
    }
}

/* Binds the placeholders, and computes those that only the other side has. */
static int enter(tp_scope *scope, const tp_rule *rule, tp_bindings *bindings, tp_error *err)
{
    bind(scope, rule, bindings);
    for (size_t i = 0; i < rule->placeholders.count; i++) {
        const char *name = rule->placeholders.items[i];
        const tp_json *definition = tp_json_get(tp_json_get(rule->json, "numbers"), name);
        uint64_t number = TP_LENGTH_UNKNOWN;
        tp_operand value;
        if (!definition || bindings->values[i].data)
            continue;
        TP_TRY(tp_scope_evaluate_bound(scope, definition, &value, err));
        TP_TRY(as_length(name, value, &number, err));
        if (number == TP_LENGTH_UNKNOWN)
            return tp_fail_input(err, "line %u: {%s} has no value, for want of %s",
                                 (unsigned)definition->line, name, value.text.data);
        const char *digits = tp_arena_printf(scope->arena, "%" PRIu64, number);
        if (!digits)
            return tp_fail_memory(err);
        bindings->values[i] = tp_string_of(digits);
        bind(scope, rule, bindings);
    }
    scope->unbound = NULL;
    return 0;
}

static int leave(tp_scope *scope, const tp_rule *rule, int status, tp_error *err)
{
    bind(scope, rule, NULL);
    if (status == 0 && scope->unbound)
        status = tp_fail_input(err, "line %u: the rule depends on {%s}, which is not in its names",
                               (unsigned)rule->json->line, scope->unbound);
    return tp_error_at(err, status, "%s", rule->recipe_name);
}

int tp_active_rule_holds(tp_scope *scope, const tp_active_rule *active, tp_bindings bindings, bool *holds,
                         tp_error *err)
{
    tp_operand value = {0};
    int status = enter(scope, active->rule, &bindings, err);
    if (status == 0)
        status = tp_scope_evaluate_json(scope, tp_json_get(active->rule->json, "when"), &value, err);
    *holds = tp_operand_is_true(value);
    return leave(scope, active->rule, status, err);
}

int tp_active_rule_values(tp_scope *scope, const tp_active_rule *active, tp_bindings *bindings,
                          tp_rule_values *values, tp_error *err)
{
    *values = active->values;
    int status = enter(scope, active->rule, bindings, err);
    if (status == 0 && active->values_vary)
        status = evaluate_values(scope, active, values, err);
    return leave(scope, active->rule, status, err);
}
