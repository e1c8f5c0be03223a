#include "quantize/gguf/calibrated.h"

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

static tp_quantize_options without_calibration(tp_quantize_options options)
{
    options.calibrate = options.only_text = false;
    options.texts = options.include_weights = options.exclude_weights = NULL;
    options.save_text = NULL;
    options.tokens = options.gpu_layers = 0;
    /* What a target can reach depends on the statistics. */
    options.type = options.type ? options.type : "Q8_0";
    options.target_size = 0;
    options.target_bpw = 0;
    return options;
}

/* A silent dry run of the rest, so that a mistake in it does not show only after an hour of calibration. */
static int rehearse(tp_arena *arena, const tp_quantize_job *job, const tp_corpus *corpus, tp_error *err)
{
    tp_quantize_options options = without_calibration(*job->options);
    tp_context *context = tp_arena_copy(arena, job->context, sizeof *context);
    tp_quantize_job copy = {arena,
                            &options,
                            context,
                            job->target,
                            tp_arena_alloc(arena, 1, job->target->state_size),
                            .source = job->source};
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

int tp_calibrated_measure(tp_quantize_job *job, tp_calibrated *calibrated, const tp_model *gguf,
                          tp_imatrix *imatrix, tp_error *err)
{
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
        return 0;
    const tp_calibrate_summary *summary = &calibrated->calibration.summary;
    if (summary->borrowed_experts)
        tp_info(job->context,
                "%zu of %zu inputs of experts saw too few tokens, and borrowed from their layer",
                summary->borrowed_experts, summary->experts);
    TP_TRY(tp_imatrix_load(job->arena, tp_output_temporary_path(tp_outputs_file(writer.outputs, 0)),
                           job->options->include_weights, job->options->exclude_weights, job->context,
                           imatrix, err));
    imatrix->path = "--calibrate";
    return 0;
}
