/* Reading a bundle's index, and the format of a checkpoint that stands alone. */
#include "format/savedmodel/bundle.h"

#include "base/path.h"
#include "tensor/layout.h"

#define INDEX_SUFFIX ".index"

tp_bundle_entry *tp_bundle_find(const tp_bundle *bundle, tp_string key)
{
    size_t at;
    return bundle && tp_map_find(&bundle->index, key, &at) ? &bundle->entries.items[at] : NULL;
}

const char *tp_bundle_shard_path(tp_arena *arena, const char *prefix, size_t shard, size_t count)
{
    return tp_arena_printf(arena, "%s.data-%05zu-of-%05zu", prefix, shard, count);
}

static int open_shards(tp_model *model, tp_bundle *bundle, tp_error *err)
{
    const tp_table *table = &bundle->table;
    tp_message *header;
    if (table->rows.count == 0 || table->rows.items[0].key.size)
        return tp_fail_input(err, "this table is not a checkpoint's index: it has no header");
    TP_TRY(tp_message_parse(model->arena, table->source, table->rows.items[0].value, tp_tf_header_schema,
                            &header, err));
    bundle->big_endian = tp_message_int(header, TF_HEADER_BIG_ENDIAN) != 0;
    size_t count = (uint32_t)tp_message_int(header, TF_HEADER_SHARDS);
    if (count == 0)
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "this is a checkpoint of TensorFlow 0.x, or a damaged one; save it again with TensorFlow");

    const char *name = table->source->name;
    size_t cut = tp_ends_with_nocase(name, INDEX_SUFFIX) ? strlen(INDEX_SUFFIX) : 0;
    const char *prefix = tp_arena_copy(model->arena, name, strlen(name) - cut);
    for (size_t i = 0; i < count; i++) {
        const char *path = prefix ? tp_bundle_shard_path(model->arena, prefix, i, count) : NULL;
        const tp_source *shard;
        if (!path)
            return tp_fail_memory(err);
        if (!tp_path_exists(path))
            return tp_fail_input(err, "the shard %s is missing; put it beside the index", tp_path_name(path));
        TP_TRY(tp_model_open_source(model, path, &shard, err));
        TP_TRY(TP_PUSH(model->arena, &bundle->shards, err, shard));
    }
    return 0;
}

static int read_entry(tp_arena *arena, const tp_bundle *bundle, tp_bundle_entry *entry, tp_error *err)
{
    tp_message *message, *dim;
    TP_TRY(
        tp_message_parse(arena, bundle->table.source, entry->row.value, tp_tf_entry_schema, &message, err));
    entry->message = message;
    entry->dtype = tp_message_int(message, TF_ENTRY_TYPE);
    entry->is_partitioned = tp_message_child(message, TF_ENTRY_SLICE) != NULL;
    const tp_message *shape = tp_message_child(message, TF_ENTRY_SHAPE);
    for (size_t at = 0; (dim = tp_message_next(shape, TF_SHAPE_DIM, &at));)
        TP_TRY(tp_shape_push(&entry->shape, (uint64_t)tp_message_int(dim, TF_DIM_SIZE), err));
    if (entry->is_partitioned)
        return 0;

    entry->shard = (size_t)tp_message_int(message, TF_ENTRY_SHARD);
    entry->offset = (uint64_t)tp_message_int(message, TF_ENTRY_OFFSET);
    entry->size = (uint64_t)tp_message_int(message, TF_ENTRY_SIZE);
    entry->checksum = (uint32_t)tp_message_int(message, TF_ENTRY_CRC);
    if (entry->shard >= bundle->shards.count)
        return tp_fail_input(err, "it is in shard %zu, but there are %zu; the index is damaged", entry->shard,
                             bundle->shards.count);
    return tp_source_check_range(bundle->shards.items[entry->shard], entry->offset, entry->size, err);
}

