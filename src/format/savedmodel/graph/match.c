/* Matching a pattern. The work is bounded by the pattern's size, whatever the graph is like. */
#include "format/savedmodel/graph/term.h"

#include "base/text.h"

enum {
    LONGEST_DETOUR = 64 /* identities in a row; a damaged graph may have a ring of them */
};

static bool match_term(tp_match *m, const tp_term *term, tp_edge edge);

tp_edge tp_edge_origin(const tp_dialect *dialect, tp_edge edge, bool through_casts)
{
    for (int step = 0; edge.node && step < LONGEST_DETOUR; step++) {
        const tp_node *node = edge.node;
        if (node->inputs.count != 1 || node->after.count || node->fed ||
            !(dialect->is_identity(node) || (through_casts && dialect->is_integer_cast(node))))
            break;
        edge = tp_node_input(node, 0);
    }
    return edge;
}

static bool refuse(tp_match *m, int kind, const tp_node *node, const char *expected)
{
    m->mismatch = (tp_match_failure){(unsigned)kind, node, expected, m->progress};
    return false;
}

/* Whether the node is just what its operator and its inputs say. */
static bool is_plain(tp_match *m, const tp_term *term, const tp_node *node)
{
    if (node->fed)
        return refuse(m, TP_UNMATCHED_FED, node, NULL);
    return node->after.count == 0 || term->may_wait || refuse(m, TP_UNMATCHED_CONTROL, node, NULL);
}

static bool match_literal(tp_match *m, const tp_term *term, const tp_node *node)
{
    const tp_literal *found = m->pattern->dialect->literal(node), *wanted = &term->literal;
    if (!found || found->rank != wanted->rank || found->count != wanted->count ||
        !found->text.data != !wanted->text.data || !tp_string_equal(found->text, wanted->text) ||
        memcmp(found->values, wanted->values, wanted->count * sizeof *wanted->values) != 0)
        return refuse(m, TP_UNMATCHED_CONSTANT, node, term->text);
    return is_plain(m, term, node);
}

static bool match_attributes(tp_match *m, const tp_term *term, const tp_node *node)
{
    const tp_dialect *dialect = m->pattern->dialect;
    for (size_t i = 0; i < term->attributes.count; i++)
        if (dialect->attribute(node, term->attributes.items[i].name) != term->attributes.items[i].value)
            return refuse(m, TP_UNMATCHED_ATTRIBUTE, node, term->attributes.items[i].name);
    for (const char *const *name = dialect->zero_by_default; *name; name++) {
        bool is_given = false;
        for (size_t i = 0; i < term->attributes.count; i++)
            is_given |= strcmp(term->attributes.items[i].name, *name) == 0;
        if (!is_given && dialect->attribute(node, *name) != 0)
            return refuse(m, TP_UNMATCHED_ATTRIBUTE, node, *name);
    }
    return true;
}

static bool match_operator(tp_match *m, const tp_term *term, tp_edge edge)
{
    const tp_node *node = edge.node;
    if (!tp_node_is(node, term->text) || node->inputs.count != term->inputs.count) {
        bool hides_more = node->after.count && m->pattern->dialect->is_identity(node);
        return refuse(m,
                      node->fed    ? TP_UNMATCHED_FED
                      : hides_more ? TP_UNMATCHED_CONTROL
                                   : TP_UNMATCHED_OPERATOR,
                      node, term->text);
    }
    if (edge.port != 0)
        return refuse(m, TP_UNMATCHED_PORT, node, NULL);
    m->progress++;
    if (!is_plain(m, term, node) || !match_attributes(m, term, node))
        return false;
    for (size_t i = 0; i < term->inputs.count; i++)
        if (!match_term(m, term->inputs.items[i], tp_node_input(node, i)))
            return false;
    return true;
}

