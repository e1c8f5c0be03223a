/* Where the values of a checkpoint go. A variable is reached through reads, identities and calls, in several
 * MetaGraphs and functions, and it may be stored under two keys. All such places form one family. */
#ifndef TP_OPTIMIZE_FAMILIES_H
#define TP_OPTIMIZE_FAMILIES_H

#include "optimize/pass.h"

typedef struct tp_family {
    struct tp_family *parent;
    const tp_bundle_entry *entry; /* one of its keys; NULL if it has none */
    const tp_node *stranger;      /* a node that does more with the values than to move or multiply them */
    bool is_operand[2];           /* of a matrix product, on the left and on the right */
    const char *obstacle;         /* for the pass to use */
} tp_family;

typedef struct tp_function_call {
    size_t caller, callee; /* graphs */
    tp_node *node;
} tp_function_call;

typedef struct tp_families {
    tp_family **nodes;   /* by graph, then by node */
    tp_family *keys;     /* by entry of the bundle */
    tp_messages objects; /* the checkpoint's, which the MetaGraphs number alike */
    TP_VECTOR(tp_function_call) calls;
} tp_families;

/* Whether a pass can bear what a node does with its first input, so that it is no stranger to that. */
typedef bool (*tp_bears_fn)(const tp_node *node);

/* The model has a bundle. */
int tp_families_trace(const tp_pass_job *job, tp_bears_fn bears, tp_families *families, tp_error *err);

/* The place of an object's key. NULL if it has none. */
tp_family *tp_object_place(const tp_bundle *bundle, const tp_families *families, uint64_t object);

/* The family of any of the places above. */
tp_family *tp_family_of(tp_family *place);

/* Loaders do not run the initializer of a variable that is restored, so its value does not matter. */
bool tp_is_initializer(const tp_node *node);

bool tp_is_matrix_product(const tp_node *node);

#endif
