/* The three kinds of file: a .weights.h5, which is read as HDF5 and then adopted, and the format "keras" for
 * a .keras zip and a .weights.json. */
#include "format/hdf5/keras/keras.h"

#include <fnmatch.h>

#include "base/path.h"
#include "base/text_file.h"
#include "codec/zip.h"
#include "format/hdf5/protocol.h"
#include "format/shard_name.h"

#define CONFIG "config.json"
#define INDEX_SUFFIX ".weights.json"

/* As a model that was saved unzipped has it. Any other config.json there is some other program's. */
static int load_config_beside(tp_model *model, const char *path, const tp_json **config, tp_error *err)
{
    *config = NULL;
    const char *name = tp_path_name(path);
    return strcmp(name, TP_KERAS_WEIGHTS) == 0 ? tp_model_side_json(model, model->arena, CONFIG, config, err)
                                               : 0;
}

static bool has_group(const tp_hdf5_index *index, const char *path)
{
    for (size_t i = 0; i < index->groups.count; i++)
        if (strcmp(index->groups.items[i], path) == 0)
            return true;
    return false;
}

int tp_keras_adopt(const tp_read_request *request, tp_hdf5_index *index, tp_error *err)
{
    const char *path = request->source->name;
    const tp_json *config;
    tp_shard_name our_shard; /* has its names already */
    if (fnmatch("*_[0-9][0-9][0-9][0-9][0-9].weights.h5", path, 0) == 0) {
        char *whole = tp_arena_printf(request->model->arena, "%.*s" INDEX_SUFFIX,
                                      (int)(strlen(path) - strlen("_00000.weights.h5")), path);
        if (whole && !request->options->key && tp_model_has_file(request->model, whole))
            return tp_fail_input(err,
                                 "this is one shard of a model; name %s, or give --key . to read it alone",
                                 tp_path_name(whole));
    }
    bool says_so =
        tp_ends_with_nocase(path, ".weights.h5") || tp_metadata_find(&request->model->metadata, "vars@name");
    if (!says_so || !has_group(index, "vars") || tp_shard_name_parse(tp_path_name(path), &our_shard))
        return 0;
    TP_TRY(load_config_beside(request->model, path, &config, err));
    return tp_keras_name_tensors(request, index, config, err);
}

/* A layer that is cut in two has a list of shards. */
int tp_keras_list_shards(tp_arena *arena, const tp_json *index, tp_names *names, tp_error *err)
{
    const tp_json *layers = tp_json_get(index, "weight_map");
    tp_map seen = {0};
    if (!tp_json_is(layers, TP_JSON_OBJECT) || tp_json_count(layers) == 0)
        return tp_fail_input(err, "the index has no 'weight_map' that lists layers");
    for (size_t i = 0; i < tp_json_count(layers); i++) {
        const tp_json *shards = tp_json_at(layers, i);
        bool is_list = tp_json_is(shards, TP_JSON_ARRAY);
        for (size_t k = 0; k < (is_list ? tp_json_count(shards) : 1); k++) {
            const char *name = tp_json_text(is_list ? tp_json_at(shards, k) : shards);
            if (!name)
                return tp_fail_input(err, "the shard of '%s' is not a file name",
                                     tp_json_key(layers, i).data);
            TP_TRY(tp_map_find(&seen, tp_string_of(name), NULL) ? 0 : TP_PUSH(arena, names, err, name));
            TP_TRY(tp_map_put(arena, &seen, tp_string_of(name), 0, err));
        }
    }
    return 0;
}

static int parse_json(tp_arena *arena, const tp_source *source, const tp_json **json, tp_error *err)
{
    char *text;
    TP_TRY(tp_text_read(arena, source, &text, err));
    return tp_json_parse(arena, text, strlen(text), json, err);
}

