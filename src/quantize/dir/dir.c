/* Every model goes through the same steps twice: all of them in a dry run, which is the check, and then each
 * for real. */
#include "tensorpress/quantize_dir.h"

#include <ctype.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/path.h"
#include "format/ggml/ggml.h"
#include "quantize/dir/dir.h"
#include "quantize/driver.h"
#include "quantize/gguf/preset.h"

typedef struct batch_model {
    const char *name, *folder;
    batch_source source;
    bool stays_legacy;
    tp_names outputs;
    TP_VECTOR(tp_input) spent; /* the f16 files, of this model or earlier ones, that no later model needs */
} batch_model;

typedef struct batch {
    tp_arena *arena;
    tp_quantize_dir_options options;
    const tp_preset *preset;
    const char *type_argument; /* for an external quantizer */
    TP_VECTOR(batch_model) models;
    tp_map folders;      /* by their identity */
    tp_map last_readers; /* from the identity of an f16 file to the last model that reads it */
} batch;

static int choose_type(batch *job, tp_error *err)
{
    const char *spelling;
    const tp_preset *numbered;
    TP_TRY(tp_preset_find(job->options.type ? job->options.type : "Q4_0", &job->preset, &spelling, err));
    const char *number = tp_arena_printf(job->arena, "%d", (int)job->preset->file_type);
    TP_TRY(number ? tp_preset_find(number, &numbered, &spelling, err) : tp_fail_memory(err));
    /* Quantizers of every age take the number, but that of Q4_K_L, for one, means Q4_K_M to them. */
    job->type_argument = numbered == job->preset ? number : job->preset->name;
    return 0;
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

static int take_stamp(const batch *job, const char *path, tp_stamp **stamp, tp_error *err)
{
    if (!(*stamp = TP_NEW(job->arena, tp_stamp)))
        return tp_fail_memory(err);
    return tp_stamp_of_path(path, *stamp) ? 0 : tp_fail_errno(err, "%s: cannot open", path);
}

static int add_model(batch *job, const char *name, tp_error *err)
{
    const char *path = *name == '/' ? name : tp_path_join(job->arena, job->options.models_path, name);
    batch_model model = {.name = name, .folder = path ? tp_path_trim(job->arena, path) : NULL};
    if (!model.folder)
        return tp_fail_memory(err);
    if (!tp_path_is_folder(model.folder))
        return fail_no_folder(job, &model, err);
    tp_stamp *stamp;
    TP_TRY(take_stamp(job, model.folder, &stamp, err));
    if (tp_map_find(&job->folders, tp_stamp_identity(stamp), NULL))
        return 0;
    TP_TRY(tp_map_put(job->arena, &job->folders, tp_stamp_identity(stamp), 0, err));
    TP_TRY(batch_find_source(job->arena, model.folder, &model.source, err));
    model.stays_legacy = model.source.kind == BATCH_LEGACY && !job->options.to_gguf;
    if (job->options.quantizer && !model.stays_legacy && model.source.kind != BATCH_GGUF)
        return tp_fail_input(err, "%s: an external quantizer cannot %s; leave out -q", model.folder,
                             model.source.kind == BATCH_LEGACY ? "do --to gguf"
                                                               : "read a Hugging Face model");
    TP_TRY(name_outputs(job, &model, err));
    return TP_PUSH(job->arena, &job->models, err, model);
}

/* Through links, several folders can have one source. It must last until the last of them is done, so the
 * models are visited from the end. */
static int plan_removal(batch *job, size_t index, tp_error *err)
{
    const tp_names *files = &job->models.items[index].source.files;
    TP_VECTOR(tp_input) sources = {0};
    size_t last = index;
    for (size_t i = 0; i < files->count; i++) {
        tp_stamp *stamp;
        size_t reader = index;
        TP_TRY(take_stamp(job, files->items[i], &stamp, err));
        tp_map_find(&job->last_readers, tp_stamp_identity(stamp), &reader);
        TP_TRY(tp_map_put(job->arena, &job->last_readers, tp_stamp_identity(stamp), reader, err));
        TP_TRY(TP_PUSH(job->arena, &sources, err, (tp_input){files->items[i], *stamp}));
        last = tp_max(last, reader);
    }
    for (size_t i = 0; job->options.remove_f16 && i < sources.count; i++)
        TP_TRY(TP_PUSH(job->arena, &job->models.items[last].spent, err, sources.items[i]));
    return 0;
}

/* An output that is a link may lead to another model's source, or to its output. */
static int check_output(const batch *job, tp_map *targets, const char *path, tp_error *err)
{
    tp_stamp stamp;
    if (tp_stamp_of_path(path, &stamp) && tp_map_find(&job->last_readers, tp_stamp_identity(&stamp), NULL))
        return tp_fail_input(err, "%s: the output would overwrite an input; choose another type", path);
    const char *target;
    TP_TRY(tp_path_resolve_fully(job->arena, path, &target, err));
    if (tp_map_find(targets, tp_string_of(target), NULL))
        return tp_fail_input(err, "%s: through a link, this is another model's output too; remove the link",
                             path);
    return tp_map_put(job->arena, targets, tp_string_of(target), 0, err);
}

static int untangle_links(batch *job, tp_error *err)
{
    tp_map targets = {0};
    for (size_t i = job->models.count; i-- > 0;)
        TP_TRY(plan_removal(job, i, err));
    for (const batch_model *model = job->models.items; model != TP_END(&job->models); model++)
        for (size_t i = 0; i < model->outputs.count; i++)
            TP_TRY(check_output(job, &targets, model->outputs.items[i], err));
    return 0;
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
    for (const tp_input *file = model->spent.items; file != TP_END(&model->spent); file++) {
        tp_stamp now;
        TP_TRY(tp_stamp_of_path(file->path, &now) ? tp_stamp_check(&file->stamp, &now, file->path, err) : 0);
    }
    for (const tp_input *file = model->spent.items; file != TP_END(&model->spent); file++)
        if (unlink(file->path) != 0)
            return tp_fail_errno(err, "%s: cannot remove", file->path);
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
                                     .removed_files = model->spent.count};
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
    TP_TRY(untangle_links(job, err));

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
