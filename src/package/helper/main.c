/* tensorpress-onnx LIBRARY MODEL, as started by the library. It frees nothing, and ends with its trial. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/helper.h"
#include "evaluate/pair.h"
#include "package/config.h"
#include "package/helper/rows.h"
#include "run/onnx/graph.h"
#include "run/onnx/library.h"

static bool can_feed(const tp_run_graph *graph)
{
    for (const tp_port *input = graph->inputs.items; input != TP_END(&graph->inputs); input++)
        if (!tp_kernels_get()->decode[input->type] ||
            (tp_type_is_float(input->type) && !tp_kernels_get()->encode[input->type]))
            return false;
    return graph->outputs.count && tp_count_row_values(&graph->inputs, 1) <= TP_MOST_TRIED_VALUES;
}

static int run_on_zeros(tp_arena *arena, const tp_run_graph *graph, const void *session, tp_worker *worker,
                        tp_error *err)
{
    tp_array *inputs = TP_NEW_ARRAY(arena, tp_array, graph->inputs.count + 1);
    if (!inputs)
        return tp_fail_memory(err);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        tp_port sample = graph->inputs.items[i];
        void *zeros;
        tp_config_choose_sample(sample.dims, sample.rank, sample.type);
        tp_shape shape = tp_port_shape(&sample, 1);
        TP_TRY(tp_array_new(arena, sample.type, &shape, &inputs[i], &zeros, err));
    }
    return graph->run(session, inputs, tp_ignore_result, NULL, worker, err);
}

/* An edited model goes by its file's name, beside which its external data lies. */
static int open_source(tp_arena *arena, const char *path, uint64_t edited_bytes, const tp_source **source,
                       tp_error *err)
{
    if (edited_bytes == 0)
        return tp_source_open(arena, path, source, err);
    char *bytes = tp_arena_alloc(arena, edited_bytes, 1);
    if (!bytes || !(*source = tp_source_of_memory(arena, path, bytes, edited_bytes)))
        return tp_fail_memory(err);
    if (!tp_helper_receive(TP_HELPER_SOCKET, bytes, edited_bytes))
        _exit(EXIT_FAILURE);
    return 0;
}

/* Nothing more is sent, so the wait ends when the parent is gone. */
static void *end_with_parent(void *unused)
{
    (void)unused;
    (void)tp_helper_receive(TP_HELPER_SOCKET, &(char){0}, 1);
    _exit(EXIT_FAILURE);
}

static int load(tp_arena *arena, const char *path, const tp_trial_request *request,
                const tp_run_graph **graph, const void **session, tp_trial_hints *hints, tp_error *err)
{
    static tp_context context;
    context.threads = (unsigned)request->threads;
    tp_read_request file = {.options = &(tp_open_options){0}, .context = &context};
    pthread_t watcher;
    TP_TRY(open_source(arena, path, request->edited_bytes, &file.source, err));
    (void)pthread_create(&watcher, NULL, end_with_parent, NULL);
    TP_TRY(tp_model_new(arena, &file.model, err));
    file.model->format = &tp_format_onnx;
    TP_TRY(tp_format_onnx.read(&file, err));
    TP_TRY(tp_onnx_graph_open(arena, tp_onnx_of(file.model), path, graph, err));
    if (request->tries_rows)
        TP_TRY(tp_find_trial_hints(arena, tp_onnx_of(file.model), hints, err));
    return (*graph)->load(*graph, arena, &(tp_graph_request){.is_untouched = true}, &context, session, err);
}

static void report(const tp_trial_report *trial)
{
    (void)tp_helper_send(TP_HELPER_SOCKET, trial, sizeof *trial);
}

static void take_steps(const char *path, const tp_trial_request *request, tp_trial_report *trial)
{
    tp_arena arena = {0};
    tp_worker worker = {0};
    const tp_run_graph *graph;
    const void *session;
    tp_trial_hints hints = {0};
    if (load(&arena, path, request, &graph, &session, &hints, &trial->failures[TP_TRIAL_LOAD]) < 0 ||
        !can_feed(graph))
        return;
    trial->step = TP_TRIAL_ZEROS;
    report(trial);
    (void)run_on_zeros(&arena, graph, session, &worker, &trial->failures[TP_TRIAL_ZEROS]);
    if (!request->tries_rows)
        return;
    trial->step = TP_TRIAL_ROWS;
    report(trial);
    trial->verdict = tp_try_rows(graph, session, &hints, &worker, &trial->failures[TP_TRIAL_ROWS]);
}

int main(int count, char **words)
{
    static tp_trial_report trial;
    tp_trial_request request;
    if (count != 3 || !tp_helper_greet() || !tp_helper_receive(TP_HELPER_SOCKET, &request, sizeof request)) {
        (void)fputs("tensorpress-onnx is started by tensorpress, and is of no use by itself\n", stderr);
        return 2;
    }
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    (void)setenv(TP_ORT_VARIABLE, words[1], 1);
    take_steps(words[2], &request, &trial);
    trial.is_over = true;
    report(&trial);
    _exit(EXIT_SUCCESS);
}
