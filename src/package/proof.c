#include "package/proof.h"

#include <sys/wait.h>

#include "base/helper.h"
#include "package/trial.h"
#include "run/onnx/image.h"
#include "run/onnx/library.h"

/* A helper that is gone shows when its report is awaited. */
static int send_request(const tp_helper *helper, const tp_proof *proof, bool tries_rows, tp_error *err)
{
    const tp_message *root = proof->onnx->root;
    tp_trial_request request = {proof->is_edited ? tp_message_size(root) : 0,
                                tp_context_threads(proof->context), tries_rows};
    tp_arena scratch = {0};
    char *model = NULL;
    int status = proof->is_edited ? tp_onnx_encode(&scratch, root, proof->context, &model, err) : 0;
    if (status == 0 && tp_helper_send(helper->socket, &request, sizeof request))
        (void)tp_helper_send(helper->socket, model, request.edited_bytes);
    tp_arena_free(&scratch);
    return status;
}

/* A crash is the failure of the step that was begun. */
static int await_trial(tp_helper *helper, const char *engine, const tp_context *context,
                       tp_trial_report *trial, tp_error *err)
{
    for (tp_trial_report report; !trial->is_over; *trial = report) {
        TP_TRY(tp_helper_await(helper, context, err));
        if (!tp_helper_receive(helper->socket, &report, sizeof report))
            break;
    }
    int ending = tp_helper_stop(helper);
    if (!trial->is_over)
        tp_error_set(&trial->failures[trial->step], TP_ERR_INPUT, "%s crashed (%s)", engine,
                     WIFSIGNALED(ending) ? strsignal(WTERMSIG(ending)) : "Exited");
    return 0;
}

/* This engine has no GPU, and so lacks some of the kernels that the server's will have. */
static int report_load(const tp_proof *proof, const tp_error *failure, tp_error *err)
{
    if (failure->status != TP_ERR_INPUT && failure->status != TP_ERR_UNSUPPORTED) {
        *err = *failure;
        return failure->status;
    }
    if (proof->options->kind != TP_INSTANCE_GPU)
        return tp_mismatch(proof->context, err, "%s; if the server's ONNX Runtime can load it, give --no-run",
                           failure->message);
    tp_note(proof->remarks, "not run, since it does not load on a CPU: %s", failure->message);
    return 0;
}

static int report_run(const tp_proof *proof, const tp_trial_report *trial, const char *engine, tp_error *err)
{
    const tp_error *failure = &trial->failures[TP_TRIAL_ZEROS];
    if (trial->step == TP_TRIAL_LOAD)
        tp_note(proof->remarks,
                "loads in %s, but was not run: its inputs or outputs are no numbers, or too many", engine);
    else if (failure->status == 0)
        tp_note(proof->remarks, "loads and runs in %s", engine);
    else if (!proof->options->warmup)
        tp_note(proof->remarks, "loads, but fails on zeros of the sizes in the sample request: %s",
                failure->message);
    else
        return tp_mismatch(proof->context, err,
                           "Triton would not load the model, since it fails on the warm-up's zeros: %s; "
                           "leave out --warmup, or fix the dynamic sizes with --shape",
                           failure->message);
    return 0;
}

static int settle_doubt(const tp_trial_report *trial, tp_interface *interface, tp_arena *arena, tp_error *err)
{
    interface->rows_mixed = trial->verdict == TP_ROWS_MIXED;
    interface->rows_stayed_apart = trial->verdict == TP_ROWS_APART;
    interface->doubt = NULL;
    if (interface->rows_stayed_apart)
        return 0;
    interface->doubt = tp_arena_printf(
        arena, "%s%s", interface->rows_mixed ? "" : "made-up rows could not show that a batch is safe: ",
        trial->failures[trial->step].message);
    return interface->doubt ? 0 : tp_fail_memory(err);
}

static int try_model(const tp_proof *proof, tp_helper *helper, const char *engine, tp_interface *interface,
                     tp_error *err)
{
    const tp_package_options *options = proof->options;
    bool tries_rows = !interface->mixer && interface->inputs.count &&
                      !tp_interface_find_unbatched(interface) &&
                      (!options->has_max_batch_size || options->max_batch_size > 1);
    tp_trial_report trial = {0};
    TP_TRY(send_request(helper, proof, tries_rows, err));
    TP_TRY(await_trial(helper, engine, proof->context, &trial, err));
    if (trial.failures[TP_TRIAL_LOAD].status < 0)
        return report_load(proof, &trial.failures[TP_TRIAL_LOAD], err);
    TP_TRY(report_run(proof, &trial, engine, err));
    if (!tries_rows || trial.step == TP_TRIAL_LOAD)
        return 0;
    return settle_doubt(&trial, interface, proof->onnx->arena, err);
}

int tp_prove_model(const tp_proof *proof, tp_interface *interface, tp_error *err)
{
    const tp_ort *ort;
    int status = tp_ort_load(&ort, err);
    if (status == TP_ERR_UNSUPPORTED) {
        tp_note(proof->remarks, "not run, for lack of ONNX Runtime; 'pip install onnxruntime' has that done");
        return 0;
    }
    TP_TRY(status);
    tp_helper *helper;
    const char *arguments[] = {"tensorpress-onnx", ort->path, proof->onnx->source->name, NULL};
    status = tp_helper_launch(proof->onnx->arena, arguments, &helper, err);
    if (status == TP_ERR_UNSUPPORTED) {
        tp_note(proof->remarks, "not run, since %s", err->message);
        return 0;
    }
    return status < 0 ? status : try_model(proof, helper, ort->name, interface, err);
}
