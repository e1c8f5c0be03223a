#include "format/format.h"

#include <strings.h>

#include "base/checked.h"
#include "base/path.h"

extern const tp_format tp_format_ggml, tp_format_ggmf, tp_format_ggjt, tp_format_gguf, tp_format_hdf5,
    tp_format_keras, tp_format_mindspore, tp_format_npy, tp_format_npz, tp_format_onnx, tp_format_safetensors,
    tp_format_tf_checkpoint, tp_format_savedmodel, tp_format_circle, tp_format_tflite, tp_format_torch;

const tp_format *const tp_formats[] = {&tp_format_ggml,
                                       &tp_format_ggmf,
                                       &tp_format_ggjt,
                                       &tp_format_gguf,
                                       &tp_format_hdf5,
                                       &tp_format_keras,
                                       &tp_format_mindspore,
                                       &tp_format_npy,
                                       &tp_format_npz,
                                       &tp_format_onnx,
                                       &tp_format_safetensors,
                                       &tp_format_tf_checkpoint,
                                       &tp_format_savedmodel,
                                       &tp_format_circle,
                                       &tp_format_tflite,
                                       &tp_format_torch,
                                       NULL};

static bool has_extension(const tp_format *format, const char *extension)
{
    size_t wanted = strlen(extension);
    for (const char *at = format->extensions; at && *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (length == wanted && strncasecmp(at, extension, length) == 0)
            return true;
        at += length;
    }
    return false;
}

const tp_format *tp_format_for_extension(const char *extension)
{
    for (const tp_format *const *format = tp_formats; *format; format++)
        if (has_extension(*format, extension))
            return *format;
    return NULL;
}

static void append_format_names(tp_error *err)
{
    for (const tp_format *const *format = tp_formats; *format; format++)
        tp_error_append(err, "%s%s", format == tp_formats ? " (known: " : ", ", (*format)->name);
    tp_error_append(err, ")");
}

int tp_format_find(const char *name, const tp_format **format, tp_error *err)
{
    tp_suggestion suggestion = {.word = name};
    *format = tp_format_for_extension(name);
    for (const tp_format *const *known = tp_formats; *known; known++) {
        if (tp_same_name(name, (*known)->name))
            *format = *known;
        tp_suggest(&suggestion, (*known)->name);
    }
    if (*format)
        return 0;
    tp_error_set(err, TP_ERR_ARGUMENT, "unknown format '%s'", name);
    append_format_names(err);
    tp_error_append(err, "%s", tp_suggestion_text(&suggestion).text);
    return TP_ERR_ARGUMENT;
}

static int fail_unrecognised(const tp_source *source, tp_error *err)
{
    const tp_format *named = tp_format_for_extension(tp_path_extension(source->name));
    if (named)
        return tp_fail_input(
            err,
            "%s: not a valid %s file, nor any other known format: it is damaged, truncated or "
            "something else",
            source->name, named->name);
    tp_error_set(err, TP_ERR_INPUT, "%s: not a model in any known format", source->name);
    append_format_names(err);
    return TP_ERR_INPUT;
}

int tp_format_detect(const tp_source *source, const tp_format **format, tp_error *err)
{
    uint8_t head[TP_PROBE_BYTES] = {0};
    TP_TRY(tp_source_refuse_impostor(source, err));
    TP_TRY(tp_source_read(source, 0, head, tp_min(source->size, sizeof head), err));

    /* Where name and bytes agree beyond doubt, no other probe is run: its reads may cross a network. */
    *format = tp_format_for_extension(tp_path_extension(source->name));
    if (*format && (*format)->probe(&(tp_probe){source, head}) >= TP_PROBE_CERTAIN - 1)
        return 0;

    const tp_format *rival = NULL;
    int best = 0;
    for (const tp_format *const *known = tp_formats; *known; known++) {
        int score = 2 * (*known)->probe(&(tp_probe){source, head});
        score += score && has_extension(*known, tp_path_extension(source->name));
        if (score > best) {
            *format = *known;
            best = score;
            rival = NULL;
        } else if (score == best) {
            rival = *known;
        }
    }
    if (best == 0)
        return fail_unrecognised(source, err);
    if (rival)
        return tp_fail_input(err, "%s: the file could be %s or %s; give it the extension of the right one",
                             source->name, (*format)->name, rival->name);
    return 0;
}

const char *tp_format_of_file(const char *path)
{
    tp_arena arena = {0};
    tp_error ignored;
    const tp_source *source;
    const tp_format *format = NULL;
    bool known = tp_source_open(&arena, path, &source, &ignored) == 0 &&
                 tp_format_detect(source, &format, &ignored) == 0;
    tp_arena_free(&arena);
    return known && format ? format->name : NULL;
}

const char *tp_format_of_name(const char *path)
{
    const tp_format *format = tp_format_for_extension(tp_path_extension(path));
    return format ? format->name : NULL;
}

const char *tp_model_format(const tp_model *model)
{
    return model->format ? model->format->name : "memory";
}

int tp_model_details(tp_model *model, const char **json, tp_error *err)
{
    tp_json_writer writer = {0};
    tp_json_begin_object(&writer);
    int status = model->format && model->format->describe ? model->format->describe(model, &writer, err) : 0;
    tp_json_end_object(&writer);
    *json = tp_buffer_keep(&writer.text, model->arena);
    return status == 0 && !*json ? tp_fail_memory(err) : status;
}