/* Shards of another run, under the same names, would lack layers without a word. */
static int check_complete(tp_arena *arena, const tp_json *layers, const tp_hdf5_index *index, tp_error *err)
{
    tp_map groups = {0};
    for (size_t i = 0; i < index->groups.count; i++)
        TP_TRY(tp_map_put(arena, &groups, tp_string_of(index->groups.items[i]), 0, err));
    for (size_t i = 0; i < tp_json_count(layers); i++) {
        const char *path = tp_json_key(layers, i).data;
        if (!tp_map_find(&groups, tp_string_of(path + (*path == '/')), NULL))
            return tp_fail_input(err, "'%s' is missing from its shard", path);
    }
    return 0;
}

static int read_shards(const tp_read_request *request, tp_hdf5_index **index, tp_error *err)
{
    tp_model *model = request->model;
    tp_read_request shard = *request;
    const tp_json *listing;
    tp_names names = {0};
    TP_TRY(parse_json(model->arena, request->source, &listing, err));
    TP_TRY(tp_keras_list_shards(model->arena, listing, &names, err));
    if (names.count == 0)
        return tp_fail_input(err, "the index lists no shard");
    for (size_t i = 0; i < names.count; i++) {
        const char *path;
        TP_TRY(tp_path_inside(model->arena, model->folder, names.items[i], &path, err));
        if (!tp_model_has_file(model, path))
            return tp_fail_input(err, "the shard %s is missing", names.items[i]);
        TP_TRY(tp_model_open_source(model, path, &shard.source, err));
        TP_TRY(tp_source_refuse_impostor(shard.source, err));
        int status = tp_hdf5_read_datasets(&shard, "read", index, err);
        TP_TRY(tp_error_at(err, status, "%s", names.items[i]));
    }
    return check_complete(model->arena, tp_json_get(listing, "weight_map"), *index, err);
}

static int read_archive(const tp_read_request *request, tp_hdf5_index **index, const tp_json **config,
                        tp_error *err)
{
    tp_arena *arena = request->model->arena;
    tp_read_request inner = *request;
    const tp_source *text;
    tp_zip *zip;
    TP_TRY(tp_zip_open(arena, request->source, &zip, err));
    if (!tp_zip_find(zip, TP_KERAS_WEIGHTS) || !tp_zip_find(zip, CONFIG))
        return tp_fail_input(err,
                             "it lacks " TP_KERAS_WEIGHTS " or " CONFIG "; save it again with model.save()");
    TP_TRY(tp_zip_open_member(zip, tp_zip_find(zip, CONFIG), &text, err));
    int status = parse_json(arena, text, config, err);
    TP_TRY(tp_error_at(err, status, CONFIG));
    TP_TRY(tp_zip_open_member(zip, tp_zip_find(zip, TP_KERAS_WEIGHTS), &inner.source, err));
    return tp_hdf5_read_datasets(&inner, "read-keras", index, err);
}

static bool is_index(const tp_source *source)
{
    return tp_ends_with_nocase(source->name, INDEX_SUFFIX);
}

static int read_model(const tp_read_request *request, tp_error *err)
{
    const tp_json *config = NULL;
    tp_hdf5_index *index = NULL;
    TP_TRY(is_index(request->source) ? read_shards(request, &index, err)
                                     : read_archive(request, &index, &config, err));
    return tp_keras_name_tensors(request, index, config, err);
}

/* Keras writes metadata.json first, which is all there is to go by in a zip that is cut off. */
static int probe(const tp_probe *probe)
{
    if (!tp_zip_has_magic(probe->head))
        return is_index(probe->source) ? TP_PROBE_LIKELY : 0;
    tp_arena arena = {0};
    tp_error ignored;
    tp_zip *zip;
    bool is_ours =
        memmem(probe->head, TP_PROBE_BYTES, "\"keras_version\"", strlen("\"keras_version\"")) ||
        (tp_zip_open(&arena, probe->source, &zip, &ignored) == 0 && tp_zip_find(zip, TP_KERAS_WEIGHTS));
    tp_arena_free(&arena);
    return is_ours ? TP_PROBE_CERTAIN - 1 : 0;
}

const tp_format tp_format_keras = {
    .name = "keras",
    .extensions = "keras",
    .splits_itself = true,
    .probe = probe,
    .read = read_model,
};
