/* Name templates: "[model.]layers.{i}.mlp.{p:weight|bias}". */
#include "recipe/rule.h"

/* Several wildcards in one name can take polynomial time to rule out. No real name comes near this. */
enum {
    MATCH_STEPS = 100000
};

typedef struct name_parser {
    tp_arena *arena;
    const char *at;
    const char *end;
    tp_error *err;
} name_parser;

/* The text up to one of `stops` or the end, with escapes resolved. */
static int take_text(name_parser *p, const char *stops, const char **text)
{
    char *out = tp_arena_alloc(p->arena, (size_t)(p->end - p->at) + 1, 1);
    *text = out;
    if (!out)
        return tp_fail_memory(p->err);
    while (p->at < p->end && !strchr(stops, *p->at)) {
        p->at += *p->at == '\\' && p->at + 1 < p->end;
        *out++ = *p->at++;
    }
    return 0;
}

static bool take(name_parser *p, char c)
{
    bool found = p->at < p->end && *p->at == c;
    p->at += found;
    return found;
}

static int take_choices(name_parser *p, tp_name_part *part)
{
    do {
        const char *choice = NULL;
        if (!take(p, '*'))
            TP_TRY(take_text(p, "|{}[]", &choice));
        TP_TRY(TP_PUSH(p->arena, &part->choices, p->err, choice));
    } while (take(p, '|'));
    return 0;
}

static int parse_optional(name_parser *p, tp_name_part *part)
{
    TP_TRY(take_choices(p, part));
    if (!take(p, ']'))
        return tp_fail_input(p->err, "a '[' is not closed");
    if (!part->choices.items[0])
        return tp_fail_input(p->err, "the first choice is the one that is written, and cannot be '*'");
    return part->choices.count == 1 ? TP_PUSH(p->arena, &part->choices, p->err, "") : 0;
}

static int parse_placeholder(name_parser *p, tp_rule *rule, tp_name_part *part)
{
    const char *name;
    TP_TRY(take_text(p, ":{}[]. ", &name));
    bool has_choices = take(p, ':');
    TP_TRY(has_choices ? take_choices(p, part) : TP_PUSH(p->arena, &part->choices, p->err, NULL));
    part->any_text = has_choices && !part->choices.items[0];
    if (!take(p, '}') || !*name)
        return tp_fail_input(p->err, "a '{' needs a name and a closing '}'");

    size_t index = 0;
    while (index < rule->placeholders.count && strcmp(rule->placeholders.items[index], name) != 0)
        index++;
    if (index == TP_RULE_MAX_PLACEHOLDERS)
        return tp_fail_input(p->err, "a rule takes at most %d placeholders", TP_RULE_MAX_PLACEHOLDERS);
    part->placeholder = (int)index;
    return index < rule->placeholders.count ? 0 : TP_PUSH(p->arena, &rule->placeholders, p->err, name);
}

static int parse_part(name_parser *p, tp_rule *rule, tp_name_part *part)
{
    if (take(p, '{'))
        return parse_placeholder(p, rule, part);
    if (take(p, '['))
        return parse_optional(p, part);
    const char *literal;
    TP_TRY(take_text(p, "{}[]", &literal));
    if (!*literal)
        return tp_fail_input(p->err, "a '%c' closes nothing", *p->at);
    return TP_PUSH(p->arena, &part->choices, p->err, literal);
}

int tp_name_parse(tp_arena *arena, tp_string text, tp_rule *rule, tp_pattern *pattern, tp_error *err)
{
    name_parser p = {arena, text.data, text.data + text.size, err};
    if (text.size == 0)
        return tp_fail_input(err, "the name is empty");
    while (p.at < p.end) {
        tp_name_part part = {.placeholder = -1};
        if (pattern->parts.count == TP_PATTERN_MAX_ITEMS)
            return tp_fail_input(err, "a name takes at most %d parts", TP_PATTERN_MAX_ITEMS);
        TP_TRY(parse_part(&p, rule, &part));
        TP_TRY(TP_PUSH(arena, &pattern->parts, err, part));
        pattern->placeholders |= part.placeholder < 0 ? 0 : 1U << part.placeholder;
    }
    return 0;
}

typedef struct matcher {
    const tp_pattern *pattern;
    unsigned numeric;
    tp_bindings *bindings;
    unsigned steps;
} matcher;

static bool match_from(matcher *m, size_t index, const char *name);

/* Lets part `index` take `length` characters, and matches the rest. */
static bool match_with(matcher *m, size_t index, const char *name, size_t length)
{
    int placeholder = m->pattern->parts.items[index].placeholder;
    if (placeholder < 0)
        return match_from(m, index + 1, name + length);
    tp_string *value = &m->bindings->values[placeholder], before = *value;
    *value = (tp_string){name, length};
    if ((!before.data || tp_string_equal(before, *value)) && match_from(m, index + 1, name + length))
        return true;
    *value = before;
    return false;
}

static size_t longest_wildcard(const matcher *m, const tp_name_part *part, const char *name)
{
    if (part->placeholder >= 0 && (m->numeric >> part->placeholder & 1))
        return strspn(name, "0123456789");
    return strcspn(name, part->any_text ? "" : ".");
}

static bool match_from(matcher *m, size_t index, const char *name)
{
    if (index == m->pattern->parts.count)
        return !*name;
    const tp_name_part *part = &m->pattern->parts.items[index];
    for (size_t i = 0; i < part->choices.count && m->steps++ < MATCH_STEPS; i++) {
        const char *choice = part->choices.items[i];
        if (choice && tp_starts_with(name, choice) && match_with(m, index, name, strlen(choice)))
            return true;
        for (size_t length = choice ? 0 : longest_wildcard(m, part, name); length && m->steps++ < MATCH_STEPS;
             length--)
            if (match_with(m, index, name, length))
                return true;
    }
    return false;
}

bool tp_name_match(const tp_pattern *pattern, const char *name, unsigned numeric, tp_bindings *bindings)
{
    *bindings = (tp_bindings){0};
    return match_from(&(matcher){pattern, numeric, bindings, 0}, 0, name);
}

const char *tp_name_render(tp_arena *arena, const tp_rule *rule, const tp_pattern *pattern,
                           const tp_bindings *bindings)
{
    tp_buffer name = {0};
    for (size_t i = 0; i < pattern->parts.count; i++) {
        const tp_name_part *part = &pattern->parts.items[i];
        tp_string value = part->placeholder < 0 ? (tp_string){0} : bindings->values[part->placeholder];
        if (value.data)
            tp_buffer_add(&name, value.data, value.size);
        else if (part->choices.items[0])
            tp_buffer_add_text(&name, part->choices.items[0]);
        else
            tp_buffer_printf(&name, "{%s}", rule->placeholders.items[part->placeholder]);
    }
    return tp_buffer_keep(&name, arena);
}
