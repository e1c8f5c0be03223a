#include "format/gguf/gguf.h"

#include "base/checked.h"
#include "format/shard_name.h"

enum {
    SPLIT_KEYS = 3 /* that a shard adds */
};

/* Builds a header, or without a buffer only measures it. */
typedef struct header {
    tp_buffer *buffer;
    uint64_t size;
} header;

/* Which file of how many, and its tensors. */
typedef struct shard {
    size_t number;
    size_t count;
    size_t first;
    size_t end;
} shard;

static void put_bytes(header *out, const void *data, size_t size)
{
    if (out->buffer && size)
        tp_buffer_add(out->buffer, data, size);
    out->size += size;
}

static void put_number(header *out, uint64_t number, size_t size)
{
    put_bytes(out, &number, size);
}

static void put_string(header *out, tp_string text)
{
    put_number(out, text.size, 8);
    put_bytes(out, text.data, text.size);
}

static void put_key(header *out, const char *key, const tp_value *value)
{
    put_string(out, tp_string_of(key));
    if (value->is_array)
        put_number(out, TP_GGUF_ARRAY, 4);
    put_number(out, tp_gguf_value_id(value->type), 4);
    if (value->is_array)
        put_number(out, value->count, 8);
    if (value->type != TP_VALUE_STRING)
        put_bytes(out, value->data, value->count * tp_value_size(value->type));
    for (size_t i = 0; value->type == TP_VALUE_STRING && i < value->count; i++)
        put_string(out, ((const tp_string *)value->data)[i]);
}

static void put_entry(header *out, const tp_tensor *tensor, uint64_t offset)
{
    put_string(out, tp_string_of(tensor->name));
    put_number(out, tensor->shape.rank, 4);
    for (unsigned i = tensor->shape.rank; i-- > 0;)
        put_number(out, tensor->shape.dims[i], 8);
    put_number(out, (uint64_t)tp_gguf_type_id(tensor->type), 4);
    put_number(out, offset, 8);
}

static uint64_t padded(uint64_t size)
{
    return tp_round_up(size, TP_GGUF_ALIGNMENT);
}

/* Returns the size of the data that the header describes. */
static uint64_t put_header(header *out, const tp_model *model, const shard *part)
{
    const tp_metadata_item *items = model->metadata.items.items;
    size_t item_count = part->number == 0 ? model->metadata.items.count : 0;
    uint64_t key_count = part->count > 1 ? SPLIT_KEYS : 0, offset = 0;
    for (size_t i = 0; i < item_count; i++)
        key_count += !tp_gguf_is_layout_key(items[i].key);

    put_bytes(out, TP_GGUF_MAGIC, 4);
    put_number(out, TP_GGUF_VERSION, 4);
    put_number(out, part->end - part->first, 8);
    put_number(out, key_count, 8);
    for (size_t i = 0; i < item_count; i++)
        if (!tp_gguf_is_layout_key(items[i].key))
            put_key(out, items[i].key, &items[i].value);
    if (part->count > 1) {
        put_key(out, TP_GGUF_SPLIT_NUMBER_KEY, &(tp_value){TP_VALUE_U16, false, 1, &part->number});
        put_key(out, TP_GGUF_SPLIT_COUNT_KEY, &(tp_value){TP_VALUE_U16, false, 1, &part->count});
        put_key(out, TP_GGUF_SPLIT_TENSORS_KEY, &(tp_value){TP_VALUE_I32, false, 1, &model->tensors.count});
    }
    for (size_t i = part->first; i < part->end; i++) {
        put_entry(out, model->tensors.items[i], offset);
        offset += padded(model->tensors.items[i]->bytes);
    }
    return offset;
}

static shard shard_of(const tp_gguf_split *split, size_t number)
{
    return (shard){number, split->count, number ? split->items[number - 1] : 0, split->items[number]};
}

static uint64_t file_size(const tp_model *model, const shard *part)
{
    header measure = {0};
    uint64_t data = put_header(&measure, model, part);
    return padded(measure.size) + data;
}

uint64_t tp_gguf_size(const tp_model *model, const tp_gguf_split *split)
{
    uint64_t total = 0;
    for (size_t i = 0; i < split->count; i++) {
        shard part = shard_of(split, i);
        total += file_size(model, &part);
    }
    return total;
}

int tp_gguf_split_by_size(tp_arena *arena, const tp_model *model, uint64_t limit, tp_gguf_split *split,
                          tp_error *err)
{
    size_t count = model->tensors.count;
    *split = (tp_gguf_split){0};
    if (limit == 0 || file_size(model, &(shard){0, 1, 0, count}) <= limit)
        return TP_PUSH(arena, split, err, count);

    header head = {0};
    uint64_t data = put_header(&head, model, &(shard){.count = 2});
    for (size_t i = 0; i < count; i++) {
        const tp_tensor *tensor = model->tensors.items[i];
        put_entry(&head, tensor, 0);
        data += padded(tensor->bytes);
        /* The keys get the first file to themselves only where that brings a tensor under the limit. */
        bool hopeless = i == 0 && padded(tensor->bytes) > limit;
        if (padded(head.size) + data > limit && !hopeless) {
            TP_TRY(TP_PUSH(arena, split, err, i));
            head.size = 0;
            data = put_header(&head, model, &(shard){1, 2, i, i + 1});
        }
    }
    return TP_PUSH(arena, split, err, count);
}

