/* The one way to measure how far a graph's outputs lie from the original's. */
#ifndef TP_EVALUATE_REFERENCE_H
#define TP_EVALUATE_REFERENCE_H

#include "run/graph.h"
#include "run/samples.h"
#include "tensorpress/outputs.h"

/* The original's outputs. As many as fit in 16 MB are kept, so that it need not run again for each candidate,
 * nor stay in memory beside one. The rest are computed anew. */
typedef struct tp_reference tp_reference;

/* Runs nothing yet. It borrows the graph, and copies `samples`, which were opened for that graph's inputs; so
 * a lower `count` means the first ones. */
int tp_reference_new(tp_arena *arena, const tp_run_graph *original, const tp_samples *samples,
                     const tp_context *context, tp_reference **reference, tp_error *err);

/* For a job that runs the original anyway: hands over one output, which saves a run once a sample has all.
 * Any thread may call it. */
int tp_reference_keep(tp_reference *reference, uint64_t sample, size_t output, const tp_array *values,
                      tp_error *err);

/* Loads the candidate, runs every sample, and unloads it. `measured` is in `arena`. A candidate that gives
 * NaN is a result, with a `problem`; an original that does is an error. `request` may be NULL. */
int tp_reference_measure(tp_arena *arena, tp_reference *reference, const tp_run_graph *candidate,
                         const tp_graph_request *request, tp_measured_outputs *measured, tp_error *err);

/* Adds to the problem, if there is one, at which node it starts. That takes one more run of one sample. */
int tp_reference_explain(tp_arena *arena, const tp_reference *reference, const tp_run_graph *candidate,
                         tp_measured_outputs *measured, tp_error *err);

#endif
