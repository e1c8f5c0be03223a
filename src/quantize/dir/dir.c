/* Every model goes through the same steps twice: all of them in a dry run, which is the check, and then each
 * for real. */
#include "tensorpress/quantize_dir.h"

#include <ctype.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/staging.h"
#include "format/ggml/ggml.h"
#include "quantize/dir/dir.h"
#include "quantize/driver.h"
#include "quantize/gguf/preset.h"

typedef struct batch_model {
    const char *name, *folder;
    batch_source source;
    bool stays_legacy;
    tp_names outputs;
} batch_model;

typedef struct batch {
    tp_arena *arena;
    tp_quantize_dir_options options;
    const tp_preset *preset;
    const char *type_argument; /* for an external quantizer */
    TP_VECTOR(batch_model) models;
} batch;

static int choose_type(batch *job, tp_error *err)
{
    const char *spelling;
    TP_TRY(tp_preset_find(job->options.type ? job->options.type : "Q4_0", &job->preset, &spelling, err));
    /* Quantizers of every age take the number. COPY alone has none. */
    job->type_argument = job->preset->base == TP_TYPE_NONE
                             ? job->preset->name
                             : tp_arena_printf(job->arena, "%d", (int)job->preset->file_type);
    return job->type_argument ? 0 : tp_fail_memory(err);
}

static int fail_no_folder(const batch *job, const batch_model *model, tp_error *err)
{
    const char *top = job->options.models_path;
    tp_names names = {0};
    tp_suggestion suggestion = {.word = model->name};
    if (*model->name != '/' && !tp_path_is_folder(top))
        return tp_fail_input(err, "%s: the folder of models was not found; give --models-path", top);
    if (tp_path_exists(model->folder))
        return tp_fail_input(err, "%s: is not a folder; for one file, use `tensorpress quantize`",
                             model->folder);
    if (*model->name != '/')
        TP_TRY(tp_path_list(job->arena, top, &names, err));
    for (size_t i = 0; i < names.count; i++)
        tp_suggest(&suggestion, names.items[i]);
    return tp_fail_input(err, "%s: the folder was not found%s", model->folder,
                         tp_suggestion_text(&suggestion).text);
}

static int name_outputs(const batch *job, batch_model *model, tp_error *err)
{
    char *name = tp_arena_printf(job->arena, BATCH_STEM "%s.%s", job->preset->name,
                                 model->stays_legacy ? "bin" : "gguf");
    for (char *letter = name; letter && *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    const char *first = name ? tp_path_join(job->arena, model->folder, name) : NULL;
    for (size_t part = 0; part < (model->stays_legacy ? model->source.files.count : 1); part++) {
        const char *path = first ? tp_ggml_part_path(job->arena, first, part) : NULL;
        TP_TRY(path ? TP_PUSH(job->arena, &model->outputs, err, path) : tp_fail_memory(err));
    }
    return 0;
}

static int add_model(batch *job, const char *name, tp_error *err)
{
    const char *path = *name == '/' ? name : tp_path_join(job->arena, job->options.models_path, name);
    batch_model model = {.name = name, .folder = path ? tp_path_trim(job->arena, path) : NULL};
    if (!model.folder)
        return tp_fail_memory(err);
    if (!tp_path_is_folder(model.folder))
        return fail_no_folder(job, &model, err);
    for (size_t i = 0; i < job->models.count; i++) {
        if (tp_path_same_file(model.folder, job->models.items[i].folder))
            return 0;
    }
    TP_TRY(batch_find_source(job->arena, model.folder, &model.source, err));
    model.stays_legacy = model.source.kind == BATCH_LEGACY && !job->options.to_gguf;
    if (job->options.quantizer && !model.stays_legacy && model.source.kind != BATCH_GGUF)
        return tp_fail_input(err, "%s: an external quantizer cannot %s; leave out -q", model.folder,
                             model.source.kind == BATCH_LEGACY ? "do --to gguf"
                                                               : "read a Hugging Face model");
    TP_TRY(name_outputs(job, &model, err));
    return TP_PUSH(job->arena, &job->models, err, model);
}

static int add_legacy_parts(const batch *job, tp_writer *writer, const batch_model *model, tp_error *err)
{
    tp_model *source;
    TP_TRY(tp_model_load(writer->arena, model->source.path, NULL, writer->context, &source, err));
    const tp_ggml_model *legacy = source->native;
    if (!tp_ggml_is_legacy(source) || legacy->parts.count != model->outputs.count)
        return tp_fail_input(err, "%s: changed after it was checked", model->source.path);
    tp_type type = tp_type_from_name(job->preset->name);
    if (!tp_ggml_can_write(&legacy->header, type))
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: this %s file cannot be written as %s; add --to gguf",
                       model->source.path, tp_model_format(source), job->preset->name);
    for (size_t i = 0; i < legacy->parts.count; i++)
        TP_TRY(tp_ggml_add_quantized_part(writer, &legacy->header, &legacy->parts.items[i], type,
                                          model->outputs.items[i], err));
    return 0;
}

