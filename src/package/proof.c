/* The inputs are made up, and ONNX Runtime crashes on some, as on an integer division by zero. So the trial
 * runs in a process of its own. */
#include "package/proof.h"

#include "base/isolate.h"
#include "evaluate/pair.h"
#include "package/config.h"
#include "package/rows.h"
#include "run/onnx/graph.h"
#include "run/onnx/library.h"

typedef enum trial_step {
    STEP_LOAD,
    STEP_ZEROS,
    STEP_ROWS,
    STEP_COUNT
} trial_step;

typedef struct trial {
    const tp_onnx *onnx;
    const char *name;
    unsigned threads;
    bool tries_rows;

    trial_step step;               /* the last that was begun */
    tp_error failures[STEP_COUNT]; /* of each; the status is 0 where there was none */
    tp_rows_verdict verdict;
} trial;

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

static void take_steps(tp_arena *arena, trial *t, tp_worker *worker)
{
    const tp_run_graph *graph;
    const void *session;
    if (tp_onnx_graph_open(arena, t->onnx, t->name, &graph, &t->failures[STEP_LOAD]) < 0 ||
        graph->load(graph, arena, &(tp_graph_request){.is_untouched = true},
                    &(tp_context){.threads = t->threads}, &session, &t->failures[STEP_LOAD]) < 0 ||
        !can_feed(graph))
        return;
    t->step = STEP_ZEROS;
    (void)run_on_zeros(arena, graph, session, worker, &t->failures[STEP_ZEROS]);
    if (!t->tries_rows)
        return;
    t->step = STEP_ROWS;
    t->verdict = tp_try_rows(graph, session, worker, &t->failures[STEP_ROWS]);
}

static void run_trial(void *state)
{
    tp_arena arena = {0};
    tp_worker worker = {0};
    take_steps(&arena, state, &worker);
    tp_worker_free(&worker);
    tp_arena_free(&arena);
}

/* This engine has no GPU, and so lacks some of the kernels that the server's will have. */
static int report_load(const tp_error *failure, const tp_package_options *options, const tp_context *context,
                       tp_remarks *remarks, tp_error *err)
{
    if (failure->status != TP_ERR_INPUT && failure->status != TP_ERR_UNSUPPORTED) {
        *err = *failure;
        return failure->status;
    }
    if (options->kind != TP_INSTANCE_GPU)
        return tp_mismatch(context, err, "%s; if the server's ONNX Runtime can load it, give --no-run",
                           failure->message);
    tp_note(remarks, "not run, since it does not load on a CPU: %s", failure->message);
    return 0;
}

static int report_run(const trial *t, const char *engine, const tp_package_options *options,
                      const tp_context *context, tp_remarks *remarks, tp_error *err)
{
    const tp_error *failure = &t->failures[STEP_ZEROS];
    if (t->step == STEP_LOAD)
        tp_note(remarks, "loads in %s, but was not run: its inputs or outputs are no numbers, or too many",
                engine);
    else if (failure->status == 0)
        tp_note(remarks, "loads and runs in %s", engine);
    else if (!options->warmup)
        tp_note(remarks, "loads, but fails on zeros of the sizes in the sample request: %s",
                failure->message);
    else
        return tp_mismatch(
            context, err,
            "Triton would not load the model, since it fails on the warm-up's zeros: %s; leave "
            "out --warmup, or fix the dynamic sizes with --shape",
            failure->message);
    return 0;
}

static int settle_doubt(const trial *t, tp_interface *interface, tp_arena *arena, tp_error *err)
{
    interface->rows_mixed = t->verdict == TP_ROWS_MIXED;
    interface->rows_stayed_apart = t->verdict == TP_ROWS_APART;
    interface->doubt = NULL;
    if (interface->rows_stayed_apart)
        return 0;
    interface->doubt = tp_arena_printf(
        arena, "%s%s", interface->rows_mixed ? "" : "made-up rows could not show that a batch is safe: ",
        t->failures[t->step].message);
    return interface->doubt ? 0 : tp_fail_memory(err);
}

int tp_prove_model(const tp_onnx *onnx, const char *name, const tp_package_options *options,
                   const tp_context *context, tp_interface *interface, tp_remarks *remarks, tp_error *err)
{
    const tp_ort *ort;
    int status = tp_ort_load(&ort, err);
    if (status == TP_ERR_UNSUPPORTED)
        tp_note(remarks, "not run, for lack of ONNX Runtime; 'pip install onnxruntime' has that done");
    if (status < 0)
        return status == TP_ERR_UNSUPPORTED ? 0 : status;

    trial t = {onnx, name, tp_context_threads(context), .verdict = TP_ROWS_UNTRIED};
    const char *crash;
    t.tries_rows = !interface->mixer && interface->inputs.count && !tp_interface_find_unbatched(interface) &&
                   (!options->has_max_batch_size || options->max_batch_size > 1);
    TP_TRY(tp_isolate(context, run_trial, &t, sizeof t, &crash, err));
    if (crash)
        tp_error_set(&t.failures[t.step], TP_ERR_INPUT, "%s crashed (%s)", ort->name, crash);
    if (t.failures[STEP_LOAD].status < 0)
        return report_load(&t.failures[STEP_LOAD], options, context, remarks, err);
    TP_TRY(report_run(&t, ort->name, options, context, remarks, err));
    return t.tries_rows && t.step != STEP_LOAD ? settle_doubt(&t, interface, onnx->arena, err) : 0;
}
