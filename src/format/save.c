/* From a model to files: choosing the format, and sharding for formats without shards of their own. */
#include "format/format.h"

#include "base/path.h"
#include "format/folder.h"
#include "format/parts.h"
#include "format/shard_name.h"
#include "remote/hub/hub.h"

typedef TP_VECTOR(tp_model *) shard_list;

int tp_writer_init(tp_writer *writer, tp_arena *arena, const tp_context *context, tp_error *err)
{
    context = tp_context_or_default(context);
    *writer = (tp_writer){.arena = arena, .context = context, .stream = {.arena = arena, .context = context}};
    return tp_outputs_new(arena, context, &writer->outputs, err);
}

void tp_writer_allow_parts(tp_writer *writer)
{
    writer->by_shard = tp_context_works_by_shard(writer->context);
    if (writer->by_shard)
        tp_outputs_only_plan(writer->outputs);
}

int tp_writer_protect(tp_writer *writer, const tp_model *model, tp_error *err)
{
    for (size_t i = 0; i < model->inputs->count; i++)
        TP_TRY(tp_outputs_protect(writer->outputs, model->inputs->items[i], err));
    bool is_pinned = model->location && tp_starts_with(model->location, TP_HUB_PREFIX);
    return is_pinned ? TP_PUSH(writer->arena, &writer->pinned, err, model) : 0;
}

int tp_writer_copy_source(tp_writer *writer, const tp_source *source, const char *to, tp_output **output,
                          tp_error *err)
{
    tp_stream_entry entry = {0};
    TP_TRY(tp_tensor_stored(writer->arena, tp_path_name(source->name), TP_TYPE_U8,
                            &(tp_shape){1, {source->size}}, source, 0, &entry.tensor, err));
    TP_TRY(tp_outputs_add(writer->outputs, to, source->size, &entry.output, err));
    if (output)
        *output = entry.output;
    return tp_stream_add(&writer->stream, entry, err);
}

int tp_writer_copy_file(tp_writer *writer, const char *from, const char *to, tp_error *err)
{
    const tp_source *source;
    TP_TRY(tp_source_open(writer->arena, from, &source, err));
    TP_TRY(tp_outputs_protect(writer->outputs, from, err));
    return tp_writer_copy_source(writer, source, to, NULL, err);
}

int tp_writer_run(tp_writer *writer, tp_error *err)
{
    if (!writer->by_shard)
        return tp_stream_run(&writer->stream, err);
    if (writer->has_run)
        return 0;
    writer->has_run = true;
    return tp_parts_write(writer, err);
}

int tp_writer_commit(tp_writer *writer, tp_error *err)
{
    TP_TRY(tp_writer_run(writer, err));
    return tp_outputs_commit(writer->outputs, err);
}

/* "Qwen2.5-0.5B" is a folder's name, but "out.safetensor" is a mistake. */
static bool looks_like_file(const char *path)
{
    const char *extension = tp_path_extension(path);
    return *extension && !tp_is_digit(*extension) && !strpbrk(extension, "-_");
}

int tp_destination_resolve(tp_arena *arena, const char *path, const tp_save_options *options,
                           tp_destination *destination, tp_error *err)
{
    const char *asked = options ? options->format : NULL;
    bool is_folder = tp_ends_with(path, "/") || tp_path_is_folder(path);
    const tp_format *format = is_folder ? NULL : tp_format_for_extension(tp_path_extension(path));
    if (!asked && !format && !is_folder && looks_like_file(path))
        return tp_fail(
            err, TP_ERR_ARGUMENT,
            "%s: the extension '.%s' names no known format; give --to FORMAT, or end a folder with '/'", path,
            tp_path_extension(path));
    if (asked || !format)
        TP_TRY(tp_format_find(asked ? asked : "safetensors", &format, err));
    if (!format->write)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: the format %s can be read but not written", path,
                       format->name);

    *destination = (tp_destination){format, path, NULL};
    if (!is_folder && (!format->folder_file || looks_like_file(path) || !*path))
        return 0;
    const char *name = format->folder_file;
    if (!name)
        name =
            tp_arena_printf(arena, "model.%.*s", (int)strcspn(format->extensions, " "), format->extensions);
    destination->folder = tp_path_trim(arena, path);
    destination->file = name && destination->folder ? tp_path_join(arena, destination->folder, name) : NULL;
    return destination->file ? 0 : tp_fail_memory(err);
}

/* Fills shards in order. A tensor larger than the limit gets one to itself. */
static int split_model(tp_arena *arena, const tp_model *model, uint64_t limit, shard_list *shards,
                       tp_error *err)
{
    uint64_t used = 0;
    for (size_t i = 0; i < model->tensors.count; i++) {
        const tp_tensor *tensor = model->tensors.items[i];
        if (shards->count == 0 || (used && used + tensor->bytes > limit)) {
            tp_model *shard;
            TP_TRY(tp_model_new(arena, &shard, err));
            shard->format = model->format;
            shard->metadata = model->metadata;
            TP_TRY(TP_PUSH(arena, shards, err, shard));
            used = 0;
        }
        used += tensor->bytes;
        TP_TRY(tp_model_add(shards->items[shards->count - 1], tensor, err));
    }
    return 0;
}

