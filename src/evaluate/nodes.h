/* Following a candidate's error through the graph, to see at which nodes it enters. */
#ifndef TP_EVALUATE_NODES_H
#define TP_EVALUATE_NODES_H

#include "run/graph.h"
#include "run/samples.h"
#include "tensorpress/evaluate.h"

enum {
    TP_TRACED_SAMPLES = 16 /* the most; they are spread evenly */
};

/* Fills in the candidate's nodes: one for each float tensor that both graphs have under one name. */
int tp_trace_nodes(tp_arena *arena, const tp_run_graph *original, const tp_run_graph *candidate,
                   const tp_samples *samples, const tp_context *context, tp_evaluated_model *figures,
                   tp_error *err);

#endif
