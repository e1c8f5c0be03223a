/* A compiled pattern, as its parser and its matcher see it. */
#ifndef TP_FORMAT_SAVEDMODEL_GRAPH_TERM_H
#define TP_FORMAT_SAVEDMODEL_GRAPH_TERM_H

#include "format/savedmodel/graph/pattern.h"

typedef struct tp_term tp_term;

typedef struct tp_term_attribute {
    const char *name;
    int64_t value;
} tp_term_attribute;

struct tp_term {
    enum {
        TP_TERM_ANY,
        TP_TERM_NAME,
        TP_TERM_LITERAL,
        TP_TERM_OPERATOR,
    } kind;
    const char *text; /* the name, the operators, or the literal as it was written */
    bool exact;
    const tp_term *otherwise;

    size_t name;
    int port; /* -1 if none is given */

    tp_literal literal;

    bool may_wait;
    TP_VECTOR(tp_term_attribute) attributes;
    TP_VECTOR(const tp_term *) inputs;
};

struct tp_graph_pattern {
    const tp_dialect *dialect;
    tp_map names;
    const tp_term *definitions[TP_PATTERN_MOST_NAMES]; /* NULL for a free name */
};

#endif
