/* Finding the node at which a graph's values stop being finite. */
#ifndef TP_EVALUATE_BREAKDOWN_H
#define TP_EVALUATE_BREAKDOWN_H

#include "run/graph.h"
#include "run/samples.h"

/* Runs one sample with every tensor in view. `cause` continues a sentence about the output, as in "; that
 * starts at node 'a' (Div)", and is "" if the output is finite. */
int tp_find_breakdown(tp_arena *arena, const tp_run_graph *graph, const tp_samples *samples, uint64_t sample,
                      const tp_context *context, const char **cause, tp_error *err);

#endif
