/* Finding out by running whether the rows of a batch get the answers that they get alone. */
#ifndef TP_PACKAGE_ROWS_H
#define TP_PACKAGE_ROWS_H

#include "run/graph.h"

enum {
    TP_MOST_TRIED_VALUES = 1 << 24 /* in one row of all inputs */
};

typedef enum tp_rows_verdict {
    TP_ROWS_APART,
    TP_ROWS_MIXED,
    TP_ROWS_UNTRIED, /* no made-up rows gave answers that tell */
} tp_rows_verdict;

/* Every input has a dynamic first dimension. `reason` gets a clause for any verdict but TP_ROWS_APART. */
tp_rows_verdict tp_try_rows(const tp_run_graph *graph, const void *session, tp_worker *worker,
                            tp_error *reason);

/* Of all inputs, with `size` for their dynamic dimensions but the first; the largest number on overflow. */
uint64_t tp_count_row_values(const tp_ports *inputs, uint64_t size);

#endif
