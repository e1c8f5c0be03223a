#include "quantize/gguf/calibrated.h"

#include "base/checked.h"
#include "quantize/feedback/feedback.h"

#define STATISTICS_NAME "--calibrate"

int tp_calibrated_begin(const tp_quantize_job *job, tp_calibrated *calibrated, tp_error *err)
{
    const tp_quantize_options *options = job->options;
    bool has_settings = (options->texts && *options->texts) || options->only_text || options->tokens ||
                        options->save_text || options->gpu_layers;
    const char *conflict = NULL;
    if (!options->calibrate && has_settings)
        conflict = "--text, --only-text, --tokens, --save-text and --gpu-layers go with --calibrate";
    else if (options->calibrate && options->imatrix)
        conflict = "--calibrate makes the statistics that --imatrix would give; choose one";
    else if (options->calibrate && tp_context_works_by_shard(job->context))
        conflict =
            "--calibrate keeps its statistics to itself, but --part and --resume need the same ones each "
            "time; run 'tensorpress calibrate' once, and give its file with --imatrix";
    if (conflict)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s", conflict);
    calibrated->options = (tp_calibrate_options){.texts = options->texts,
                                                 .only_text = options->only_text,
                                                 .tokens = options->tokens,
                                                 .save_text = options->save_text,
                                                 .memory = options->memory,
                                                 .gpu_layers = options->gpu_layers};
    return options->calibrate
               ? tp_llama_calibration_begin(job->arena, &calibrated->options, &calibrated->calibration, err)
               : 0;
}

/* A silent dry run of the rest, so that a mistake in it does not show only after an hour of calibration. */
static int rehearse(tp_arena *arena, const tp_quantize_job *job, const tp_corpus *corpus, tp_error *err)
{
    tp_context *context = tp_arena_copy(arena, job->context, sizeof *context);
    tp_quantize_job copy = {arena,
                            job->options,
                            context,
                            job->target,
                            tp_arena_alloc(arena, 1, job->target->state_size),
                            .source = job->source,
                            .is_rehearsal = true};
    if (!context || !copy.state)
        return tp_fail_memory(err);
    context->dry_run = true;
    context->log = NULL;
    TP_TRY(job->target->begin(&copy, err));
    for (size_t i = 0; i < copy.outputs.count; i++)
        copy.outputs.items[i].path = job->outputs.items[i].path;
    TP_TRY(tp_writer_init(&copy.writer, arena, context, err));
    TP_TRY(tp_corpus_protect(corpus, copy.writer.outputs, err));
    return job->target->plan(&copy, err);
}

static int check_memory(const tp_quantize_job *job, const tp_model *entries, tp_error *err)
{
    uint64_t longest = 0, layer;
    for (size_t i = 0; i < entries->tensors.count; i++)
        if (tp_layer_of_name(entries->tensors.items[i]->name, &layer))
            longest = tp_max(longest, tp_tensor_row_length(entries->tensors.items[i]));
    tp_feedback unused;
    return tp_feedback_init(job->arena, job->options->memory, longest, job->context, &unused, err);
}

static int assume_statistics(const tp_quantize_job *job, const tp_model *gguf, tp_imatrix *imatrix,
                             tp_error *err)
{
    const tp_quantize_options *options = job->options;
    if (options->target_size || options->target_bpw > 0)
        tp_info(job->context, "a dry run measures nothing, so the real run may choose other types");
    TP_TRY(tp_imatrix_assume(job->arena, STATISTICS_NAME, gguf, options->include_weights,
                             options->exclude_weights, imatrix, err));
    return check_memory(job, imatrix->entries, err);
}

int tp_calibrated_measure(tp_quantize_job *job, tp_calibrated *calibrated, const tp_model *gguf,
                          tp_imatrix *imatrix, tp_error *err)
{
    if (job->is_rehearsal)
        return assume_statistics(job, gguf, imatrix, err);
    tp_arena scratch = {0};
    int status = rehearse(&scratch, job, &calibrated->calibration.corpus, err);
    tp_arena_free(&scratch);
    TP_TRY(status);

    /* The file is never committed, so it stays hidden beside the output until the job's arena is freed. */
    tp_writer writer;
    const char *path = tp_arena_printf(job->arena, "%s.statistics", job->outputs.items[0].path);
    TP_TRY(path ? tp_writer_init(&writer, job->arena, job->context, err) : tp_fail_memory(err));
    TP_TRY(tp_llama_calibration_run(&calibrated->calibration, job->source, gguf, &writer, path,
                                    job->writer.outputs, err));
    if (job->context->dry_run)
        return assume_statistics(job, gguf, imatrix, err);
    const tp_calibrate_summary *summary = &calibrated->calibration.summary;
    if (summary->borrowed_experts)
        tp_info(job->context,
                "%zu of %zu inputs of experts saw too few tokens, and borrowed from their layer",
                summary->borrowed_experts, summary->experts);
    TP_TRY(tp_imatrix_load(job->arena, tp_output_temporary_path(tp_outputs_file(writer.outputs, 0)),
                           job->options->include_weights, job->options->exclude_weights, job->context,
                           imatrix, err));
    imatrix->path = STATISTICS_NAME;
    return 0;
}
