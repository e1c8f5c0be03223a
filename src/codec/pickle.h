/* Python's pickle, protocols 2 to 5, parsed into inert nodes. Nothing is imported and nothing is called: a
 * call is only a node that says what would have been called, and with what.
 *
 * Nodes form a graph, not a tree. One node can be reached by many paths, and from itself. */
#ifndef TP_CODEC_PICKLE_H
#define TP_CODEC_PICKLE_H

#include "base/source.h"

#define TP_PICKLE_MAX_MEMORY 200000000 /* for the nodes of one pickle: over 200,000 tensors */
#define TP_PICKLE_MAX_OPCODES 30000000
#define TP_PICKLE_MAX_LOADED 4096 /* longer text and bytes stay in the source */

typedef enum tp_pickle_kind {
    TP_PICKLE_NONE,
    TP_PICKLE_BOOL,
    TP_PICKLE_INTEGER,
    TP_PICKLE_FLOAT,
    TP_PICKLE_OPAQUE,   /* a registered extension, or an integer beyond 64 bits */
    TP_PICKLE_TEXT,     /* UTF-8 */
    TP_PICKLE_BYTES,    /* also Python 2's str */
    TP_PICKLE_GLOBAL,   /* its text is "module.name" */
    TP_PICKLE_SEQUENCE, /* a tuple, a list or a set */
    TP_PICKLE_DICT,
    TP_PICKLE_OBJECT,     /* the result of a call */
    TP_PICKLE_PERSISTENT, /* a reference to something outside; `arguments` is its id */
} tp_pickle_kind;

typedef struct tp_pickle tp_pickle;
typedef TP_VECTOR(tp_pickle *) tp_pickle_list;

struct tp_pickle {
    tp_pickle_kind kind;
    bool keyed; /* `items` alternate between keys and values */
    void *note; /* on a container or an object, free for the caller to use as it walks the graph */
    union {
        int64_t integer; /* of a bool too */
        double real;
        struct {
            tp_string text;  /* followed by a NUL; the data is NULL if it was too long to load */
            uint64_t offset; /* of those bytes in the source */
        };
        struct {
            tp_pickle_list items; /* an object can have them too, as an OrderedDict does */
            tp_pickle *callable;
            tp_pickle *arguments;
            tp_pickle *state;
        };
    };
};

typedef struct tp_pickle_result {
    tp_pickle *root;
    tp_pickle_list persistent; /* every such node, reachable or not */
    uint64_t end;              /* the offset after the pickle */
} tp_pickle_result;

int tp_pickle_parse(tp_arena *arena, const tp_source *source, uint64_t offset, tp_pickle_result *result,
                    tp_error *err);

/* All of these accept NULL and nodes of any kind, and then find nothing. So they can be chained. */
bool tp_pickle_is(const tp_pickle *node, tp_pickle_kind kind);
bool tp_pickle_is_true(const tp_pickle *node);
bool tp_pickle_u64(const tp_pickle *node, uint64_t *value);

/* Of text, bytes or a global. NULL if it is too long, or holds a NUL. */
const char *tp_pickle_text(const tp_pickle *node);
bool tp_pickle_text_is(const tp_pickle *node, const char *text);

/* Items of a sequence, or keys and values in turn. */
size_t tp_pickle_count(const tp_pickle *node);
tp_pickle *tp_pickle_at(const tp_pickle *node, size_t index);

/* The value under a key, in linear time. */
tp_pickle *tp_pickle_get(const tp_pickle *node, const char *key);

/* "module.name" of what an object calls; "" if that is not a global. */
const char *tp_pickle_callee(const tp_pickle *node);
tp_pickle *tp_pickle_arguments(const tp_pickle *node);
tp_pickle *tp_pickle_argument(const tp_pickle *node, size_t index);
tp_pickle *tp_pickle_state(const tp_pickle *node);

/* The contents of a Python bytes object, however the protocol spelt it, as a range of `*source`. That is the
 * pickle's own source, or a new one in `arena`. */
int tp_pickle_open_bytes(tp_arena *arena, const tp_source *pickle, const tp_pickle *node,
                         const tp_source **source, uint64_t *offset, uint64_t *size, tp_error *err);

#endif
