/* Running an original graph and a candidate on the same samples, and comparing their values. */
#ifndef TP_EVALUATE_PAIR_H
#define TP_EVALUATE_PAIR_H

#include "metric/error.h"
#include "run/graph.h"
#include "run/samples.h"

/* A loaded graph that takes the original's samples. */
typedef struct tp_runner {
    const tp_run_graph *graph;
    const tp_samples *samples;
    const void *session;
    size_t result_count;
    size_t *feeds; /* for each of its inputs, the place of that in a sample */
} tp_runner;

/* For each port of `ours`, the place of its like among `theirs`: by name, or by order if no name is shared.
 * `missing` gets the first that has none, or NULL. */
int tp_ports_match(tp_arena *arena, const tp_ports *ours, const tp_ports *theirs, size_t **places,
                   const tp_port **missing, tp_error *err);

int tp_runner_open(tp_arena *arena, const tp_run_graph *graph, const tp_samples *samples,
                   const tp_graph_request *request, const tp_context *context, tp_runner *runner,
                   tp_error *err);

/* Reads a sample into the arena, in the order and the types of the runner's graph. */
int tp_runner_read(const tp_runner *runner, uint64_t sample, tp_arena *arena, const tp_array **inputs,
                   tp_worker *worker, tp_error *err);

/* Reads and runs a sample. Errors name the graph and the sample. */
int tp_runner_run(const tp_runner *runner, uint64_t sample, tp_graph_observer observe, void *user,
                  tp_worker *worker, tp_error *err);

/* Values as floats, with the type that they had. One that is no tensor of real numbers has no data. */
typedef struct tp_floats {
    tp_type type;
    tp_shape shape;
    size_t count;
    const float *data;
} tp_floats;

int tp_floats_of(tp_arena *arena, const tp_array *array, tp_floats *floats, tp_error *err);

typedef struct tp_result_store {
    tp_arena *arena;
    tp_floats *results; /* has room for all */
} tp_result_store;

/* Two observers. The second's `user` is a tp_result_store. */
int tp_ignore_result(void *user, size_t index, const tp_array *result, tp_error *err);
int tp_collect_result(void *user, size_t index, const tp_array *result, tp_error *err);

/* The same as tp_runner_run(), but keeps the results in the arena. */
int tp_runner_collect(const tp_runner *runner, uint64_t sample, tp_arena *arena, const tp_floats **results,
                      tp_worker *worker, tp_error *err);

/* Calls `task` for samples [0, count), on all threads unless the engine needs those itself. */
int tp_runner_for_each(const tp_runner *runner, uint64_t count, const tp_context *context, tp_task_fn task,
                       void *job, tp_error *err);

/* Of two arrays of one shape. Where the original has an infinity or a huge value, as masks do, a value that
 * is as far out counts as neither signal nor noise. So does a large negative one that is the same in both.
 * Any other NaN or infinity leaves the noise not finite. */
tp_error_sums tp_floats_error(const tp_floats *exact, const tp_floats *approximate, float smallest_mask);

bool tp_floats_hold_nan(const tp_floats *floats);

#endif
