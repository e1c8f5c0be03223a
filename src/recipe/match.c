#include "recipe/match.h"

#include <inttypes.h>

#include "base/checked.h"

/* A config may claim any number of layers. This many missing tensors make the point. */
enum {
    MOST_MISSING = 2000
};

/* The rule and the values of the placeholders in `mask`, as a map's key that lasts until the next call. */
static int make_key(tp_matching *m, const tp_active_rule *rule, unsigned mask, const tp_bindings *bindings,
                    tp_string *key, tp_error *err)
{
    m->key.size = 0;
    tp_buffer_add_le(&m->key, (uintptr_t)rule, sizeof(uintptr_t));
    for (unsigned i = 0; i < TP_RULE_MAX_PLACEHOLDERS; i++)
        if (mask >> i & 1) {
            tp_buffer_add(&m->key, bindings->values[i].data, bindings->values[i].size);
            tp_buffer_add_le(&m->key, 0, 1);
        }
    *key = (tp_string){m->key.data, m->key.size};
    return tp_buffer_check(&m->key, err);
}

static int remember(tp_matching *m, tp_map *map, tp_string key, size_t value, tp_error *err)
{
    key.data = tp_arena_copy(m->arena, key.data, key.size);
    return key.data ? tp_map_put(m->arena, map, key, value, err) : tp_fail_memory(err);
}

/* The placeholders that tell a rule's groups apart. */
static unsigned group_mask(const tp_active_rule *rule)
{
    return (rule->from->count ? rule->from : rule->onto)->items[0].placeholders & ~rule->rule->stacked;
}

/* Those among them that have a known count. */
static unsigned counted_mask(const tp_active_rule *rule)
{
    unsigned mask = 0;
    for (size_t i = 0; i < rule->rule->placeholders.count; i++)
        mask |= rule->counts[i] != TP_LENGTH_UNKNOWN ? 1U << i : 0;
    return mask & group_mask(rule);
}

static int check_counts(const tp_active_rule *rule, const tp_member *member, tp_error *err)
{
    for (size_t i = 0; i < rule->rule->placeholders.count; i++) {
        tp_string text = member->bindings.values[i];
        uint64_t value, limit = tp_min(rule->counts[i], TP_MAX_VALUES);
        if (text.data && (rule->numeric >> i & 1) && (!tp_parse_u64(text, &value) || value >= limit))
            return tp_fail_input(err,
                                 "tensor '%s' is unexpected: {%s} must be below %" PRIu64
                                 ", the count in config.json or the recipe",
                                 member->tensor->name, rule->rule->placeholders.items[i], limit);
    }
    return 0;
}

static int holds(tp_matching *m, const tp_active_rule *rule, const tp_bindings *bindings, bool *result,
                 tp_error *err)
{
    tp_string key;
    size_t known;
    *result = true;
    if (!rule->condition_varies)
        return 0;
    TP_TRY(make_key(m, rule, group_mask(rule) & rule->numeric, bindings, &key, err));
    if (tp_map_find(&m->conditions, key, &known)) {
        *result = known;
        return 0;
    }
    TP_TRY(tp_active_rule_holds(m->run->scope, rule, *bindings, result, err));
    return remember(m, &m->conditions, key, *result, err);
}

static int add_member(tp_matching *m, tp_active_rule *rule, const tp_member *member, tp_error *err)
{
    tp_string key;
    size_t index = m->groups.count;
    TP_TRY(make_key(m, rule, group_mask(rule), &member->bindings, &key, err));
    if (!tp_map_find(&m->group_index, key, &index)) {
        TP_TRY(TP_PUSH(m->arena, &m->groups, err, (tp_group){.rule = rule, .bindings = member->bindings}));
        TP_TRY(remember(m, &m->group_index, key, index, err));
        TP_TRY(make_key(m, rule, counted_mask(rule), &member->bindings, &key, err));
        TP_TRY(remember(m, &m->covered, key, 0, err));
    }
    return TP_PUSH(m->arena, &m->groups.items[index].members, err, *member);
}

/* Says why no rule takes the tensor. */
static int fail_unmatched(const tp_matching *m, const tp_tensor *tensor, tp_error *err)
{
    tp_member member = {.tensor = tensor};
    for (const tp_active_rule *rule = m->rules.items; rule != TP_END(&m->rules); rule++)
        for (size_t i = 0; i < rule->from->count && rule->onto->count; i++)
            if (tp_name_match(&rule->from->items[i], tensor->name, rule->numeric, &member.bindings))
                TP_TRY(check_counts(rule, &member, err));
    const tp_recipe *recipe = m->run->recipe;
    for (const tp_rule *rule = recipe->rules.items; rule != TP_END(&recipe->rules); rule++) {
        const tp_side *from = &rule->sides[m->run->reverse];
        const char *when = tp_json_text(tp_json_get(rule->json, "when"));
        for (size_t i = 0; i < from->count && when && rule->sides[!m->run->reverse].count; i++)
            if (tp_name_match(&from->items[i], tensor->name, 0, &member.bindings))
                return tp_fail_input(err,
                                     "tensor '%s' is unexpected: its rule needs \"%s\", which does not hold",
                                     tensor->name, when);
    }
    return tp_fail_input(err, "tensor '%s' is unknown: no rule matches it", tensor->name);
}

