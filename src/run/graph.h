/* A graph that can be run on a sample, whatever its format. run/onnx/ and run/interpreter/ make them. */
#ifndef TP_RUN_GRAPH_H
#define TP_RUN_GRAPH_H

#include "metric/range.h"
#include "run/array.h"

/* A value that a node computes from the inputs. */
typedef struct tp_graph_tensor {
    const char *name; /* the same value has the same name in the float model and in a quantized one */
    const char *node;
    const char *operation;
    TP_VECTOR(size_t) sources; /* the earlier tensors that its node reads */
    /* Its node does not round, and reads nothing but the sources and these. False where that is not known. */
    bool is_plain;
    TP_VECTOR(const tp_tensor *) constants;
    tp_range limits; /* at which it saturates, perhaps by design, as before a ReLU; {0, 0} if it does not */
} tp_graph_tensor;

/* What a session is for. `= {0}` gives the outputs alone. */
typedef struct tp_graph_request {
    const size_t *watched; /* tensors to give as well, as the nodes that read them see them */
    size_t watched_count;
    bool is_untouched; /* just as it will be served, for timing: nothing is watched, and nothing simulated */
} tp_graph_request;

/* Sees each result once, in any order. The outputs come first in `index`, and then the watched tensors. Of a
 * quantized tensor it sees the real values. The array is there only during the call. */
typedef int (*tp_graph_observer)(void *user, size_t index, const tp_array *result, tp_error *err);

typedef struct tp_run_graph tp_run_graph;

struct tp_run_graph {
    const char *name;   /* for messages */
    const char *engine; /* what runs it, such as "ONNX Runtime 1.24.2" */
    tp_ports inputs;    /* those that must be fed; a quantized one takes real values, as F32 */
    tp_ports outputs;   /* those that hold numbers */
    TP_VECTOR(tp_graph_tensor) tensors; /* in an order in which they can be computed */
    bool uses_threads;                  /* one run keeps all threads busy, so samples go one after another */
    bool hides_halves;                  /* an untouched session computes float16 nodes in float32 */

    /* The session lasts until `arena` is freed. Errors name the model. */
    int (*load)(const tp_run_graph *graph, tp_arena *arena, const tp_graph_request *request,
                const tp_context *context, const void **session, tp_error *err);

    /* `inputs` fit the graph's, and are in their order. Any thread may call it. The caller takes the worker's
     * scratch back, and puts the model's name and the sample before an error. */
    int (*run)(const void *session, const tp_array *inputs, tp_graph_observer observe, void *user,
               tp_worker *worker, tp_error *err);

    const void *state;
};

#endif
