/* How often each operator occurs in a graph, for `inspect`. */
#ifndef TP_FORMAT_OPERATOR_COUNTS_H
#define TP_FORMAT_OPERATOR_COUNTS_H

#include "base/map.h"
#include "codec/json_writer.h"

typedef struct tp_operator_count {
    const char *name;
    uint64_t count;
} tp_operator_count;

/* `= {0}` is empty. */
typedef struct tp_operator_counts {
    TP_VECTOR(tp_operator_count) list;
    tp_map index;
} tp_operator_counts;

/* Borrows `name`, which is NULL if memory ran out. */
int tp_operator_counts_add(tp_arena *arena, tp_operator_counts *counts, const char *name, tp_error *err);

/* The most frequent first, and no longer in the order of adding. Nothing can be added afterwards. */
void tp_operator_counts_sort(tp_operator_counts *counts);

/* As an object. */
void tp_operator_counts_put(const tp_operator_counts *counts, tp_json_writer *json);

#endif
