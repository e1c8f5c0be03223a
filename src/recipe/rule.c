/* From a rule's JSON to its patterns. */
#include "recipe/rule.h"

#include "base/buffer.h"
#include "base/checked.h"

enum {
    MOST_TENSORS_A_SIDE = 64,
    MOST_REPLACEMENTS = 256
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

static const char *find_name(const tp_recipe *recipe, tp_string name)
{
    char key[64];
    if (name.size >= sizeof key)
        return NULL;
    memcpy(key, name.data, name.size);
    key[name.size] = '\0';
    return tp_json_text(tp_recipe_member(recipe, "names", key));
}

/* False once `budget` replacements are spent, as names that hold each other would. */
static bool spell_out(const tp_recipe *recipe, const char *text, unsigned *budget, tp_buffer *out)
{
    while (*text) {
        size_t length = *text == '<' ? strcspn(text, ">") : 0;
        const char *meaning =
            length && text[length] ? find_name(recipe, (tp_string){text + 1, length - 1}) : NULL;
        if (!meaning)
            tp_buffer_add(out, text, 1);
        else if ((*budget)-- == 0 || !spell_out(recipe, meaning, budget, out))
            return false;
        text += meaning ? length + 1 : 1;
    }
    return true;
}

int tp_recipe_spell_out(tp_arena *arena, const tp_recipe *recipe, const char *text, const char **spelt,
                        tp_error *err)
{
    tp_buffer out = {0};
    unsigned budget = MOST_REPLACEMENTS;
    bool ended = spell_out(recipe, text, &budget, &out);
    *spelt = tp_buffer_keep(&out, arena);
    if (!ended)
        return tp_fail_input(err, "the \"names\" hold one another without end");
    return *spelt ? 0 : tp_fail_memory(err);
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
    pattern->name_text = tp_arena_copy(arena, name.data, name.size);
    if (!pattern->name_text)
        return tp_fail_memory(err);
    pattern->axes_text = colon ? colon + 1 + strspn(colon + 1, " \t") : "...";
    TP_TRY(tp_name_parse(arena, name, rule, pattern, err));
    return tp_axes_parse(arena, pattern->axes_text, rule, &pattern->axes, err);
}

static int parse_side(tp_arena *arena, const tp_recipe *recipe, const tp_json *json, tp_rule *rule,
                      tp_side *side, tp_error *err)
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
        const char *text;
        int status = tp_recipe_spell_out(arena, recipe, entry->text, &text, err);
        if (status == 0)
            status = parse_pattern(arena, text, rule, &pattern, err);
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
    for (size_t i = 0; i < rule->placeholders.count; i++) {
        const char *name = rule->placeholders.items[i];
        rule->stacked |= tp_rule_find_axis(rule, name) >= 0 ? 1U << i : 0;
        rule->computed |= tp_json_get(tp_json_get(rule->json, "numbers"), name) ? 1U << i : 0;
    }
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

static int parse_arithmetic(tp_rule *rule, tp_error *err)
{
    const tp_json *function = tp_json_get(rule->json, "apply"), *scales = tp_json_get(rule->json, "scale");
    rule->fills = tp_json_get(rule->json, "fill") != NULL;
    rule->exponentiates = function != NULL;
    if (function && !tp_string_is(tp_json_string(function), "exp"))
        return tp_fail_input(err, "line %u: \"apply\" takes only \"exp\"", (unsigned)function->line);
    if (!tp_json_is(scales, TP_JSON_ARRAY))
        return 0;
    size_t pieces = 0;
    for (size_t i = 0; i < rule->sides[1].count; i++)
        pieces += tp_max(rule->sides[1].items[i].axes.term_count, 1);
    if (tp_json_count(scales) != pieces || function || tp_json_get(rule->json, "add"))
        return tp_fail_input(err,
                             "line %u: a list of scales has one for each term or tensor of side b, here %zu, "
                             "and goes with neither \"add\" nor \"apply\"",
                             (unsigned)scales->line, pieces);
    return 0;
}

int tp_rule_parse(tp_arena *arena, const tp_recipe *recipe, const tp_json *json, tp_rule *rule, tp_error *err)
{
    static const char *const keys[] = {"a",    "b",       "when",     "add",      "scale",   "apply",
                                       "fill", "numbers", "fallback", "optional", "comment", NULL};
    TP_TRY(tp_check_keys(json, "a rule", keys, err));
    rule->json = json;
    TP_TRY(parse_side(arena, recipe, tp_json_get(json, "a"), rule, &rule->sides[0], err));
    TP_TRY(parse_side(arena, recipe, tp_json_get(json, "b"), rule, &rule->sides[1], err));
    /* Dropping a tensor takes an explicit null, so that a forgotten side cannot lose data. */
    if (!has_key(json, "a") || !has_key(json, "b") || rule->sides[0].count + rule->sides[1].count == 0)
        return tp_fail_input(err, "line %u: a rule needs both \"a\" and \"b\", of which one may be null",
                             (unsigned)json->line);
    TP_TRY(parse_arithmetic(rule, err));
    return settle_placeholders(arena, rule, err);
}