static int match_tensor(tp_matching *m, const tp_tensor *tensor, tp_error *err)
{
    const tp_rule *taken_by = NULL;
    for (tp_active_rule *rule = m->rules.items; rule != TP_END(&m->rules); rule++)
        for (size_t pattern = 0; pattern < rule->from->count; pattern++) {
            tp_member member = {.tensor = tensor, .pattern = pattern};
            bool applies;
            if (!tp_name_match(&rule->from->items[pattern], tensor->name, rule->numeric, &member.bindings) ||
                check_counts(rule, &member, err) < 0)
                continue;
            TP_TRY(holds(m, rule, &member.bindings, &applies, err));
            if (!applies)
                continue;
            if (taken_by && !rule->is_fallback)
                return tp_fail_input(err, "tensor '%s' matches two rules, at line %u and line %u",
                                     tensor->name, (unsigned)taken_by->json->line,
                                     (unsigned)rule->rule->json->line);
            taken_by = rule->is_fallback ? taken_by : rule->rule;
            TP_TRY(add_member(m, rule, &member, err));
        }
    return taken_by ? 0 : fail_unmatched(m, tensor, err);
}

int tp_bind_combination(tp_arena *arena, unsigned mask, const uint64_t *counts, uint64_t index,
                        tp_bindings *bindings, tp_error *err)
{
    for (unsigned i = TP_RULE_MAX_PLACEHOLDERS; i-- > 0;) {
        if (!(mask >> i & 1))
            continue;
        const char *digits = tp_arena_printf(arena, "%" PRIu64, index % counts[i]);
        if (!digits)
            return tp_fail_memory(err);
        bindings->values[i] = tp_string_of(digits);
        index /= counts[i];
    }
    return 0;
}

int tp_fail_missing(tp_arena *arena, const tp_rule *rule, const tp_pattern *pattern,
                    const tp_bindings *bindings, tp_error *err)
{
    const char *name = tp_name_render(arena, rule, pattern, bindings);
    return name ? tp_fail_input(err, "tensor '%s' is missing", name) : tp_fail_memory(err);
}

static uint64_t count_combinations(const tp_active_rule *rule)
{
    uint64_t combinations = 1;
    for (unsigned i = 0; i < TP_RULE_MAX_PLACEHOLDERS; i++)
        if ((counted_mask(rule) >> i & 1) && !tp_multiply(combinations, rule->counts[i], &combinations))
            combinations = UINT64_MAX;
    return combinations;
}

/* For a rule that must be looked at for each combination of its placeholders. */
static int check_countable(const tp_active_rule *rule, tp_error *err)
{
    const tp_rule *written = rule->rule;
    if (rule->from->count == 0 && counted_mask(rule) != group_mask(rule))
        return tp_fail_input(err, "%s: line %u: a tensor without a source needs a count for each placeholder",
                             written->recipe_name, (unsigned)written->json->line);
    if (count_combinations(rule) > TP_MOST_COUNTER_VALUES)
        return tp_fail_input(err, "%s: line %u: the counts of the placeholders are over the limit of %d",
                             written->recipe_name, (unsigned)written->json->line, TP_MOST_COUNTER_VALUES);
    return 0;
}

/* Where the rule has met no tensor, it lacks one, or else it needs none and gets an empty group. */
static int fill_gaps(tp_matching *m, tp_active_rule *rule, tp_error *err)
{
    unsigned mask = counted_mask(rule);
    uint64_t combinations = count_combinations(rule);
    if (rule->condition_varies || rule->from->count == 0)
        TP_TRY(check_countable(rule, err));
    for (uint64_t index = 0, missing = 0; index < combinations && missing < MOST_MISSING; index++) {
        tp_group group = {.rule = rule};
        tp_string key;
        bool applies;
        TP_TRY(tp_bind_combination(m->arena, mask, rule->counts, index, &group.bindings, err));
        TP_TRY(holds(m, rule, &group.bindings, &applies, err));
        TP_TRY(make_key(m, rule, mask, &group.bindings, &key, err));
        if (!applies || tp_map_find(&m->covered, key, NULL))
            continue;
        if (rule->from->count == 0) {
            TP_TRY(TP_PUSH(m->arena, &m->groups, err, group));
            continue;
        }
        missing++;
        int status = tp_fail_missing(m->arena, rule->rule, &rule->from->items[0], &group.bindings, err);
        TP_TRY(tp_problems_absorb(&m->problems, status, err));
    }
    return 0;
}

static int match_all(tp_matching *m, const tp_model *source, tp_error *err)
{
    for (size_t i = 0; i < source->tensors.count; i++)
        TP_TRY(tp_problems_absorb(&m->problems, match_tensor(m, source->tensors.items[i], err), err));
    for (tp_active_rule *rule = m->rules.items; rule != TP_END(&m->rules); rule++)
        if (rule->required || rule->from->count == 0)
            TP_TRY(tp_problems_absorb(&m->problems, fill_gaps(m, rule, err), err));
    return 0;
}

int tp_match_tensors(tp_matching *matching, const tp_model *source, tp_error *err)
{
    TP_TRY(tp_activate_rules(matching->arena, matching->run, &matching->rules, err));
    int status = match_all(matching, source, err);
    tp_buffer_free(&matching->key);
    return status;
}

int tp_recipe_count_misfits(const tp_recipe_run *run, const tp_model *source, size_t *count, tp_error *err)
{
    tp_arena scratch = {0};
    tp_matching matching = {.arena = &scratch, .run = run, .problems.arena = &scratch};
    int status = tp_match_tensors(&matching, source, err);
    *count = matching.problems.lines.count;
    tp_arena_free(&scratch);
    return status;
}
