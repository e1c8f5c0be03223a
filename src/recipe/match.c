#include "recipe/match.h"

#include <inttypes.h>

#include "base/checked.h"

/* A config may claim any number of layers. This many missing tensors make the point. */
enum {
    MOST_MISSING = 2000
};

/* The rule and the values of the placeholders in `mask`, as a map's key. Empty when memory runs out. */
static tp_string key_of(tp_arena *arena, const tp_active_rule *rule, unsigned mask,
                        const tp_bindings *bindings)
{
    tp_buffer key = {0};
    tp_buffer_add_le(&key, (uintptr_t)rule, sizeof(uintptr_t));
    for (unsigned i = 0; i < TP_RULE_MAX_PLACEHOLDERS; i++)
        if (mask >> i & 1) {
            tp_buffer_add(&key, bindings->values[i].data, bindings->values[i].size);
            tp_buffer_add_le(&key, 0, 1);
        }
    tp_string copy = {key.failed ? NULL : tp_arena_copy(arena, key.data, key.size), key.size};
    tp_buffer_free(&key);
    return copy;
}

/* The placeholders that tell a rule's groups apart. */
static unsigned group_mask(const tp_active_rule *rule)
{
    return rule->from->items[0].placeholders & ~rule->rule->stacked;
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

static int add_member(tp_matching *m, tp_active_rule *rule, const tp_member *member, tp_error *err)
{
    TP_TRY(check_counts(rule, member, err));
    tp_string key = key_of(m->arena, rule, group_mask(rule), &member->bindings);
    tp_string counted = key_of(m->arena, rule, counted_mask(rule), &member->bindings);
    if (!key.data || !counted.data)
        return tp_fail_memory(err);
    size_t index = m->groups.count;
    if (!tp_map_find(&m->group_index, key, &index)) {
        TP_TRY(TP_PUSH(m->arena, &m->groups, err, (tp_group){.rule = rule, .bindings = member->bindings}));
        TP_TRY(tp_map_put(m->arena, &m->group_index, key, index, err));
        TP_TRY(tp_map_put(m->arena, &m->covered, counted, 0, err));
    }
    return TP_PUSH(m->arena, &m->groups.items[index].members, err, *member);
}

static int match_tensor(tp_matching *m, const tp_tensor *tensor, tp_error *err)
{
    const tp_rule *taken_by = NULL;
    for (tp_active_rule *rule = m->rules.items; rule != TP_END(&m->rules); rule++)
        for (size_t pattern = 0; pattern < rule->from->count; pattern++) {
            tp_member member = {.tensor = tensor, .pattern = pattern};
            if (!tp_name_match(&rule->from->items[pattern], tensor->name, rule->numeric, &member.bindings))
                continue;
            if (taken_by && !rule->is_fallback)
                return tp_fail_input(err, "tensor '%s' matches two rules, at line %u and line %u",
                                     tensor->name, (unsigned)taken_by->json->line,
                                     (unsigned)rule->rule->json->line);
            taken_by = rule->is_fallback ? taken_by : rule->rule;
            TP_TRY(add_member(m, rule, &member, err));
        }
    return taken_by ? 0 : tp_fail_input(err, "tensor '%s' is unknown: no rule matches it", tensor->name);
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

static int find_missing(tp_matching *m, const tp_active_rule *rule, tp_error *err)
{
    unsigned mask = counted_mask(rule);
    uint64_t combinations = 1;
    for (unsigned i = 0; i < TP_RULE_MAX_PLACEHOLDERS; i++)
        if ((mask >> i & 1) && !tp_multiply(combinations, rule->counts[i], &combinations))
            combinations = UINT64_MAX;
    for (uint64_t index = 0, missing = 0; index < combinations && missing < MOST_MISSING; index++) {
        tp_bindings bindings = {0};
        TP_TRY(tp_bind_combination(m->arena, mask, rule->counts, index, &bindings, err));
        tp_string key = key_of(m->arena, rule, mask, &bindings);
        if (!key.data)
            return tp_fail_memory(err);
        if (tp_map_find(&m->covered, key, NULL))
            continue;
        missing++;
        int status = tp_fail_missing(m->arena, rule->rule, &rule->from->items[0], &bindings, err);
        TP_TRY(tp_problems_absorb(&m->problems, status, err));
    }
    return 0;
}

int tp_match_tensors(tp_matching *matching, const tp_model *source, tp_error *err)
{
    for (size_t i = 0; i < source->tensors.count; i++)
        TP_TRY(tp_problems_absorb(&matching->problems, match_tensor(matching, source->tensors.items[i], err),
                                  err));
    for (size_t i = 0; i < matching->rules.count; i++)
        if (matching->rules.items[i].required)
            TP_TRY(find_missing(matching, &matching->rules.items[i], err));
    return 0;
}
