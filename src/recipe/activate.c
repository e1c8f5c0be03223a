/* Evaluating a recipe's expressions for one run. */
#include "recipe/match.h"

#include <math.h>

#include "base/checked.h"
#include "recipe/rearrange.h"

/* A key of the nearest level that has it, under `section` if that is not NULL. */
static const tp_json *find_inherited(const tp_recipe *recipe, const char *section, const char *key)
{
    for (size_t level = 0; level < recipe->levels.count; level++) {
        const tp_json *json = recipe->levels.items[level];
        const tp_json *value = tp_json_get(section ? tp_json_get(json, section) : json, key);
        if (value)
            return value;
    }
    return NULL;
}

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

static int evaluate_lengths(const tp_recipe_run *run, tp_active_rule *active, tp_error *err)
{
    const tp_rule *rule = active->rule;
    tp_operand value;
    for (size_t i = 0; i < TP_COUNT_OF(active->lengths.of); i++)
        active->lengths.of[i] = TP_LENGTH_UNKNOWN;
    for (size_t i = 0; i < rule->axes.count; i++) {
        const tp_rule_axis *axis = &rule->axes.items[i];
        if (axis->length) {
            active->lengths.of[i] = axis->length;
        } else if (tp_scope_has(run->scope, axis->name)) {
            TP_TRY(tp_scope_evaluate(run->scope, axis->name, &value, err));
            TP_TRY(as_length(axis->name, value, &active->lengths.of[i], err));
        }
    }
    for (size_t i = 0; i < rule->placeholders.count; i++) {
        const char *name = rule->placeholders.items[i];
        const tp_json *count = find_inherited(run->recipe, "counts", name);
        int axis = tp_rule_find_axis(rule, name);
        active->counts[i] = axis < 0 ? TP_LENGTH_UNKNOWN : active->lengths.of[axis];
        TP_TRY(tp_scope_evaluate_json(run->scope, count, &value, err));
        TP_TRY(as_length(name, value, &active->counts[i], err));
        active->numeric |= count || axis >= 0 ? 1U << i : 0;
        if (axis >= 0)
            active->lengths.of[axis] = active->counts[i];
    }
    return 0;
}

static int evaluate_factor(tp_scope *scope, const tp_json *rule, const char *key, float *factor,
                           tp_error *err)
{
    const tp_json *definition = tp_json_get(rule, key);
    tp_operand value;
    if (!definition)
        return 0;
    TP_TRY(tp_scope_evaluate_json(scope, definition, &value, err));
    if (value.kind != TP_OPERAND_NUMBER || !(fabs(value.number) < 0x1p127))
        return tp_fail_input(err, "line %u: \"%s\" is not a finite number%s%s", (unsigned)definition->line,
                             key, value.kind == TP_OPERAND_MISSING ? ", for want of " : "",
                             value.kind == TP_OPERAND_MISSING ? value.text.data : "");
    *factor = (float)value.number;
    return 0;
}

static int activate(tp_matching *matching, const tp_recipe_run *run, const tp_rule *rule, tp_error *err)
{
    tp_active_rule active = {.rule = rule, .from = &rule->sides[run->reverse], .scale = 1};
    active.is_fallback = tp_json_bool(tp_json_get(rule->json, "fallback"), false);
    const tp_json *when = tp_json_get(rule->json, "when");
    tp_operand holds;
    TP_TRY(tp_scope_evaluate_json(run->scope, when, &holds, err));
    if (active.from->count == 0 || (active.is_fallback && run->reverse) ||
        (when && !tp_operand_is_true(holds)))
        return 0;

    int status = tp_rule_check_direction(matching->arena, rule, !run->reverse, err);
    TP_TRY(tp_error_at(err, status, "line %u", (unsigned)rule->json->line));
    TP_TRY(evaluate_lengths(run, &active, err));
    TP_TRY(evaluate_factor(run->scope, rule->json, "add", &active.add, err));
    TP_TRY(evaluate_factor(run->scope, rule->json, "scale", &active.scale, err));
    if (run->reverse && active.scale == 0)
        return tp_fail_input(err, "line %u: a scale of 0 cannot be reversed", (unsigned)rule->json->line);
    active.required = tp_json_bool(find_inherited(run->recipe, NULL, "complete"), false) &&
                      !active.is_fallback && rule->sides[!run->reverse].count &&
                      !tp_json_bool(tp_json_get(rule->json, "optional"), false);
    return TP_PUSH(matching->arena, &matching->rules, err, active);
}

int tp_activate_rules(tp_matching *matching, const tp_recipe_run *run, tp_error *err)
{
    int status = tp_scope_check(run->scope, err);
    TP_TRY(tp_error_at(err, status, "%s", run->recipe->name));
    for (size_t i = 0; i < run->recipe->rules.count; i++) {
        const tp_rule *rule = &run->recipe->rules.items[i];
        status = activate(matching, run, rule, err);
        TP_TRY(tp_error_at(err, status, "%s", rule->recipe_name));
    }
    return 0;
}