static int check_tensor(const tp_tensor *tensor, tp_error *err)
{
    if (tp_gguf_type_id(tensor->type) < 0)
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED, "GGUF cannot store the type %s",
                              tp_type_name(tensor->type));
    if (tensor->shape.rank > TP_GGUF_MAX_RANK)
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                              "GGUF cannot store the shape %s, only up to %d dimensions",
                              tp_shape_text(&tensor->shape).text, TP_GGUF_MAX_RANK);
    if (tp_tensor_row_length(tensor) % tp_type_block_length(tensor->type))
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED, "the rows of %s are not whole %s blocks",
                              tp_shape_text(&tensor->shape).text, tp_type_name(tensor->type));
    if (strlen(tensor->name) > TP_GGUF_MAX_NAME)
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                              "GGUF cannot store a name of more than %d bytes; shorten it with a recipe",
                              TP_GGUF_MAX_NAME);
    return 0;
}

static int check_keys(const tp_metadata *metadata, const char *path, tp_error *err)
{
    uint64_t strings = 0;
    for (size_t i = 0; i < metadata->items.count; i++) {
        const tp_value *value = &metadata->items.items[i].value;
        strings += value->type == TP_VALUE_STRING ? value->count : 0;
    }
    if (metadata->items.count + SPLIT_KEYS > TP_GGUF_MAX_KEYS || strings > TP_GGUF_MAX_STRINGS)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: the metadata is over the limit of %d keys and %d strings", path, TP_GGUF_MAX_KEYS,
                       TP_GGUF_MAX_STRINGS);
    return 0;
}

static int fill_file(tp_writer *writer, const tp_model *model, const shard *part, const char *path,
                     tp_buffer *buffer, tp_error *err)
{
    uint64_t data = put_header(&(header){buffer, 0}, model, part);
    tp_buffer_pad(buffer, TP_GGUF_ALIGNMENT, 0);
    TP_TRY(tp_buffer_check(buffer, err));
    if (buffer->size > TP_MAX_TEXT_BYTES)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: the header would be over the limit of %s", path,
                       tp_size_text(TP_MAX_TEXT_BYTES).text);
    tp_output *output;
    uint64_t offset = buffer->size;
    TP_TRY(tp_outputs_add(writer->outputs, path, offset + data, &output, err));
    TP_TRY(tp_output_write(output, 0, buffer->data, buffer->size, err));
    for (size_t i = part->first; i < part->end; i++) {
        const tp_tensor *tensor = model->tensors.items[i];
        TP_TRY(tp_stream_add(&writer->stream, (tp_stream_entry){tensor, output, offset, NULL}, err));
        offset += padded(tensor->bytes);
    }
    return 0;
}

/* `path` is NULL if memory ran out. */
static int write_file(tp_writer *writer, const tp_model *model, shard part, const char *path, tp_error *err)
{
    tp_buffer buffer = {0};
    int status = path ? fill_file(writer, model, &part, path, &buffer, err) : tp_fail_memory(err);
    tp_buffer_free(&buffer);
    return status;
}

int tp_gguf_write_first(tp_writer *writer, const tp_model *model, const char *path,
                        const tp_gguf_split *split, tp_error *err)
{
    tp_shard_name naming;
    TP_TRY(check_keys(&model->metadata, path, err));
    if (split->count > 1 && tp_shard_name_parse(path, &naming))
        path = tp_shard_name_format(writer->arena, &naming, 1);
    return write_file(writer, model, shard_of(split, 0), path, err);
}

int tp_gguf_write_split(tp_writer *writer, const tp_model *model, const char *path,
                        const tp_gguf_split *split, bool numbered, tp_error *err)
{
    for (size_t i = 0; i < model->tensors.count; i++)
        TP_TRY(check_tensor(model->tensors.items[i], err));
    TP_TRY(check_keys(&model->metadata, path, err));
    if (split->count > UINT16_MAX)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: %zu shards are more than GGUF can number; make them larger",
                       path, split->count);
    tp_shard_name naming;
    if (!tp_shard_name_parse(path, &naming))
        naming = tp_shard_name_for(path, split->count);
    /* llama.cpp finds the other shards under this spelling alone. */
    naming = (tp_shard_name){naming.stem, '-', 5, 1, split->count, ".gguf"};
    for (size_t i = 0; i < split->count; i++) {
        const char *file =
            numbered || split->count > 1 ? tp_shard_name_format(writer->arena, &naming, i + 1) : path;
        TP_TRY(write_file(writer, model, shard_of(split, i), file, err));
    }
    return 0;
}
