/* Embedding tables: the variables that are gathered from, and the stacks that they could share. */
#ifndef TP_OPTIMIZE_STACK_TABLES_H
#define TP_OPTIMIZE_STACK_TABLES_H

#include "optimize/families.h"

typedef struct tp_table_gather {
    size_t graph;
    tp_node *node;
    tp_edge variable; /* a resource handle, or a ref variable */
} tp_table_gather;

typedef struct tp_embedding_table {
    tp_family *family;
    TP_VECTOR(tp_table_gather) gathers; /* in the order of the graphs */
    tp_bundle_entries keys;             /* that it is stored under */
    const tp_node *initialized;         /* its variable that has an initializer, in the last MetaGraph */
    const char *obstacle;               /* why it cannot be stacked; NULL if it can */
    size_t stack;                       /* from 1, and the same for tables that can share one; else 0 */

    bool is_stacked; /* for the pass to set, as are the next two */
    uint64_t first_row;
    uint64_t new_rows;
} tp_embedding_table;

typedef struct tp_embedding_tables {
    tp_families families;
    TP_VECTOR(tp_embedding_table *) all;
    tp_embedding_table **by_key; /* by entry of the bundle; NULL for other variables */
    size_t stack_count;
} tp_embedding_tables;

/* Whether it takes rows of a variable by their ids, whenever those are ready. */
bool tp_is_table_gather(const tp_node *node);

/* The model has a bundle. */
int tp_tables_find(tp_pass_job *job, tp_embedding_tables *tables, tp_error *err);

/* The table that a place of tp_families belongs to, or NULL. `place` may be NULL. */
tp_embedding_table *tp_table_at(const tp_pass_job *job, const tp_embedding_tables *tables, tp_family *place);

/* resize.c: gives each stacked table its new number of rows, in all graphs and objects. */
int tp_tables_resize(tp_pass_job *job, const tp_embedding_tables *tables, tp_error *err);

/* resize.c: once their gathers are gone, has calls pass a stack where they passed an emptied table. */
int tp_tables_drop_from_calls(tp_pass_job *job, const tp_embedding_tables *tables, tp_error *err);

#endif
