#include "format/hdf5/hdf5.h"

#include "base/checked.h"
#include "format/hdf5/keras/keras.h"

static const char signature[8] = "\211HDF\r\n\032\n";

/* A block of the user's, of 512 bytes times a power of two, may come first. An archive can hold an HDF5 file
 * at such a place by chance, so that is weaker evidence. */
static int probe(const tp_probe *probe)
{
    if (memcmp(probe->head, signature, sizeof signature) == 0)
        return TP_PROBE_CERTAIN;
    tp_error ignored;
    char found[sizeof signature];
    for (uint64_t at = 512; tp_source_read(probe->source, at, found, sizeof found, &ignored) == 0; at *= 2)
        if (memcmp(found, signature, sizeof signature) == 0)
            return TP_PROBE_LIKELY - 1;
    return 0;
}

static int read_file(const tp_read_request *request, tp_error *err)
{
    tp_hdf5_index *index;
    TP_TRY(tp_hdf5_read_datasets(request, "read", &index, err));
    return tp_keras_adopt(request, index, err);
}

int tp_hdf5_load(tp_arena *arena, const char *path, const tp_context *context, tp_model **model,
                 const tp_hdf5_index **index, tp_error *err)
{
    static const tp_open_options defaults = {0};
    TP_TRY(tp_model_new(arena, model, err));
    tp_read_request request = {*model, NULL, &defaults, tp_context_or_default(context)};
    TP_TRY(tp_model_open_source(*model, path, &request.source, err));
    TP_TRY(tp_source_refuse_impostor(request.source, err));
    uint8_t head[TP_PROBE_BYTES] = {0};
    TP_TRY(tp_source_read(request.source, 0, head, tp_min(request.source->size, sizeof head), err));
    if (!probe(&(tp_probe){request.source, head}))
        return tp_fail_input(err, "%s: this is not an HDF5 file", path);
    (*model)->format = &tp_format_hdf5;
    (*model)->location = (*model)->path = request.source->name;
    tp_hdf5_index *found = NULL;
    int status = tp_hdf5_read_datasets(&request, "read", &found, err);
    if (index)
        *index = found;
    return tp_error_at(err, status, "%s", path);
}

static int write_file(tp_writer *writer, const tp_model *model, const char *path,
                      const tp_save_options *options, tp_error *err)
{
    (void)options;
    const tp_hdf5_index *index = tp_is_from_hdf5(model) ? model->native : NULL;
    return tp_hdf5_add_model(writer, model, index ? &index->groups : NULL, path, err);
}

const tp_format tp_format_hdf5 = {
    .name = "hdf5",
    .extensions = "h5 hdf5",
    .probe = probe,
    .read = read_file,
    .write = write_file,
};
