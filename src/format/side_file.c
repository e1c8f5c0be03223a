/* Whether a file that goes with the weights may take the place of one in the output's folder. The user named
 * the model there as the output, but not a project's own README, code or configuration. */
#include "format/format.h"

#include "base/checked.h"
#include "base/path.h"
#include "remote/side_files.h"

enum {
    CHUNK_BYTES = 16 * 1024
};

static bool is_code(const char *name)
{
    return tp_same_name(tp_path_extension(name), "py");
}

static int compare(tp_arena *scratch, const tp_source *source, const char *path, bool *is_same, tp_error *err)
{
    const tp_source *there;
    char ours[CHUNK_BYTES], theirs[CHUNK_BYTES];
    TP_TRY(tp_source_open(scratch, path, &there, err));
    *is_same = there->size == source->size;
    for (uint64_t at = 0; *is_same && at < source->size; at += CHUNK_BYTES) {
        size_t size = tp_min(CHUNK_BYTES, source->size - at);
        TP_TRY(tp_source_read(source, at, ours, size, err));
        TP_TRY(tp_source_read(there, at, theirs, size, err));
        *is_same = memcmp(ours, theirs, size) == 0;
    }
    return 0;
}

static int leave_alone(const tp_writer *writer, const tp_source *source, const char *path, tp_error *err)
{
    tp_arena scratch = {0};
    bool is_same = false;
    int status = tp_path_exists(path) ? compare(&scratch, source, path, &is_same, err) : 0;
    tp_arena_free(&scratch);
    if (status < 0 || is_same)
        return status;
    if (!tp_is_model_document(tp_path_name(path)))
        return tp_fail_input(
            err,
            "%s: the model has another file of this name, and we cannot tell that this one is "
            "an earlier output; move it away, or choose another folder",
            path);
    tp_info(writer->context, "%s is kept, and the model's own is not copied", path);
    return 0;
}

int tp_writer_add_side_file(tp_writer *writer, const tp_source *source, const char *path, tp_error *err)
{
    const char *name = tp_path_name(path), *there;
    TP_TRY(tp_path_locate(writer->arena, path, &there, err));
    TP_TRY(tp_outputs_protect(writer->outputs, source->name, err));
    bool replaces = writer->replaces_model && !tp_is_model_document(name) && !is_code(name);
    if (!replaces && tp_path_is_taken(there))
        return leave_alone(writer, source, there, err);
    tp_output *output;
    TP_TRY(tp_writer_copy_source(writer, source, path, &output, err));
    if (!replaces)
        tp_output_set_if_taken(output, tp_is_model_document(name) ? TP_IF_TAKEN_SKIP : TP_IF_TAKEN_FAIL);
    return 0;
}
