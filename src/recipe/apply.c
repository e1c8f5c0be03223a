/* Running a recipe: its checks, then each group of tensors through its rule. */
#include "recipe/rearrange.h"
#include "recipe/stack.h"
#include "tensor/cast.h"

typedef struct application {
    tp_recipe_run *run;
    tp_model *target;
    tp_matching matching;
    tp_names makers; /* for each tensor of the target, the first source that it was made from */
    tp_error *err;
} application;

static int run_checks(const tp_recipe_run *run, const tp_json *checks, const char *model, tp_error *err)
{
    for (size_t i = 0; i < tp_json_count(checks); i++) {
        const tp_json *check = tp_json_at(checks, i);
        const char *refusal = tp_json_text(tp_json_get(check, "error"));
        tp_operand holds;
        int status = tp_scope_evaluate_json(run->scope, tp_json_get(check, "if"), &holds, err);
        TP_TRY(tp_error_at(err, status, "%s", run->recipe->name));
        if (tp_operand_is_true(holds) && refusal)
            return tp_fail_input(err, "%s: %s", model, refusal);
        if (tp_operand_is_true(holds))
            tp_warn(run->context, "%s: %s", model, tp_json_text(tp_json_get(check, "warning")));
    }
    return 0;
}

static int apply_arithmetic(const application *a, const tp_active_rule *rule, const tp_tensor **tensor)
{
    tp_arena *arena = a->target->arena;
    if (rule->add == 0 && rule->scale == 1)
        return 0;
    if (!a->run->reverse)
        return tp_tensor_affine(arena, *tensor, rule->add, rule->scale, tensor, a->err);
    TP_TRY(tp_tensor_affine(arena, *tensor, 0, 1 / rule->scale, tensor, a->err));
    return tp_tensor_affine(arena, *tensor, -rule->add, 1, tensor, a->err);
}

static int make_targets(const application *a, const tp_group *group, tp_tensor_list *targets)
{
    tp_arena *arena = a->target->arena;
    tp_active_rule *active = group->rule;
    const tp_rule *rule = active->rule;
    const tp_side *onto = &rule->sides[!a->run->reverse];
    const tp_tensor **sources = TP_NEW_ARRAY(arena, const tp_tensor *, active->from->count + onto->count);
    if (!sources)
        return tp_fail_memory(a->err);
    const tp_tensor **wholes = sources + active->from->count;
    for (size_t i = 0; i < active->from->count; i++)
        TP_TRY(tp_group_stack(arena, group, i, &sources[i], a->err));

    tp_lengths lengths = active->lengths;
    TP_TRY(tp_solve_lengths(rule, active->from, sources, &lengths, a->err));
    if (lengths.assumed_equal && !active->warned)
        tp_warn(a->run->context,
                "%s: line %u: splitting '%s' into equal parts; if they differ, give their lengths "
                "with --set",
                rule->recipe_name, (unsigned)rule->json->line, sources[0]->name);
    active->warned |= lengths.assumed_equal;
    TP_TRY(tp_rule_rearrange(arena, rule, !a->run->reverse, sources, &lengths, wholes, a->err));
    for (size_t i = 0; i < onto->count; i++) {
        TP_TRY(apply_arithmetic(a, active, &wholes[i]));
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

static int apply_group(application *a, const tp_group *group)
{
    tp_tensor_list sources = {0}, targets = {0};
    if (group->rule->rule->sides[!a->run->reverse].count)
        TP_TRY(make_targets(a, group, &targets));
    if (group->rule->is_fallback && (!targets.count || tp_model_find(a->target, targets.items[0]->name)))
        return 0;
    for (size_t i = 0; i < targets.count; i++)
        TP_TRY(add_target(a, targets.items[i], group->members.items[0].tensor->name));
    for (size_t i = 0; i < group->members.count; i++)
        TP_TRY(TP_PUSH(a->target->arena, &sources, a->err, group->members.items[i].tensor));
    return TP_PUSH(a->target->arena, &a->run->steps, a->err,
                   (tp_recipe_step){sources.items, sources.count, targets.items, targets.count});
}

static int apply_groups(application *a, bool fallbacks)
{
    for (size_t i = 0; i < a->matching.groups.count; i++) {
        const tp_group *group = &a->matching.groups.items[i];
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
    TP_TRY(tp_activate_rules(&a->matching, a->run, a->err));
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
    application a = {run, target, {.arena = &scratch, .problems.arena = &scratch}, {0}, err};
    int status = apply(&a, source);
    tp_arena_free(&scratch);
    return status;
}
