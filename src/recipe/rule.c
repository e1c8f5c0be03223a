/* From a rule's JSON to its patterns. */
#include "recipe/rule.h"

enum {
    MOST_TENSORS_A_SIDE = 64
};

int tp_check_keys(const tp_json *object, const char *what, const char *const *known, tp_error *err)
{
    if (!tp_json_is(object, TP_JSON_OBJECT))
        return tp_fail_input(err, "line %u: %s is an object, not %s", (unsigned)object->line, what,
                             tp_json_kind_name(object));
    for (size_t i = 0; i < tp_json_count(object); i++) {
        tp_suggestion suggestion = {.word = tp_json_key(object, i).data};
        const char *const *key = known;
        for (; *key && strcmp(*key, suggestion.word) != 0; key++)
            tp_suggest(&suggestion, *key);
        if (!*key)
            return tp_fail_input(err, "line %u: %s has the unknown key '%s'%s",
                                 (unsigned)object->items[2 * i].line, what, suggestion.word,
                                 tp_suggestion_text(&suggestion).text);
    }
    return 0;
}

/* The axes begin after the first colon that ends the text or has a blank after it: "kernel:0" is a name. */
static const char *find_axes_colon(const char *text)
{
    const char *colon = strchr(text, ':');
    while (colon && colon[1] && !strchr(" \t(", colon[1]))
        colon = strchr(colon + 1, ':');
    return colon;
}

static int parse_pattern(tp_arena *arena, const char *text, tp_rule *rule, tp_pattern *pattern, tp_error *err)
{
    const char *colon = find_axes_colon(text);
    tp_string name = {text, colon ? (size_t)(colon - text) : strlen(text)};
    const char *stray = colon ? NULL : strchr(text, ':');
    if (stray && strchr(stray, ' '))
        return tp_fail_input(err, "put a space between the colon and the axes");
    while (colon && name.size && name.data[name.size - 1] == ' ')
        name.size--;
    pattern->axes_text = colon ? colon + 1 + strspn(colon + 1, " \t") : "...";
    TP_TRY(tp_name_parse(arena, name, rule, pattern, err));
    return tp_axes_parse(arena, pattern->axes_text, rule, &pattern->axes, err);
}

static int parse_side(tp_arena *arena, const tp_json *json, tp_rule *rule, tp_side *side, tp_error *err)
{
    bool is_list = tp_json_is(json, TP_JSON_ARRAY);
    size_t count = is_list ? tp_json_count(json) : json != NULL;
    if (count > MOST_TENSORS_A_SIDE)
        return tp_fail_input(err, "line %u: a side takes at most %d tensors", (unsigned)json->line,
                             MOST_TENSORS_A_SIDE);
    for (size_t i = 0; i < count; i++) {
        const tp_json *entry = is_list ? tp_json_at(json, i) : json;
        if (!tp_json_text(entry))
            return tp_fail_input(err, "line %u: a side is a string, a list of strings or null, not %s",
                                 (unsigned)entry->line, tp_json_kind_name(entry));
        tp_pattern pattern = {0};
        int status = parse_pattern(arena, entry->text, rule, &pattern, err);
        TP_TRY(tp_error_at(err, status, "line %u: in \"%s\"", (unsigned)entry->line, entry->text));
        TP_TRY(TP_PUSH(arena, side, err, pattern));
    }
    return 0;
}

static int prepend_stacked_axes(tp_arena *arena, const tp_rule *rule, tp_pattern *pattern, tp_error *err)
{
    tp_axes axes = {.term_count = pattern->axes.term_count};
    for (size_t i = 0; i < rule->placeholders.count; i++)
        if ((pattern->placeholders & rule->stacked) >> i & 1) {
            int axis = tp_rule_find_axis(rule, rule->placeholders.items[i]);
            TP_TRY(
                TP_PUSH(arena, &axes.items, err, (tp_axis_item){axis, pattern->stacked_count++, -1, false}));
        }
    for (size_t i = 0; i < pattern->axes.items.count; i++) {
        tp_axis_item item = pattern->axes.items.items[i];
        item.dim += pattern->stacked_count;
        TP_TRY(TP_PUSH(arena, &axes.items, err, item));
    }
    axes.dim_count = pattern->axes.dim_count + pattern->stacked_count;
    pattern->axes = axes;
    return 0;
}

static int settle_placeholders(tp_arena *arena, tp_rule *rule, tp_error *err)
{
    for (size_t i = 0; i < rule->placeholders.count; i++)
        rule->stacked |= tp_rule_find_axis(rule, rule->placeholders.items[i]) >= 0 ? 1U << i : 0;
    for (tp_side *side = rule->sides; side < rule->sides + 2; side++)
        for (size_t i = 0; i < side->count; i++) {
            if ((side->items[i].placeholders ^ side->items[0].placeholders) & ~rule->stacked)
                return tp_fail_input(err, "line %u: the names of one side must use the same placeholders",
                                     (unsigned)rule->json->line);
            TP_TRY(prepend_stacked_axes(arena, rule, &side->items[i], err));
        }
    return 0;
}

static bool has_key(const tp_json *object, const char *key)
{
    for (size_t i = 0; i < tp_json_count(object); i++)
        if (tp_string_is(tp_json_key(object, i), key))
            return true;
    return false;
}

int tp_rule_parse(tp_arena *arena, const tp_json *json, tp_rule *rule, tp_error *err)
{
    static const char *const keys[] = {"a",        "b",        "when",    "add", "scale",
                                       "fallback", "optional", "comment", NULL};
    TP_TRY(tp_check_keys(json, "a rule", keys, err));
    rule->json = json;
    TP_TRY(parse_side(arena, tp_json_get(json, "a"), rule, &rule->sides[0], err));
    TP_TRY(parse_side(arena, tp_json_get(json, "b"), rule, &rule->sides[1], err));
    /* Dropping a tensor takes an explicit null, so that a forgotten side cannot lose data. */
    if (!has_key(json, "a") || !has_key(json, "b") || rule->sides[0].count + rule->sides[1].count == 0)
        return tp_fail_input(err, "line %u: a rule needs both \"a\" and \"b\", of which one may be null",
                             (unsigned)json->line);
    return settle_placeholders(arena, rule, err);
}