static int read_entries(tp_arena *arena, tp_bundle *bundle, tp_error *err)
{
    size_t count = bundle->table.rows.count - 1;
    bundle->entries.items = TP_NEW_ARRAY(arena, tp_bundle_entry, count);
    if (!bundle->entries.items)
        return tp_fail_memory(err);
    bundle->entries.count = count;
    for (size_t i = 0; i < count; i++) {
        tp_bundle_entry *entry = &bundle->entries.items[i];
        entry->row = bundle->table.rows.items[i + 1];
        entry->name = entry->row.key.data + (entry->row.key.size && !entry->row.key.data[0]);
        int status = read_entry(arena, bundle, entry, err);
        TP_TRY(tp_error_at(err, status, "tensor '%s'", entry->name));
        TP_TRY(tp_map_put(arena, &bundle->index, entry->row.key, i, err));
    }
    return 0;
}

/* Slices are listed as their variable. TensorFlow's notes on its Python objects are no variables at all. */
static bool is_variable(const tp_bundle_entry *entry)
{
    return entry->row.key.data[0] && strcmp(entry->name, TP_BUNDLE_OBJECT_GRAPH) != 0 &&
           !tp_ends_with(entry->name, "/.ATTRIBUTES/OBJECT_CONFIG_JSON");
}

static int make_tensor(tp_arena *arena, const tp_bundle *bundle, const tp_bundle_entry *entry,
                       const tp_tensor **tensor, tp_error *err)
{
    tp_type type = tp_tf_type(entry->dtype);
    if (type == TP_TYPE_STRING || type == TP_TYPE_NONE) {
        const char *problem = tp_arena_printf(
            arena, "values of %s cannot be converted; drop it with a recipe", tp_tf_type_name(entry->dtype));
        if (!problem)
            return tp_fail_memory(err);
        TP_TRY(tp_tensor_unreadable(arena, entry->name, type == TP_TYPE_NONE ? TP_TYPE_U8 : type,
                                    &entry->shape, problem, tensor, err));
        if (type == TP_TYPE_NONE || entry->is_partitioned)
            return 0;
        return tp_tensor_attach_text(arena, bundle->shards.items[entry->shard],
                                     (tp_extent){entry->offset, entry->size}, tensor, err);
    }
    TP_TRY(entry->is_partitioned ? tp_bundle_join_slices(arena, bundle, entry, tensor, err)
                                 : tp_bundle_values(arena, bundle, entry, type, &entry->shape, tensor, err));
    return bundle->big_endian ? tp_tensor_byteswap(arena, *tensor, tensor, err) : 0;
}

static int read_bundle(tp_model *model, const tp_source *index_file, tp_bundle *bundle, tp_error *err)
{
    TP_TRY(tp_table_read(model->arena, index_file, &bundle->table, err));
    TP_TRY(open_shards(model, bundle, err));
    TP_TRY(read_entries(model->arena, bundle, err));
    for (size_t i = 0; i < bundle->entries.count; i++) {
        const tp_tensor *tensor;
        if (!is_variable(&bundle->entries.items[i]))
            continue;
        TP_TRY(make_tensor(model->arena, bundle, &bundle->entries.items[i], &tensor, err));
        TP_TRY(tp_model_add(model, tensor, err));
    }
    return 0;
}

int tp_bundle_read(tp_model *model, const tp_source *index_file, tp_bundle **bundle, tp_error *err)
{
    *bundle = TP_NEW(model->arena, tp_bundle);
    int status = *bundle ? read_bundle(model, index_file, *bundle, err) : tp_fail_memory(err);
    return tp_error_at(err, status, "%s", index_file->name);
}

static int probe(const tp_probe *probe)
{
    return tp_table_has_magic(probe->source) ? TP_PROBE_CERTAIN : 0;
}

static int read_checkpoint(const tp_read_request *request, tp_error *err)
{
    tp_bundle *bundle;
    return tp_bundle_read(request->model, request->source, &bundle, err);
}

const tp_format tp_format_tf_checkpoint = {
    .name = "tf-checkpoint",
    .extensions = "index",
    .splits_itself = true,
    .probe = probe,
    .read = read_checkpoint,
};
