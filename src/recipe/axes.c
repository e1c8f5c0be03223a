/* Axis patterns:
 *
 *     axes   = { sum }
 *     sum    = factor { "+" factor }
 *     factor = NAME | NUMBER | "..." | "(" { sum } ")"
 */
#include "recipe/rule.h"

typedef struct axes_parser {
    tp_arena *arena;
    const char *at;
    tp_rule *rule;
    tp_axes *axes;
    tp_error *err;
} axes_parser;

static int parse_sum(axes_parser *p, unsigned depth);

static bool take(axes_parser *p, const char *token)
{
    p->at += strspn(p->at, " \t");
    bool found = tp_starts_with(p->at, token);
    p->at += found ? strlen(token) : 0;
    return found;
}

int tp_rule_find_axis(const tp_rule *rule, const char *name)
{
    for (size_t i = 0; i < rule->axes.count; i++)
        if (strcmp(rule->axes.items[i].name, name) == 0)
            return (int)i;
    return -1;
}

static int parse_axis(axes_parser *p, int *index)
{
    size_t length = strspn(p->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    if (length == 0)
        return *p->at ? tp_fail_input(p->err, "expected an axis at '%s'", p->at)
                      : tp_fail_input(p->err, "the axes end early: a ')' or an axis is missing");
    tp_rule_axis axis = {tp_arena_copy(p->arena, p->at, length), 0};
    if (!axis.name)
        return tp_fail_memory(p->err);
    p->at += length;
    if (tp_is_digit(*axis.name) &&
        (*axis.name == '0' || !tp_parse_u64(tp_string_of(axis.name), &axis.length) ||
         axis.length > TP_MAX_VALUES))
        return tp_fail_input(p->err, "'%s' is neither a name nor a length", axis.name);
    *index = tp_rule_find_axis(p->rule, axis.name);
    if (*index >= 0)
        return 0;
    if (p->rule->axes.count == TP_RULE_MAX_AXES)
        return tp_fail_input(p->err, "a rule takes at most %d axes", TP_RULE_MAX_AXES);
    *index = (int)p->rule->axes.count;
    return TP_PUSH(p->arena, &p->rule->axes, p->err, axis);
}

static int parse_factor(axes_parser *p, unsigned depth)
{
    if (depth > TP_MAX_NESTING || p->axes->items.count == TP_PATTERN_MAX_ITEMS)
        return tp_fail_input(p->err, "a tensor takes at most %d axes", TP_PATTERN_MAX_ITEMS);
    if (take(p, "(")) {
        while (!take(p, ")"))
            TP_TRY(parse_sum(p, depth + 1));
        return 0;
    }
    tp_axis_item item = {TP_ELLIPSIS, p->axes->dim_count, -1, depth > 0};
    if (!take(p, "..."))
        TP_TRY(parse_axis(p, &item.axis));
    return TP_PUSH(p->arena, &p->axes->items, p->err, item);
}

/* Makes the items from `first` on the sum's next term. */
static int close_term(axes_parser *p, size_t first)
{
    if (first == p->axes->items.count)
        return tp_fail_input(p->err, "a term of the sum is empty");
    for (size_t i = first; i < p->axes->items.count; i++) {
        tp_axis_item *item = &p->axes->items.items[i];
        if (item->axis == TP_ELLIPSIS || item->term >= 0)
            return tp_fail_input(p->err, "a sum cannot hold %s", item->term >= 0 ? "another sum" : "'...'");
        item->term = (int)p->axes->term_count;
    }
    p->axes->term_count++;
    return 0;
}

static int parse_sum(axes_parser *p, unsigned depth)
{
    size_t first = p->axes->items.count;
    TP_TRY(parse_factor(p, depth));
    if (!take(p, "+"))
        return 0;
    if (p->axes->term_count)
        return tp_fail_input(p->err, "a tensor takes at most one sum");
    TP_TRY(close_term(p, first));
    do {
        first = p->axes->items.count;
        TP_TRY(parse_factor(p, depth));
        TP_TRY(close_term(p, first));
    } while (take(p, "+"));
    return 0;
}

int tp_axes_parse(tp_arena *arena, const char *text, tp_rule *rule, tp_axes *axes, tp_error *err)
{
    axes_parser p = {arena, text, rule, axes, err};
    for (; take(&p, "") && *p.at; axes->dim_count++) {
        if (axes->dim_count == TP_MAX_RANK)
            return tp_fail_input(err, "a tensor takes at most %d dimensions", TP_MAX_RANK);
        TP_TRY(parse_sum(&p, 0));
    }
    size_t ellipses = 0;
    for (size_t i = 0; i < axes->items.count; i++)
        ellipses += axes->items.items[i].axis == TP_ELLIPSIS;
    return ellipses > 1 ? tp_fail_input(err, "a tensor takes at most one '...'") : 0;
}
