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

typedef struct tp_families {
    tp_family **nodes; /* by graph, then by node */
    tp_family *keys;   /* by entry of the bundle */
} tp_families;

/* The model has a bundle. */
int tp_families_trace(const tp_pass_job *job, tp_families *families, tp_error *err);

/* The family of any of the places above. */
tp_family *tp_family_of(tp_family *place);

bool tp_is_matrix_product(const tp_node *node);

#endif
