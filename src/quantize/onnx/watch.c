/* Running the samples through the float model. */
#include <inttypes.h>

#include "base/checked.h"
#include "quantize/onnx/job.h"
#include "run/onnx/graph.h"
#include "run/onnx/session.h"

typedef struct watcher {
    const tp_onnx_job *job;
    tp_graph_observer observe;
    void *user;
    bool at_once;
    uint64_t sample;
} watcher;

int tp_onnx_open_samples(tp_onnx_job *job, tp_error *err)
{
    TP_TRY(tp_onnx_graph_open(job->arena, job->flow.onnx, job->model->location, &job->graph, err));
    TP_TRY(tp_samples_open(job->arena, &job->options.calibration, &job->graph->inputs, job->files,
                           job->context, &job->samples, err));
    return tp_reference_new(job->arena, job->graph, &job->samples, job->context, &job->reference, err);
}

static int see_result(void *user, size_t index, const tp_array *result, tp_error *err)
{
    const watcher *w = user;
    size_t outputs = w->job->graph->outputs.count;
    return index < outputs ? tp_reference_keep(w->job->reference, w->sample, index, result, err)
                           : w->observe(w->user, index - outputs, result, err);
}

static int run_sample(watcher *w, const tp_ort_session *session, tp_error *err)
{
    tp_arena scratch = {0};
    tp_worker worker = {0};
    const tp_array *inputs;
    int status = tp_samples_read(&w->job->samples, w->sample, &scratch, &inputs, &worker, err);
    tp_worker_free(&worker);
    if (status == 0)
        status = tp_ort_run(session, inputs, see_result, w, err);
    tp_arena_free(&scratch);
    return tp_error_at(err, status, "sample %" PRIu64, w->sample);
}

static int run_samples(tp_arena *scratch, watcher *w, const tp_names *values, tp_error *err)
{
    const tp_onnx_job *job = w->job;
    const tp_ort_session *session;
    tp_ort_request request = {job->graph->name, &job->graph->inputs, .saves_memory = true,
                              .observes_at_once = w->at_once};
    for (size_t i = 0; i < job->graph->outputs.count; i++)
        TP_TRY(TP_PUSH(scratch, &request.results, err, job->graph->outputs.items[i].name));
    for (size_t i = 0; i < values->count; i++)
        TP_TRY(TP_PUSH(scratch, &request.results, err, values->items[i]));
    TP_TRY(tp_ort_open(scratch, job->flow.onnx->root, &request, job->context, &session, err));
    uint64_t step = tp_max(job->samples.bytes, 1);
    tp_progress progress = {job->context, "calibrating", step * job->samples.count, 0};
    for (; w->sample < job->samples.count; w->sample++) {
        TP_TRY(run_sample(w, session, err));
        TP_TRY(tp_progress_advance(&progress, step, err));
    }
    return 0;
}

int tp_onnx_watch(const tp_onnx_job *job, const tp_names *values, tp_graph_observer observe, void *user,
                  bool at_once, tp_error *err)
{
    tp_arena scratch = {0};
    watcher w = {job, observe, user, at_once, 0};
    int status = values->count ? run_samples(&scratch, &w, values, err) : 0;
    tp_arena_free(&scratch);
    return status;
}
