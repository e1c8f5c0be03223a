#include "format/numpy/numpy.h"

#include "codec/zip.h"
#include "format/zip_archive.h"

static bool is_array(const tp_zip_member *member)
{
    return tp_ends_with(member->name, TP_NPY_SUFFIX) && !tp_starts_with(member->name, "__MACOSX/");
}

static size_t count_arrays(const tp_zip *zip)
{
    size_t count = 0;
    for (size_t i = 0; i < zip->members.count; i++)
        count += is_array(&zip->members.items[i]);
    return count;
}

static int probe(const tp_probe *probe)
{
    if (!tp_zip_has_magic(probe->head))
        return 0;
    tp_arena arena = {0};
    tp_error ignored;
    tp_zip *zip;
    bool likely;
    if (tp_zip_open(&arena, probe->source, &zip, &ignored) == 0) {
        likely = zip->members.count == 0 || count_arrays(zip) > 0;
    } else { /* cut off, with only its first name to go by */
        likely = memmem(probe->head, TP_PROBE_BYTES, TP_NPY_SUFFIX, strlen(TP_NPY_SUFFIX)) != NULL;
    }
    tp_arena_free(&arena);
    return likely ? TP_PROBE_LIKELY : 0;
}

static int read_npz(const tp_read_request *request, tp_error *err)
{
    tp_model *model = request->model;
    tp_zip *zip;
    TP_TRY(tp_zip_open(model->arena, request->source, &zip, err));
    TP_TRY(tp_check_tensor_count(count_arrays(zip), err));
    for (size_t i = 0; i < zip->members.count; i++) {
        const tp_zip_member *member = &zip->members.items[i];
        if (!is_array(member) || tp_zip_find(zip, member->name) != member)
            continue;
        const tp_source *source;
        const char *name =
            tp_arena_copy(model->arena, member->name, strlen(member->name) - strlen(TP_NPY_SUFFIX));
        TP_TRY(name ? tp_zip_open_member(zip, member, &source, err) : tp_fail_memory(err));
        TP_TRY(tp_npy_add_array(model, source, name, err));
    }
    return 0;
}

static int write_npz(tp_writer *writer, const tp_model *model, const char *path,
                     const tp_save_options *options, tp_error *err)
{
    (void)options;
    tp_archive_member *members = TP_NEW_ARRAY(writer->arena, tp_archive_member, model->tensors.count);
    if (!members)
        return tp_fail_memory(err);
    for (size_t i = 0; i < model->tensors.count; i++) {
        const tp_tensor *tensor = members[i].tensor = model->tensors.items[i];
        members[i].name = tp_arena_printf(writer->arena, "%s" TP_NPY_SUFFIX, tensor->name);
        TP_TRY(members[i].name ? tp_npy_make_header(writer->arena, tensor, &members[i].prefix, err)
                               : tp_fail_memory(err));
    }
    return tp_write_zip_archive(writer, path, members, model->tensors.count, err);
}

const tp_format tp_format_npz = {
    .name = "npz",
    .extensions = "npz",
    .probe = probe,
    .read = read_npz,
    .write = write_npz,
};
