/* Running a recipe: its checks, then each group of tensors through its rule. */
#include <math.h>

#include "recipe/rearrange.h"
#include "recipe/stack.h"
#include "tensor/cast.h"
#include "tensor/formula.h"

typedef struct application {
    tp_recipe_run *run;
    tp_model *target;
    tp_matching matching;
    tp_names makers; /* for each tensor of the target, the first source that it was made from */
    tp_error *err;
} application;

static int report(const tp_context *context, const tp_json *check, const char *model, tp_error *err)
{
    const char *text;
    if ((text = tp_json_text(tp_json_get(check, "error"))))
        return tp_fail_input(err, "%s: %s", model, text);
    if ((text = tp_json_text(tp_json_get(check, "mismatch"))))
        return tp_mismatch(context, err, "%s: %s", model, text);
    if ((text = tp_json_text(tp_json_get(check, "warning"))))
        tp_warn(context, "%s: %s", model, text);
    else
        tp_info(context, "%s: %s", model, tp_json_text(tp_json_get(check, "note")));
    return 0;
}

static int run_checks(const tp_recipe_run *run, const tp_json *checks, const char *model, tp_error *err)
{
    for (size_t i = 0; i < tp_json_count(checks); i++) {
        const tp_json *check = tp_json_at(checks, i);
        tp_operand holds;
        int status = tp_scope_evaluate_bound(run->scope, tp_json_get(check, "if"), &holds, err);
        TP_TRY(tp_error_at(err, status, "%s", run->recipe->name));
        if (tp_operand_is_true(holds))
            TP_TRY(report(run->context, check, model, err));
    }
    return 0;
}

/* b = f(a + add) * scale */
static int apply_arithmetic(const application *a, const tp_rule *rule, const tp_rule_values *values,
                            const tp_tensor **tensor)
{
    tp_arena *arena = a->target->arena;
    if (values->add == 0 && values->scale == 1 && !rule->exponentiates)
        return 0;
    if (a->run->reverse) {
        TP_TRY(tp_tensor_affine(arena, *tensor, 0, 1 / values->scale, tensor, a->err));
        if (rule->exponentiates)
            TP_TRY(tp_tensor_map(arena, *tensor, log, tensor, a->err));
        return tp_tensor_affine(arena, *tensor, -values->add, 1, tensor, a->err);
    }
    if (!rule->exponentiates)
        return tp_tensor_affine(arena, *tensor, values->add, values->scale, tensor, a->err);
    TP_TRY(tp_tensor_affine(arena, *tensor, values->add, 1, tensor, a->err));
    TP_TRY(tp_tensor_map(arena, *tensor, exp, tensor, a->err));
    return tp_tensor_affine(arena, *tensor, 0, values->scale, tensor, a->err);
}

/* Once for each rule. */
static int refuse_guess(const application *a, tp_active_rule *active, const tp_tensor *fused)
{
    if (active->guessed)
        return 0;
    active->guessed = true;
    return tp_mismatch(
        a->run->context, a->err,
        "%s: line %u: nothing says that '%s' splits into equal parts; give the lengths of '%s' "
        "with --set AXIS=N",
        active->rule->recipe_name, (unsigned)active->rule->json->line, fused->name,
        active->from->items[0].axes_text);
}

