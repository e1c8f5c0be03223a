#include "evaluate/breakdown.h"

#include "evaluate/pair.h"

typedef enum health {
    FINITE,
    HOLDS_INFINITY,
    HOLDS_NAN,
} health;

typedef struct checkup {
    const tp_run_graph *graph;
    health *tensors;
} checkup;

static int examine(void *user, size_t index, const tp_array *result, tp_error *err)
{
    const checkup *c = user;
    if (index < c->graph->outputs.count || !tp_type_is_float(result->type))
        return 0;
    tp_arena arena = {0};
    tp_floats values;
    int status = tp_floats_of(&arena, result, &values, err);
    if (status == 0 && !isfinite(tp_kernels_get()->max_magnitude(values.data, values.count)))
        c->tensors[index - c->graph->outputs.count] =
            tp_floats_hold_nan(&values) ? HOLDS_NAN : HOLDS_INFINITY;
    tp_arena_free(&arena);
    return status;
}

/* Goes back from a tensor for as long as a source is in this state. */
static size_t follow_back(const checkup *c, size_t tensor, health state)
{
    for (size_t i = 0; i < c->graph->tensors.items[tensor].sources.count;) {
        size_t source = c->graph->tensors.items[tensor].sources.items[i++];
        if (c->tensors[source] == state) {
            tensor = source;
            i = 0;
        }
    }
    return tensor;
}

/* An output that is in the worst state. Infinities elsewhere may be masks. */
static bool find_worst_output(const checkup *c, size_t *worst)
{
    health state = FINITE;
    for (size_t i = 0; i < c->graph->tensors.count; i++)
        if (c->tensors[i] > state && tp_ports_find(&c->graph->outputs, c->graph->tensors.items[i].name)) {
            state = c->tensors[i];
            *worst = i;
        }
    return state != FINITE;
}

static const char *describe(tp_arena *arena, const checkup *c)
{
    size_t output = 0;
    if (!find_worst_output(c, &output))
        return "";
    size_t first = follow_back(c, output, c->tensors[output]), origin = follow_back(c, first, HOLDS_INFINITY);
    const tp_graph_tensor *start = &c->graph->tensors.items[first],
                          *before = &c->graph->tensors.items[origin];
    if (origin == first)
        return tp_arena_printf(arena, "; that starts at node '%s' (%s)", start->node, start->operation);
    return tp_arena_printf(arena, "; that starts at node '%s' (%s), with an infinity from node '%s' (%s)",
                           start->node, start->operation, before->node, before->operation);
}

static int run_checkup(tp_arena *scratch, checkup *c, const tp_samples *samples, uint64_t sample,
                       const tp_context *context, tp_worker *worker, tp_error *err)
{
    size_t count = c->graph->tensors.count, *all = TP_NEW_ARRAY(scratch, size_t, count + 1);
    tp_runner runner;
    c->tensors = TP_NEW_ARRAY(scratch, health, count + 1);
    if (!all || !c->tensors)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        all[i] = i;
    tp_graph_request request = {.watched = all, .watched_count = count};
    TP_TRY(tp_runner_open(scratch, c->graph, samples, &request, context, &runner, err));
    return tp_runner_run(&runner, sample, examine, c, worker, err);
}

int tp_find_breakdown(tp_arena *arena, const tp_run_graph *graph, const tp_samples *samples, uint64_t sample,
                      const tp_context *context, const char **cause, tp_error *err)
{
    tp_arena scratch = {0};
    tp_worker worker = {0};
    checkup c = {graph, NULL};
    int status = run_checkup(&scratch, &c, samples, sample, context, &worker, err);
    if (status == 0 && !(*cause = describe(arena, &c)))
        status = tp_fail_memory(err);
    tp_worker_free(&worker);
    tp_arena_free(&scratch);
    return status;
}
