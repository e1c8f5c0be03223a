/* Parsing patterns. They are part of the program, so an error here is a programmer's. */
#include "format/savedmodel/graph/term.h"

#include <stdlib.h>

#include "base/text.h"

typedef struct pattern_parser {
    tp_arena *arena;
    tp_graph_pattern *pattern;
    const char *at;
    tp_error *err;
} pattern_parser;

static int parse_term(pattern_parser *p, const tp_term **term);

static int fail(const pattern_parser *p, const char *expected)
{
    return tp_fail(p->err, TP_ERR_ARGUMENT, "pattern: expected %s at '%.30s'", expected, p->at);
}

static bool accept(pattern_parser *p, char symbol)
{
    p->at += strspn(p->at, " ");
    bool found = *p->at == symbol;
    p->at += found;
    return found;
}

static int expect(pattern_parser *p, const char *symbol)
{
    return accept(p, *symbol) ? 0 : fail(p, symbol);
}

static int parse_word(pattern_parser *p, const char **word)
{
    p->at += strspn(p->at, " ");
    size_t length = strspn(p->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_/");
    if (length == 0)
        return fail(p, "a name");
    *word = tp_arena_copy(p->arena, p->at, length);
    p->at += length;
    return *word ? 0 : tp_fail_memory(p->err);
}

static int parse_integer(pattern_parser *p, int64_t *value)
{
    char *end;
    *value = strtoll(p->at, &end, 10);
    if (end == p->at)
        return fail(p, "a number");
    p->at = end;
    return 0;
}

static int number_name(pattern_parser *p, const char *name, size_t *number)
{
    tp_map *names = &p->pattern->names;
    if (tp_map_find(names, tp_string_of(name), number))
        return 0;
    *number = names->count;
    return *number < TP_PATTERN_MOST_NAMES ? tp_map_put(p->arena, names, tp_string_of(name), *number, p->err)
                                           : fail(p, "fewer names");
}

static int parse_literal(pattern_parser *p, tp_term *term)
{
    const char *start = p->at;
    tp_literal *literal = &term->literal;
    if (accept(p, '"')) {
        *literal = (tp_literal){.count = 1, .text = {p->at, strcspn(p->at, "\"")}};
        p->at += literal->text.size;
        TP_TRY(expect(p, "\""));
    } else {
        literal->rank = accept(p, '[');
        do
            TP_TRY(parse_integer(p, &literal->values[literal->count++]));
        while (literal->rank && literal->count < TP_LITERAL_MOST_VALUES && accept(p, ','));
        TP_TRY(literal->rank ? expect(p, "]") : 0);
    }
    term->kind = TP_TERM_LITERAL;
    term->text = tp_arena_copy(p->arena, start, (size_t)(p->at - start));
    return term->text ? 0 : tp_fail_memory(p->err);
}

static int parse_attributes(pattern_parser *p, tp_term *term)
{
    do {
        tp_term_attribute attribute;
        TP_TRY(parse_word(p, &attribute.name));
        TP_TRY(expect(p, "="));
        TP_TRY(parse_integer(p, &attribute.value));
        TP_TRY(TP_PUSH(p->arena, &term->attributes, p->err, attribute));
    } while (accept(p, ','));
    return expect(p, "}");
}

static int parse_operator(pattern_parser *p, tp_term *term)
{
    term->kind = TP_TERM_OPERATOR;
    term->may_wait = accept(p, '^');
    TP_TRY(accept(p, '{') ? parse_attributes(p, term) : 0);
    TP_TRY(expect(p, "("));
    if (accept(p, ')'))
        return 0;
    do {
        const tp_term *input;
        TP_TRY(parse_term(p, &input));
        TP_TRY(TP_PUSH(p->arena, &term->inputs, p->err, input));
    } while (accept(p, ','));
    return expect(p, ")");
}

static int parse_named(pattern_parser *p, tp_term *term)
{
    TP_TRY(parse_word(p, &term->text));
    if (*p->at && strchr("({^", *p->at))
        return parse_operator(p, term);
    if (strcmp(term->text, "_") == 0)
        return 0;
    int64_t port = -1;
    TP_TRY(accept(p, ':') ? parse_integer(p, &port) : 0);
    term->kind = TP_TERM_NAME;
    term->port = (int)port;
    return number_name(p, term->text, &term->name);
}

static int parse_term(pattern_parser *p, const tp_term **term)
{
    tp_term *made = TP_NEW(p->arena, tp_term);
    if (!(*term = made))
        return tp_fail_memory(p->err);
    made->exact = accept(p, '=');
    TP_TRY(*p->at && strchr("\"[-0123456789", *p->at) ? parse_literal(p, made) : parse_named(p, made));
    return accept(p, '|') ? parse_term(p, &made->otherwise) : 0;
}

int tp_pattern_compile(tp_arena *arena, const tp_dialect *dialect, const char *text,
                       const tp_graph_pattern **pattern, tp_error *err)
{
    pattern_parser p = {arena, TP_NEW(arena, tp_graph_pattern), tp_arena_strdup(arena, text), err};
    if (!p.pattern || !p.at)
        return tp_fail_memory(err);
    p.pattern->dialect = dialect;
    *pattern = p.pattern;
    while (*p.at) {
        const char *name;
        size_t number;
        TP_TRY(parse_word(&p, &name));
        TP_TRY(number_name(&p, name, &number));
        TP_TRY(p.pattern->definitions[number] ? fail(&p, "one definition for a name") : expect(&p, "="));
        TP_TRY(parse_term(&p, &p.pattern->definitions[number]));
        if (!accept(&p, '\n') && *p.at)
            return fail(&p, "the end of the line");
    }
    return 0;
}
