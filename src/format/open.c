/* From what the user named to a model: a download, a folder, an index of shards, or one file. */
#include "format/format.h"

#include "base/path.h"
#include "format/folder.h"
#include "format/shard_name.h"
#include "remote/hub/hub.h"

static int read_file(tp_read_request *request, const char *path, tp_error *err)
{
    tp_model *model = request->model;
    const tp_format *format;
    TP_TRY(tp_model_open_source(model, path, &request->source, err));
    TP_TRY(tp_format_detect(request->source, &format, err));
    if (model->format && model->format != format)
        return tp_fail_input(err, "%s: this shard is %s, but the others are %s", path, format->name,
                             model->format->name);
    model->format = format;
    int status = format->read(request, err);
    return tp_error_at(err, status, "%s", path);
}

static int list_shards(const tp_model *model, const tp_json *weight_map, tp_names *paths, tp_error *err)
{
    tp_map seen = {0};
    if (!tp_json_is(weight_map, TP_JSON_OBJECT) || tp_json_count(weight_map) == 0)
        return tp_fail_input(err, "the index has no 'weight_map' that lists tensors");
    TP_TRY(tp_check_tensor_count(tp_json_count(weight_map), err));
    for (size_t i = 0; i < tp_json_count(weight_map); i++) {
        const char *name = tp_json_text(tp_json_at(weight_map, i)), *path;
        if (!name)
            return tp_fail_input(err, "the shard of '%s' is not a file name",
                                 tp_json_key(weight_map, i).data);
        if (tp_map_find(&seen, tp_string_of(name), NULL))
            continue;
        TP_TRY(tp_map_put(model->arena, &seen, tp_string_of(name), 0, err));
        TP_TRY(tp_path_inside(model->arena, model->folder, name, &path, err));
        if (!tp_model_has_file(model, path))
            return tp_fail_input(err, "the shard %s is missing", name);
        TP_TRY(TP_PUSH(model->arena, paths, err, path));
    }
    tp_path_sort(paths);
    return 0;
}

static int read_index(tp_arena *scratch, tp_read_request *request, const char *path, tp_error *err)
{
    tp_model *model = request->model;
    const tp_json *index;
    tp_names shards = {0};
    TP_TRY(tp_json_load(scratch, path, &index, err));
    TP_TRY(TP_PUSH(model->arena, model->inputs, err, path));
    const tp_json *weight_map = tp_json_get(index, "weight_map");
    int status = list_shards(model, weight_map, &shards, err);
    TP_TRY(tp_error_at(err, status, "%s", path));
    for (size_t i = 0; i < shards.count; i++)
        TP_TRY(read_file(request, shards.items[i], err));
    for (size_t i = 0; i < tp_json_count(weight_map); i++)
        if (!tp_model_find(model, tp_json_key(weight_map, i).data))
            return tp_fail_input(err, "%s: the tensor '%s' is missing from its shard %s", path,
                                 tp_json_key(weight_map, i).data, tp_json_text(tp_json_at(weight_map, i)));
    return 0;
}

static int read_file_or_index(tp_read_request *request, const char *path, tp_error *err)
{
    tp_arena scratch = {0};
    int status = tp_ends_with_nocase(path, TP_INDEX_SUFFIX) ? read_index(&scratch, request, path, err)
                                                            : read_file(request, path, err);
    tp_arena_free(&scratch);
    return status;
}

static int read_folder(tp_read_request *request, tp_error *err)
{
    tp_model *model = request->model;
    tp_names paths;
    TP_TRY(tp_folder_find_model(model->arena, model->remote, model->folder, &paths, err));
    for (size_t i = 0; i < paths.count && !(model->format && model->format->splits_itself); i++)
        TP_TRY(read_file_or_index(request, paths.items[i], err));
    return 0;
}

static int reach_hub(const tp_read_request *request, tp_error *err)
{
    tp_model *model = request->model;
    tp_hub_access access = request->options->index_only ? TP_HUB_PEEK : TP_HUB_DOWNLOAD;
    if (request->context->stream)
        access = TP_HUB_STREAM;
    return tp_hub_open(model->arena, model->location, access, request->context, &model->path, &model->remote,
                       err);
}

/* Keras's files are HDF5 too. */
static int check_choice(const tp_model *model, const tp_open_options *options, tp_error *err)
{
    const char *format = tp_model_format(model);
    bool is_hdf5 = strcmp(format, "hdf5") == 0 || strcmp(format, "keras") == 0;
    if (options->key && strcmp(format, "torch") != 0 && !(is_hdf5 && strcmp(options->key, ".") == 0))
        return tp_fail_input(err, "%s: --key picks the weights in a torch checkpoint, but this is %s%s",
                             model->location, format, is_hdf5 ? ", which takes only --key ." : "");
    if (options->with_optimizer && !is_hdf5)
        return tp_fail_input(err, "%s: --with-optimizer is for Keras files, but this is %s%s",
                             model->location, format,
                             strcmp(format, "torch") == 0 ? "; --key . takes all of its tensors" : "");
    return 0;
}

static int read_model(tp_model *model, const char *location, const tp_open_options *options,
                      const tp_context *context, tp_error *err)
{
    static const tp_open_options defaults = {0};
    tp_read_request request = {model, NULL, options ? options : &defaults, tp_context_or_default(context)};
    model->path = model->location = tp_arena_strdup(model->arena, location);
    if (!model->location)
        return tp_fail_memory(err);
    if (tp_starts_with(location, TP_HUB_PREFIX))
        TP_TRY(reach_hub(&request, err));

    /* TensorFlow names a checkpoint by what its files' names start with. */
    const char *index = tp_arena_printf(model->arena, "%s.index", model->path);
    if (index && !tp_path_exists(model->path) && tp_path_exists(index))
        model->path = index;

    bool is_folder = tp_path_is_folder(model->path);
    model->folder =
        is_folder ? tp_path_trim(model->arena, model->path) : tp_path_parent(model->arena, model->path);
    if (!model->folder)
        return tp_fail_memory(err);
    TP_TRY(is_folder ? read_folder(&request, err) : read_file_or_index(&request, model->path, err));
    return check_choice(model, request.options, err);
}

int tp_model_load(tp_arena *arena, const char *location, const tp_open_options *options,
                  const tp_context *context, tp_model **model, tp_error *err)
{
    TP_TRY(tp_model_new(arena, model, err));
    return read_model(*model, location, options, context, err);
}

int tp_model_open(tp_model **model, const char *location, const tp_open_options *options,
                  const tp_context *context, tp_error *err)
{
    TP_TRY(tp_model_create(model, err));
    int status = read_model(*model, location, options, context, err);
    if (status < 0) {
        tp_model_free(*model);
        *model = NULL;
    }
    return status;
}
