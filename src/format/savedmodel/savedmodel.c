#include "format/savedmodel/savedmodel.h"

#include "base/checked.h"
#include "base/path.h"
#include "base/text_file.h"
#include "codec/pbtxt.h"

static bool is_text(const tp_source *source)
{
    return tp_ends_with_nocase(source->name, ".pbtxt");
}

/* There is no magic number, and loaders go by the file's name, so that is the evidence here too. */
static int probe(const tp_probe *probe)
{
    const char *name = tp_path_name(probe->source->name);
    return tp_same_name(name, "saved_model.pb") || tp_same_name(name, "saved_model.pbtxt")
               ? TP_PROBE_LIKELY + 1
               : 0;
}

static int parse(tp_arena *arena, const tp_source *source, tp_message **root, tp_error *err)
{
    if (!is_text(source))
        return tp_message_parse(arena, source, (tp_pb_span){0, source->size}, tp_tf_model_schema, root, err);
    char *text;
    TP_TRY(tp_text_read(arena, source, &text, err));
    return tp_pbtxt_parse(arena, tp_string_of(text), tp_tf_model_schema, TP_PBTXT_KEEP_UNKNOWN, root, err);
}

static bool restores_variables(const tp_message *root)
{
    const tp_message *meta, *node;
    for (size_t m = 0; (meta = tp_message_next(root, TF_MODEL_META_GRAPH, &m));) {
        const tp_message *graph = tp_message_child(meta, TF_META_GRAPH);
        for (size_t n = 0;
             tp_message_has(meta, TF_META_SAVER) && (node = tp_message_next(graph, TF_GRAPH_NODE, &n));) {
            tp_string op = tp_message_string(node, TF_NODE_OP);
            if (tp_string_is(op, "VarHandleOp") || tp_string_is(op, "VariableV2") ||
                tp_string_is(op, "Variable"))
                return true;
        }
    }
    return false;
}

static int read_model(const tp_read_request *request, tp_error *err)
{
    tp_model *model = request->model;
    tp_savedmodel *saved = TP_NEW(model->arena, tp_savedmodel);
    const char *index = tp_path_join(model->arena, model->folder, "variables/variables.index");
    if (!saved || !index)
        return tp_fail_memory(err);
    *saved =
        (tp_savedmodel){.model = model, .path = request->source->name, .is_text = is_text(request->source)};
    model->native = saved;
    TP_TRY(parse(model->arena, request->source, &saved->root, err));
    if (!tp_message_child(tp_message_child(saved->root, TF_MODEL_META_GRAPH), TF_META_GRAPH))
        return tp_fail_input(
            err, "this is not a SavedModel: it holds no MetaGraph; export it with tf.saved_model");

    if (!tp_path_exists(index))
        return restores_variables(saved->root)
                   ? tp_fail_input(err,
                                   "the graph has variables, but variables/variables.index is missing; copy "
                                   "variables/ from the export")
                   : 0;
    const tp_source *source;
    TP_TRY(tp_model_open_source(model, index, &source, err));
    TP_TRY(tp_source_refuse_impostor(source, err));
    return tp_bundle_read(model, source, &saved->bundle, err);
}

tp_savedmodel *tp_savedmodel_of(const tp_model *model)
{
    return model->format == &tp_format_savedmodel ? (tp_savedmodel *)model->native : NULL;
}

/* As TensorFlow does, takes the binary file if there are both. */
static int find_graphs(tp_arena *arena, const char *folder, const char **path, tp_error *err)
{
    static const char *const names[] = {"saved_model.pb", "saved_model.pbtxt", "saved_model.cpb"};
    for (size_t i = 0; i < TP_COUNT_OF(names); i++) {
        if (!(*path = tp_path_join(arena, folder, names[i])))
            return tp_fail_memory(err);
        if (tp_path_exists(*path))
            return tp_ends_with(*path, ".cpb")
                       ? tp_fail(err, TP_ERR_UNSUPPORTED,
                                 "%s: chunked graphs are not supported; export the model without "
                                 "experimental_image_format",
                                 *path)
                       : 0;
    }
    return tp_fail_input(
        err,
        "%s: not a SavedModel: there is no saved_model.pb or saved_model.pbtxt; name the folder "
        "that holds one",
        folder);
}

int tp_savedmodel_load(tp_arena *arena, const char *location, const tp_context *context,
                       tp_savedmodel **saved, tp_error *err)
{
    tp_model *model;
    const char *path = location;
    if (tp_path_is_folder(location))
        TP_TRY(find_graphs(arena, location, &path, err));
    TP_TRY(tp_model_load(arena, path, NULL, context, &model, err));
    *saved = tp_savedmodel_of(model);
    return *saved
               ? 0
               : tp_fail_input(err, "%s: this is a %s model, not a SavedModel; export it with tf.saved_model",
                               location, tp_model_format(model));
}

static int write_model(tp_writer *writer, const tp_model *model, const char *path,
                       const tp_save_options *options, tp_error *err)
{
    const tp_savedmodel *saved = tp_savedmodel_of(model);
    if (!saved)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: a SavedModel needs a graph, and these are weights alone; choose another format",
                       path);
    if (options->max_shard_size || strcmp(tp_path_name(path), "saved_model.pb") != 0)
        return tp_fail(
            err, TP_ERR_ARGUMENT,
            "%s: a SavedModel is a folder that keeps its shards; end its name with '/', and give no "
            "--max-shard-size",
            path);
    const char *folder = tp_path_parent(writer->arena, path);
    if (!folder)
        return tp_fail_memory(err);
    if (tp_path_exists(folder)) /* the caller has started a new one */
        TP_TRY(tp_savedmodel_claim(writer, saved, folder, err));
    return tp_savedmodel_write(writer, saved, folder, err);
}

const tp_format tp_format_savedmodel = {
    .name = "savedmodel",
    .extensions = "",
    .folder_file = "saved_model.pb",
    .splits_itself = true,
    .probe = probe,
    .read = read_model,
    .write = write_model,
    .describe = tp_savedmodel_describe,
};
