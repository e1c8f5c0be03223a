#include "tensorpress/edit.h"

#include <stdlib.h>

#include "base/path.h"
#include "base/text_file.h"
#include "format/gguf/gguf.h"
#include "model/key_edits.h"
#include "remote/hub/hub.h"

typedef struct editing {
    tp_arena arena;
    const tp_edit_options *options;
    const tp_context *context;
    TP_VECTOR(tp_key_edit) edits;
    tp_model *model;
} editing;

/* A text, or a list of {name, template}. */
static const char *default_template(const tp_json *setting)
{
    for (size_t i = 0; i < tp_json_count(setting); i++)
        if (tp_string_is(tp_json_string(tp_json_get(tp_json_at(setting, i), "name")), "default"))
            return tp_json_text(tp_json_get(tp_json_at(setting, i), "template"));
    return tp_json_text(setting);
}

static int read_template(editing *job, const char *path, tp_error *err)
{
    const char *template;
    if (tp_ends_with_nocase(path, ".json")) {
        const tp_json *config;
        TP_TRY(tp_json_load(&job->arena, path, &config, err));
        template = default_template(tp_json_get(config, "chat_template"));
    } else {
        char *text;
        TP_TRY(tp_text_load(&job->arena, path, &text, err));
        template = text;
    }
    if (!template || !template[strspn(template, " \t\r\n")])
        return tp_fail_input(
            err, "%s: holds no chat template; to remove the model's, --delete tokenizer.chat_template", path);
    return TP_PUSH(&job->arena, &job->edits, err, (tp_key_edit){"tokenizer.chat_template", "str", template});
}

static int read_edits(editing *job, tp_error *err)
{
    const tp_edit_options *options = job->options;
    for (const char *const *word = options->set; word && *word; word++) {
        tp_key_edit edit;
        TP_TRY(tp_key_edit_parse(&job->arena, *word, &edit, err));
        TP_TRY(TP_PUSH(&job->arena, &job->edits, err, edit));
    }
    if (options->chat_template)
        TP_TRY(read_template(job, options->chat_template, err));
    if (job->edits.count == 0 && !(options->remove && *options->remove))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "give --set, --delete or --chat-template; 'inspect' lists the keys");
    return 0;
}

/* A file of the download cache is named by its hash, and other programs trust that. */
static bool is_downloaded(const char *location)
{
    char *real = realpath(location, NULL);
    const char *repository = real ? strstr(real, "/models--") : NULL;
    bool is_cached = repository && (strstr(repository, "/blobs/") || strstr(repository, "/snapshots/"));
    free(real);
    return is_cached || tp_starts_with(location, TP_HUB_PREFIX);
}

static int apply_edits(editing *job, tp_error *err)
{
    for (const char *const *key = job->options->remove; key && *key; key++)
        TP_TRY(tp_key_delete(*key, job->model, job->context, err));
    for (size_t i = 0; i < job->edits.count; i++)
        TP_TRY(tp_key_edit_apply(&job->edits.items[i], job->model, job->context, err));
    return 0;
}

static int write_model(editing *job, const char *out, tp_error *err)
{
    const tp_gguf_files *files = job->model->native;
    tp_writer writer;
    TP_TRY(tp_writer_init(&writer, &job->arena, job->context, err));
    if (job->options->chat_template)
        TP_TRY(tp_outputs_protect(writer.outputs, job->options->chat_template, err));
    if (out) {
        TP_TRY(tp_writer_protect(&writer, job->model, err));
        TP_TRY(tp_writer_replace_model(&writer, out, files->split.count > 1, err));
        TP_TRY(tp_gguf_write_split(&writer, job->model, out, &files->split, false, err));
    } else {
        TP_TRY(tp_gguf_write_first(&writer, job->model, job->model->inputs->items[0], &files->split, err));
    }
    return tp_writer_commit(&writer, err);
}

static int edit(editing *job, const char *model, const char *out, tp_error *err)
{
    const tp_format *format = out ? tp_format_for_extension(tp_path_extension(out)) : NULL;
    if (format && format != &tp_format_gguf)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: the output is a GGUF, not %s; name it .gguf", out,
                       format->name);
    if (!out && is_downloaded(model))
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: a download is not edited in place; name an output", model);
    TP_TRY(read_edits(job, err));
    TP_TRY(tp_model_load(&job->arena, model, NULL, job->context, &job->model, err));
    if (job->model->format != &tp_format_gguf)
        return tp_fail_input(err, "%s: this is a %s model, and only a GGUF has keys to edit", model,
                             tp_model_format(job->model));
    int status = apply_edits(job, err);
    TP_TRY(tp_error_at(err, status, "%s", model));
    return write_model(job, out, err);
}

int tp_edit_gguf(const char *model, const char *out, const tp_edit_options *options,
                 const tp_context *context, tp_error *err)
{
    static const tp_edit_options defaults = {0};
    editing job = {.options = options ? options : &defaults, .context = context};
    int status = edit(&job, model, out, err);
    tp_arena_free(&job.arena);
    return status;
}