static bool match_name(tp_match *m, const tp_term *term, tp_edge edge)
{
    const tp_term *definition = m->pattern->definitions[term->name];
    tp_edge *bound = &m->bound[term->name];
    bool names_node = definition || term->port >= 0;
    if (bound->node) {
        tp_edge known = tp_edge_origin(m->pattern->dialect, *bound, !term->exact);
        if (known.node != edge.node || (!names_node && known.port != edge.port))
            return refuse(m, TP_UNMATCHED_OTHER_VALUE, edge.node, known.node->name);
    } else if (definition && !match_term(m, definition, (tp_edge){edge.node, 0, NULL})) {
        return false;
    }
    if (names_node && edge.port != (term->port < 0 ? 0 : (uint32_t)term->port))
        return refuse(m, TP_UNMATCHED_PORT, edge.node, NULL);
    if (!bound->node)
        *bound = edge;
    return true;
}

static bool match_one(tp_match *m, const tp_term *term, tp_edge edge)
{
    edge = tp_edge_origin(m->pattern->dialect, edge, !term->exact);
    if (term->exact && term->kind == TP_TERM_NAME && m->pattern->definitions[term->name] &&
        m->pattern->dialect->is_integer_cast(edge.node))
        return refuse(m, TP_UNMATCHED_OPERATOR, edge.node, "no cast");
    switch (term->kind) {
    case TP_TERM_NAME:
        return match_name(m, term, edge);
    case TP_TERM_LITERAL:
        return match_literal(m, term, edge.node);
    case TP_TERM_OPERATOR:
        return match_operator(m, term, edge);
    default:
        return true;
    }
}

/* Of several alternatives that fail, the one that came furthest explains it. */
static bool match_term(tp_match *m, const tp_term *term, tp_edge edge)
{
    if (!term->otherwise)
        return match_one(m, term, edge);
    tp_match before = *m;
    if (match_one(m, term, edge))
        return true;
    tp_match_failure first = m->mismatch;
    *m = before;
    if (match_term(m, term->otherwise, edge))
        return true;
    if (first.progress >= m->mismatch.progress)
        m->mismatch = first;
    return false;
}

bool tp_match_at(tp_match *match, const char *name, tp_edge edge)
{
    tp_term term = {.kind = TP_TERM_NAME, .text = name, .port = -1};
    tp_match attempt = *match;
    if (!tp_map_find(&match->pattern->names, tp_string_of(name), &term.name))
        return refuse(match, TP_UNMATCHED_OPERATOR, edge.node, name);
    if (!match_one(&attempt, &term, edge)) {
        match->mismatch = attempt.mismatch;
        return false;
    }
    *match = attempt;
    return true;
}

tp_edge tp_match_edge(const tp_match *match, const char *name)
{
    size_t number;
    return tp_map_find(&match->pattern->names, tp_string_of(name), &number) ? match->bound[number]
                                                                            : (tp_edge){0};
}

const char *tp_match_failure_text(tp_arena *arena, const tp_match_failure *mismatch)
{
    const char *name = mismatch->node->name, *expected = mismatch->expected;
    switch (mismatch->kind) {
    case TP_UNMATCHED_OPERATOR:
        return tp_arena_printf(arena, "'%s' is a %s where the pattern has %s", name, mismatch->node->op,
                               expected);
    case TP_UNMATCHED_CONSTANT:
        return tp_arena_printf(arena, "'%s' is not the constant %s", name, expected);
    case TP_UNMATCHED_ATTRIBUTE:
        return tp_arena_printf(arena, "'%s' has another %s than the pattern", name, expected);
    case TP_UNMATCHED_OTHER_VALUE:
        return tp_arena_printf(arena, "'%s' is used where the pattern has '%s' again", name, expected);
    case TP_UNMATCHED_PORT:
        return tp_arena_printf(arena, "another output of '%s' is used than in the pattern", name);
    case TP_UNMATCHED_CONTROL:
        return tp_arena_printf(arena, "'%s' has a control dependency", name);
    default:
        return tp_arena_printf(arena, "'%s' is fed by the caller", name);
    }
}
