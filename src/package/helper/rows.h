/* Finding out by running whether the rows of a batch get the answers that they get alone. */
#ifndef TP_PACKAGE_HELPER_ROWS_H
#define TP_PACKAGE_HELPER_ROWS_H

#include "package/helper/hints.h"
#include "package/trial.h"
#include "run/graph.h"

enum {
    TP_MOST_TRIED_VALUES = 1 << 24 /* in one row of all inputs */
};

/* Every input has a dynamic first dimension. `reason` gets a clause for any verdict but TP_ROWS_APART. */
tp_rows_verdict tp_try_rows(const tp_run_graph *graph, const void *session, const tp_trial_hints *hints,
                            tp_worker *worker, tp_error *reason);

/* Of all inputs, with `size` for their dynamic dimensions but the first; the largest number on overflow. */
uint64_t tp_count_row_values(const tp_ports *inputs, uint64_t size);

#endif