static int write_index(tp_writer *writer, const tp_model *model, const shard_list *shards, const char *path,
                       tp_error *err)
{
    tp_json_writer json = {.indented_levels = 2};
    tp_json_begin_object(&json);
    tp_json_begin_object(tp_json_put_key(&json, "metadata"));
    tp_json_put_u64(tp_json_put_key(&json, "total_parameters"), tp_model_value_count(model));
    tp_json_put_u64(tp_json_put_key(&json, "total_size"), tp_model_bytes(model));
    tp_json_end_object(&json);
    tp_json_begin_object(tp_json_put_key(&json, "weight_map"));
    for (size_t i = 0; i < shards->count; i++) {
        const tp_model *shard = shards->items[i];
        for (size_t t = 0; t < shard->tensors.count; t++)
            tp_json_put_text(tp_json_put_key(&json, shard->tensors.items[t]->name),
                             tp_path_name(shard->path));
    }
    tp_json_end_object(&json);
    tp_json_end_object(&json);
    tp_buffer_add_text(&json.text, "\n");

    const char *index = tp_arena_printf(writer->arena, "%s" TP_INDEX_SUFFIX, path);
    int status = index ? tp_buffer_check(&json.text, err) : tp_fail_memory(err);
    if (status == 0 && json.text.size > TP_MAX_TEXT_BYTES)
        status = tp_fail(err, TP_ERR_UNSUPPORTED, "%s: an index of %s is over the limit of %s", index,
                         tp_size_text(json.text.size).text, tp_size_text(TP_MAX_TEXT_BYTES).text);
    if (status == 0)
        status = tp_outputs_add_bytes(writer->outputs, index, json.text.data, json.text.size, err);
    tp_buffer_free(&json.text);
    return status;
}

static int write_shards(tp_writer *writer, const shard_list *shards, const tp_format *format,
                        const tp_save_options *options, tp_error *err)
{
    for (size_t i = 0; i < shards->count; i++)
        TP_TRY(format->write(writer, shards->items[i], shards->items[i]->path, options, err));
    return 0;
}

/* A format with checksums streams each shard as it goes, so a dry run finds the last one's faults first. */
static int rehearse_shards(const tp_model *model, const shard_list *shards, const tp_destination *to,
                           const tp_save_options *options, tp_error *err)
{
    tp_arena arena = {0};
    tp_writer rehearsal;
    const tp_context silent = {.dry_run = true};
    int status = tp_writer_init(&rehearsal, &arena, &silent, err);
    if (status == 0)
        tp_outputs_only_try(rehearsal.outputs);
    if (status == 0)
        status = tp_writer_protect(&rehearsal, model, err);
    if (status == 0)
        status = write_shards(&rehearsal, shards, to->format, options, err);
    tp_arena_free(&arena);
    return status;
}

static int write_sharded(tp_writer *writer, const tp_model *model, const tp_destination *to,
                         const tp_save_options *options, tp_error *err)
{
    shard_list shards = {0};
    TP_TRY(split_model(writer->arena, model, options->max_shard_size, &shards, err));
    if (shards.count <= 1)
        return to->format->write(writer, model, to->file, options, err);
    tp_shard_name naming = tp_shard_name_for(to->file, shards.count);
    for (size_t i = 0; i < shards.count; i++) {
        shards.items[i]->path = tp_shard_name_format(writer->arena, &naming, i + 1);
        if (!shards.items[i]->path)
            return tp_fail_memory(err);
    }
    TP_TRY(rehearse_shards(model, &shards, to, options, err));
    TP_TRY(write_shards(writer, &shards, to->format, options, err));
    return write_index(writer, model, &shards, to->file, err);
}

int tp_writer_add_model(tp_writer *writer, const tp_model *model, const char *path,
                        const tp_save_options *options, tp_error *err)
{
    static const tp_save_options defaults = {0};
    options = options ? options : &defaults;
    tp_destination to;
    TP_TRY(tp_destination_resolve(writer->arena, path, options, &to, err));
    TP_TRY(tp_writer_protect(writer, model, err));
    TP_TRY(writer->by_shard
               ? tp_parts_check(writer->context, to.format->allows_parts && options->max_shard_size, err)
               : 0);
    if (to.folder) {
        TP_TRY(tp_folder_holds_model(writer->arena, to.file, &writer->replaces_model, err));
        TP_TRY(tp_outputs_add_folder(writer->outputs, to.folder, err));
    }
    TP_TRY(tp_writer_replace_model(writer, to.file, to.folder || options->max_shard_size, err));
    if (options->max_shard_size && !to.format->splits_itself)
        return write_sharded(writer, model, &to, options, err);
    return to.format->write(writer, model, to.file, options, err);
}

int tp_model_save(const tp_model *model, const char *path, const tp_save_options *options,
                  const tp_context *context, tp_error *err)
{
    tp_arena arena = {0};
    tp_writer writer;
    int status = tp_writer_init(&writer, &arena, context, err);
    if (status == 0) {
        tp_writer_allow_parts(&writer);
        status = tp_writer_add_model(&writer, model, path, options, err);
    }
    if (status == 0)
        status = tp_writer_commit(&writer, err);
    tp_arena_free(&arena);
    return status;
}
