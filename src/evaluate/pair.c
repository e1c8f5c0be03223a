#include "evaluate/pair.h"

#include <inttypes.h>

#include "base/checked.h"

#define HALF_MASK 65000.0F /* the largest float16, less what may be added to it */
#define SMALLEST_FILL 1e4F /* the least that models fill masked places with */

int tp_ports_match(tp_arena *arena, const tp_ports *ours, const tp_ports *theirs, size_t **places,
                   const tp_port **missing, tp_error *err)
{
    size_t shared = 0;
    *missing = NULL;
    if (!(*places = TP_NEW_ARRAY(arena, size_t, ours->count + 1)))
        return tp_fail_memory(err);
    for (size_t i = 0; i < ours->count; i++) {
        const tp_port *port = &ours->items[i], *like = tp_ports_find(theirs, port->name);
        if (!like && port->alias)
            like = tp_ports_find(theirs, port->alias);
        (*places)[i] = like ? (size_t)(like - theirs->items) : i;
        shared += like != NULL;
        if (!like && !*missing)
            *missing = port;
    }
    if (shared == 0 && ours->count == theirs->count)
        *missing = NULL;
    return 0;
}

int tp_runner_open(tp_arena *arena, const tp_run_graph *graph, const tp_samples *samples,
                   const tp_graph_request *request, const tp_context *context, tp_runner *runner,
                   tp_error *err)
{
    const tp_port *missing;
    *runner = (tp_runner){graph, samples, .result_count = graph->outputs.count + request->watched_count};
    TP_TRY(tp_ports_match(arena, &graph->inputs, &samples->inputs, &runner->feeds, &missing, err));
    if (missing)
        return tp_fail_input(err, "%s: it needs the input '%s', which the original does not have",
                             graph->name, missing->name);
    return graph->load(graph, arena, request, context, &runner->session, err);
}

/* Other tools' float16 models take float16 too. */
static int fit_input(tp_arena *arena, const tp_port *port, tp_array *input, tp_error *err)
{
    if (input->type != port->type && tp_type_is_float(input->type) && tp_type_is_float(port->type))
        TP_TRY(tp_array_cast(arena, input, port->type, input, err));
    if (input->type != port->type || !tp_port_takes(port, &input->shape))
        return tp_fail_input(err, "its input '%s' takes %s %s, but the original's is %s %s", port->name,
                             tp_array_type_name(port->type), tp_port_shape_text(port).text,
                             tp_array_type_name(input->type), tp_shape_text(&input->shape).text);
    return 0;
}

int tp_runner_read(const tp_runner *runner, uint64_t sample, tp_arena *arena, const tp_array **inputs,
                   tp_worker *worker, tp_error *err)
{
    const tp_ports *ports = &runner->graph->inputs;
    const tp_array *read;
    tp_array *fitted = TP_NEW_ARRAY(arena, tp_array, ports->count + 1);
    TP_TRY(fitted ? tp_samples_read(runner->samples, sample, arena, &read, worker, err)
                  : tp_fail_memory(err));
    for (size_t i = 0; i < ports->count; i++) {
        fitted[i] = read[runner->feeds[i]];
        TP_TRY(fit_input(arena, &ports->items[i], &fitted[i], err));
    }
    *inputs = fitted;
    return 0;
}

int tp_runner_run(const tp_runner *runner, uint64_t sample, tp_graph_observer observe, void *user,
                  tp_worker *worker, tp_error *err)
{
    tp_arena arena = {0};
    unsigned depth = worker->depth;
    const tp_array *inputs;
    int status = tp_runner_read(runner, sample, &arena, &inputs, worker, err);
    if (status == 0)
        status = runner->graph->run(runner->session, inputs, observe, user, worker, err);
    worker->depth = depth;
    tp_arena_free(&arena);
    return tp_error_at(err, status, "%s: sample %" PRIu64, runner->graph->name, sample);
}

int tp_floats_of(tp_arena *arena, const tp_array *array, tp_floats *floats, tp_error *err)
{
    tp_array wide = {0};
    if (tp_kernels_get()->decode[array->type])
        TP_TRY(tp_array_cast(arena, array, TP_TYPE_F32, &wide, err));
    *floats = (tp_floats){array->type, wide.shape, wide.count, wide.data};
    return 0;
}

int tp_ignore_result(void *user, size_t index, const tp_array *result, tp_error *err)
{
    (void)user, (void)index, (void)result, (void)err;
    return 0;
}

int tp_collect_result(void *user, size_t index, const tp_array *result, tp_error *err)
{
    const tp_result_store *c = user;
    return tp_floats_of(c->arena, result, &c->results[index], err);
}

int tp_runner_collect(const tp_runner *runner, uint64_t sample, tp_arena *arena, const tp_floats **results,
                      tp_worker *worker, tp_error *err)
{
    tp_result_store c = {arena, TP_NEW_ARRAY(arena, tp_floats, runner->result_count)};
    *results = c.results;
    return c.results ? tp_runner_run(runner, sample, tp_collect_result, &c, worker, err)
                     : tp_fail_memory(err);
}

typedef struct sample_loop {
    tp_task_fn task;
    void *job;
    tp_progress progress;
    uint64_t step;
} sample_loop;

static int take_turn(void *job, uint64_t sample, tp_worker *worker, tp_error *err)
{
    sample_loop *loop = job;
    TP_TRY(loop->task(loop->job, sample, worker, err));
    return tp_progress_advance(&loop->progress, loop->step, err);
}

int tp_runner_for_each(const tp_runner *runner, uint64_t count, const tp_context *context, tp_task_fn task,
                       void *job, tp_error *err)
{
    uint64_t step = tp_max(runner->samples->bytes, 1);
    sample_loop loop = {task, job, {context, "running", count * step, 0}, step};
    tp_context threads = *tp_context_or_default(context);
    if (runner->graph->uses_threads)
        threads.threads = 1;
    return tp_parallel_for(&threads, count, take_turn, &loop, err);
}

tp_error_sums tp_floats_error(const tp_floats *exact, const tp_floats *approximate, float smallest_mask)
{
    const float *a = exact->data, *b = approximate->data;
    tp_error_sums sums = tp_error_of(a, b, exact->count);
    if (sums.signal < (double)SMALLEST_FILL * SMALLEST_FILL && isfinite(sums.noise))
        return sums;
    sums = (tp_error_sums){0, 0};
    for (size_t i = 0; i < exact->count; i++) {
        bool is_mask = fabsf(a[i]) >= smallest_mask, is_filled = a[i] <= -SMALLEST_FILL && b[i] == a[i];
        if (is_filled || (is_mask && (a[i] < 0 ? -b[i] : b[i]) >= HALF_MASK))
            continue;
        sums.signal += is_mask ? 0 : (double)a[i] * a[i];
        sums.noise += ((double)a[i] - b[i]) * ((double)a[i] - b[i]);
    }
    return sums;
}

bool tp_floats_hold_nan(const tp_floats *floats)
{
    for (size_t i = 0; i < floats->count; i++)
        if (isnan(floats->data[i]))
            return true;
    return false;
}