static int write_outputs(const batch *job, tp_arena *arena, const batch_model *model,
                         const tp_context *context, tp_error *err)
{
    const char *quantizer = job->options.quantizer;
    tp_quantize_options options = {.type = job->preset->name};
    tp_quantize_request request = {model->source.path, model->outputs.items[0], &options, .context = context};
    if (!model->stays_legacy && !quantizer)
        return tp_quantize_drive(&request, NULL, err);
    tp_writer writer;
    TP_TRY(tp_writer_init(&writer, arena, context, err));
    for (size_t i = 0; i < model->source.files.count; i++)
        TP_TRY(tp_outputs_protect(writer.outputs, model->source.files.items[i], err));
    if (quantizer)
        TP_TRY(batch_run_quantizer(&writer, quantizer, job->type_argument, &model->source, &model->outputs,
                                   err));
    else
        TP_TRY(add_legacy_parts(job, &writer, model, err));
    return tp_writer_commit(&writer, err);
}

static int remove_source(tp_arena *arena, const batch_model *model, const tp_context *context, tp_error *err)
{
    int status = batch_read_back(arena, &model->source, &model->outputs, context, err);
    if (status < 0 && status != TP_ERR_CANCELLED)
        tp_error_append(err, "; the output does not read back, so the f16 files are kept");
    TP_TRY(status);
    for (size_t i = 0; i < model->source.files.count; i++) {
        if (unlink(model->source.files.items[i]) != 0)
            return tp_fail_errno(err, "%s: cannot remove", model->source.files.items[i]);
    }
    return tp_sync_folder(model->folder, err);
}

static int process(const batch *job, const batch_model *model, const tp_context *context, tp_error *err)
{
    tp_arena arena = {0};
    int status = write_outputs(job, &arena, model, context, err);
    tp_arena_free(&arena);
    if (status < 0 || !job->options.remove_f16)
        return status;
    if (model->source.kind == BATCH_CHECKPOINT)
        tp_info(context, "%s: a Hugging Face model is an original, so its files are kept", model->folder);
    else if (!context->dry_run)
        status = remove_source(&arena, model, context, err);
    tp_arena_free(&arena);
    return status;
}

static void report(const batch *job, const batch_model *model, bool dry_run)
{
    tp_quantize_dir_result result = {.name = model->name,
                                     .output = model->outputs.items[0],
                                     .parts = model->outputs.count,
                                     .removed_files =
                                         job->options.remove_f16 ? model->source.files.count : 0};
    struct stat info;
    for (size_t i = 0; !dry_run && i < model->outputs.count; i++)
        result.output_bytes += stat(model->outputs.items[i], &info) == 0 ? (uint64_t)info.st_size : 0;
    if (job->options.finished)
        job->options.finished(job->options.user, &result);
}

static int run(batch *job, const char *const *names, size_t count, tp_context context, tp_error *err)
{
    TP_TRY(choose_type(job, err));
    for (size_t i = 0; i < count; i++)
        TP_TRY(add_model(job, names[i], err));

    /* Silent, since the real pass gives the same warnings. */
    tp_context check = context;
    check.dry_run = true;
    check.log = NULL;
    for (size_t i = 0; i < job->models.count; i++)
        TP_TRY(process(job, &job->models.items[i], &check, err));

    context.no_sync &= !job->options.remove_f16;
    for (size_t i = 0; i < job->models.count; i++) {
        TP_TRY(process(job, &job->models.items[i], &context, err));
        report(job, &job->models.items[i], context.dry_run);
    }
    return 0;
}

int tp_quantize_dir(const char *const *names, size_t count, const tp_quantize_dir_options *options,
                    const tp_context *context, tp_error *err)
{
    tp_arena arena = {0};
    batch job = {.arena = &arena, .options = options ? *options : (tp_quantize_dir_options){0}};
    if (!job.options.models_path)
        job.options.models_path = "./models";
    int status = run(&job, names, count, *tp_context_or_default(context), err);
    tp_arena_free(&arena);
    return status;
}