static int make_targets(const application *a, tp_group *group, tp_tensor_list *targets)
{
    tp_arena *arena = a->target->arena;
    tp_active_rule *active = group->rule;
    const tp_rule *rule = active->rule;
    const tp_side *onto = active->onto;
    const tp_tensor **sources = TP_NEW_ARRAY(arena, const tp_tensor *, active->from->count + onto->count);
    if (!sources)
        return tp_fail_memory(a->err);
    const tp_tensor **wholes = sources + active->from->count;
    for (size_t i = 0; i < active->from->count; i++)
        TP_TRY(tp_group_stack(arena, group, i, &sources[i], a->err));

    tp_rule_values values;
    TP_TRY(tp_active_rule_values(a->run->scope, active, &group->bindings, &values, a->err));
    TP_TRY(tp_solve_lengths(rule, active->from, sources, &values.lengths, a->err));
    if (values.lengths.assumed_equal)
        TP_TRY(refuse_guess(a, active, sources[0]));
    TP_TRY(tp_rule_rearrange(arena, rule, !a->run->reverse, sources, &values, wholes, a->err));
    for (size_t i = 0; i < onto->count; i++) {
        TP_TRY(apply_arithmetic(a, rule, &values, &wholes[i]));
        TP_TRY(tp_group_unstack(arena, group, &onto->items[i], wholes[i], targets, a->err));
    }
    return 0;
}

static int add_target(application *a, const tp_tensor *tensor, const char *maker)
{
    size_t twin;
    if (tp_map_find(&a->target->tensor_index, tp_string_of(tensor->name), &twin))
        return tp_fail_input(a->err, "the output '%s' is made twice, from '%s' and from '%s'", tensor->name,
                             a->makers.items[twin], maker);
    TP_TRY(tp_model_add(a->target, tensor, a->err));
    return TP_PUSH(a->target->arena, &a->makers, a->err, maker);
}

static int apply_group(application *a, tp_group *group)
{
    tp_tensor_list sources = {0}, targets = {0};
    if (group->rule->onto->count)
        TP_TRY(make_targets(a, group, &targets));
    if (group->rule->is_fallback && (!targets.count || tp_model_find(a->target, targets.items[0]->name)))
        return 0;
    const char *maker = group->members.count ? group->members.items[0].tensor->name : "fill";
    for (size_t i = 0; i < targets.count; i++)
        TP_TRY(add_target(a, targets.items[i], maker));
    for (size_t i = 0; i < group->members.count; i++)
        TP_TRY(TP_PUSH(a->target->arena, &sources, a->err, group->members.items[i].tensor));
    return TP_PUSH(a->target->arena, &a->run->steps, a->err,
                   (tp_recipe_step){sources.items, sources.count, targets.items, targets.count});
}

static int apply_groups(application *a, bool fallbacks)
{
    for (size_t i = 0; i < a->matching.groups.count; i++) {
        tp_group *group = &a->matching.groups.items[i];
        if (group->rule->is_fallback == fallbacks)
            TP_TRY(tp_problems_absorb(&a->matching.problems, apply_group(a, group), a->err));
    }
    return 0;
}

static int apply(application *a, const tp_model *source)
{
    const tp_recipe *recipe = a->run->recipe;
    for (size_t i = 0; i < a->target->tensors.count; i++)
        TP_TRY(TP_PUSH(a->target->arena, &a->makers, a->err, a->target->tensors.items[i]->name));
    for (size_t level = 0; level < recipe->levels.count; level++)
        TP_TRY(
            run_checks(a->run, tp_json_get(recipe->levels.items[level], "checks"), source->location, a->err));
    TP_TRY(tp_match_tensors(&a->matching, source, a->err));
    TP_TRY(apply_groups(a, false));
    if (a->matching.problems.lines.count == 0)
        TP_TRY(apply_groups(a, true));
    if (a->matching.problems.lines.count == 0)
        return 0;
    tp_error_set(a->err, TP_ERR_INPUT, "%s: the tensors do not fit %sthe recipe %s%s:", source->location,
                 a->run->scope->config ? "config.json and " : "", recipe->name,
                 a->run->reverse ? " in reverse" : "");
    tp_problems_list(&a->matching.problems, a->err);
    return TP_ERR_INPUT;
}

int tp_recipe_apply(tp_recipe_run *run, const tp_model *source, tp_model *target, tp_error *err)
{
    tp_arena scratch = {0};
    application a = {run, target, {.arena = &scratch, .run = run, .problems.arena = &scratch}, {0}, err};
    int status = apply(&a, source);
    tp_arena_free(&scratch);
    return status;
}
