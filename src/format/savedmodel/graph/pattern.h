/* Patterns: named expressions that are matched backward from a result.
 *
 *     ix = Where(NotEqual(e, ""))
 *     h  = StringToHashBucketFast(GatherNd(e, ix))
 *
 *   Op(a, b)       output 0 of such a node, with just these inputs and no control edge; Op1/Op2 for either
 *   Op{k=1}(a)     the same with an attribute. Those of the dialect's `zero_by_default` are otherwise 0
 *   Op^(a)         the same, but it may have control edges, which the rewrite must carry over
 *   name, name:1   the same value at each use. With a definition, it is output 0, or 1, of what that matches
 *   _              anything
 *   3, [0, 1], ""  a constant of that rank and value; integers may be of any width
 *   a | b          the first that matches
 *   =a             with no cast in between. Otherwise the match looks through integer casts, as it does
 *                  through identities */
#ifndef TP_FORMAT_SAVEDMODEL_GRAPH_PATTERN_H
#define TP_FORMAT_SAVEDMODEL_GRAPH_PATTERN_H

#include "format/savedmodel/graph/graph.h"

enum {
    TP_PATTERN_MOST_NAMES = 40,
    TP_LITERAL_MOST_VALUES = 4
};

/* A small constant: a few integers, or one string. */
typedef struct tp_literal {
    unsigned rank; /* 0 or 1 */
    size_t count;
    int64_t values[TP_LITERAL_MOST_VALUES];
    tp_string text; /* its `data` is NULL for integers */
} tp_literal;

/* What the matcher must ask a format. */
typedef struct tp_dialect {
    bool (*is_identity)(const tp_node *node);
    bool (*is_integer_cast)(const tp_node *node);
    const tp_literal *(*literal)(const tp_node *node);           /* NULL if it is none */
    int64_t (*attribute)(const tp_node *node, const char *name); /* 0 if absent */
    const char *const *zero_by_default; /* the attributes that change what an operator does; ends with NULL */
} tp_dialect;

typedef struct tp_graph_pattern tp_graph_pattern;

/* One definition a line. */
int tp_pattern_compile(tp_arena *arena, const tp_dialect *dialect, const char *text,
                       const tp_graph_pattern **pattern, tp_error *err);

/* The condition that failed. */
typedef struct tp_match_failure {
    enum {
        TP_UNMATCHED_OPERATOR,
        TP_UNMATCHED_CONSTANT,
        TP_UNMATCHED_ATTRIBUTE,
        TP_UNMATCHED_OTHER_VALUE,
        TP_UNMATCHED_PORT,
        TP_UNMATCHED_CONTROL,
        TP_UNMATCHED_FED,
    } kind;
    const tp_node *node;
    const char *expected;
    size_t progress; /* terms that had matched */
} tp_match_failure;

/* Start from `{.pattern = ...}`. Matches build on one another: a name keeps what it was bound to. */
typedef struct tp_match {
    const tp_graph_pattern *pattern;
    tp_edge bound[TP_PATTERN_MOST_NAMES];
    size_t progress;
    tp_match_failure mismatch; /* of the last call that failed */
} tp_match;

/* Matches the definition of `name` against `edge`. A failure binds nothing. */
bool tp_match_at(tp_match *match, const char *name, tp_edge edge);

/* No edge if the name is not bound. */
tp_edge tp_match_edge(const tp_match *match, const char *name);

/* "'a/NotEqual' is not ..." NULL when memory runs out. */
const char *tp_match_failure_text(tp_arena *arena, const tp_match_failure *mismatch);

/* Where a value comes from, behind identities, and behind integer casts too if asked. */
tp_edge tp_edge_origin(const tp_dialect *dialect, tp_edge edge, bool through_casts);

#endif
