#include "format/gguf/gguf.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/reader.h"
#include "format/shard_name.h"

enum {
    LEAST_KEY_BYTES = 8 + 4 + 1,
    LEAST_TENSOR_BYTES = 8 + 4 + 4 + 8,
};

/* One file's index. */
typedef struct gguf_file {
    tp_reader reader;
    uint32_t version;
    uint64_t tensor_count;
    uint64_t string_count;
    tp_metadata metadata;
} gguf_file;

typedef struct table_entry {
    const char *name;
    tp_type type;
    tp_shape shape;
    uint64_t offset;
} table_entry;

/* Checks, before anything is allocated for them, that `count` items of `size` bytes can follow. */
static int check_room(const gguf_file *file, uint64_t count, uint64_t size, const char *what, tp_error *err)
{
    TP_TRY(file->reader.status);
    uint64_t bytes;
    if (!tp_multiply(count, size, &bytes) || bytes > tp_reader_remaining(&file->reader))
        return tp_fail_input(err, "truncated or damaged: %" PRIu64 " %s cannot fit in the %s that remain",
                             count, what, tp_size_text(tp_reader_remaining(&file->reader)).text);
    if (file->reader.position + bytes > TP_MAX_TEXT_BYTES)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "with %" PRIu64 " %s the header is over the limit of %s",
                       count, what, tp_size_text(TP_MAX_TEXT_BYTES).text);
    return 0;
}

static int read_string(gguf_file *file, tp_string *text, tp_error *err)
{
    uint64_t size = tp_reader_le(&file->reader, 8);
    TP_TRY(check_room(file, size, 1, "bytes of text", err));
    *text = tp_reader_string(&file->reader, file->metadata.arena, size);
    return file->reader.status;
}

static int read_name(gguf_file *file, const char **name, tp_error *err)
{
    tp_string text;
    TP_TRY(read_string(file, &text, err));
    *name = text.data;
    return strlen(text.data) == text.size
               ? 0
               : tp_fail_input(err, "damaged: the name '%s' goes on past a NUL", *name);
}

static int read_value(gguf_file *file, tp_value *value, tp_error *err)
{
    uint64_t id = tp_reader_le(&file->reader, 4);
    *value = (tp_value){.is_array = id == TP_GGUF_ARRAY, .count = 1};
    if (value->is_array) {
        id = tp_reader_le(&file->reader, 4);
        value->count = tp_reader_le(&file->reader, 8);
    }
    TP_TRY(file->reader.status);
    if (id == TP_GGUF_ARRAY)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "nested arrays are not supported");
    if (!tp_gguf_value_type_of(id, &value->type))
        return tp_fail_input(err, "damaged: unknown value type %" PRIu64, id);

    bool is_text = value->type == TP_VALUE_STRING;
    size_t size = tp_value_size(value->type);
    TP_TRY(check_room(file, value->count, is_text ? 8 : size, "elements", err));
    file->string_count += is_text ? value->count : 0;
    if (file->string_count > TP_GGUF_MAX_STRINGS)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "the number of strings is over the limit of %d",
                       TP_GGUF_MAX_STRINGS);
    void *data = tp_arena_alloc(file->metadata.arena, value->count, size);
    value->data = data;
    if (!data)
        return tp_fail_memory(err);
    for (size_t i = 0; is_text && i < value->count; i++)
        TP_TRY(read_string(file, (tp_string *)data + i, err));
    return is_text ? 0 : tp_reader_read(&file->reader, data, value->count * size);
}

static int read_key(gguf_file *file, tp_error *err)
{
    const char *key;
    tp_value value;
    TP_TRY(read_name(file, &key, err));
    if (tp_metadata_find(&file->metadata, key))
        return tp_fail_input(err, "key '%s': a duplicate: the name is used twice", key);
    int status = read_value(file, &value, err);
    /* A failed read has named the file already. */
    if (file->reader.status == 0)
        TP_TRY(tp_error_at(err, status, "key '%s'", key));
    return status < 0 ? status : tp_metadata_set(&file->metadata, key, value, err);
}

static int check_version(uint32_t version, tp_error *err)
{
    if (version == 2 || version == 3)
        return 0;
    if (version && version % 0x10000 == 0)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "a big-endian GGUF; turn it around with gguf-convert-endian from the gguf package");
    return tp_fail(err, TP_ERR_UNSUPPORTED, "GGUF version %" PRIu32 " is not supported, only 2 and 3",
                   version);
}

/* Reads up to the tensor table. */
static int read_header(tp_arena *arena, const tp_source *source, gguf_file *file, tp_error *err)
{
    char magic[4];
    *file = (gguf_file){.metadata.arena = arena};
    tp_reader_init(&file->reader, source, 0, err);
    TP_TRY(tp_reader_read(&file->reader, magic, sizeof magic));
    if (memcmp(magic, TP_GGUF_MAGIC, sizeof magic) != 0)
        return tp_fail_input(err, "not a GGUF file");
    file->version = (uint32_t)tp_reader_le(&file->reader, 4);
    TP_TRY(file->reader.status);
    TP_TRY(check_version(file->version, err));
    file->tensor_count = tp_reader_le(&file->reader, 8);
    uint64_t key_count = tp_reader_le(&file->reader, 8);
    TP_TRY(check_room(file, file->tensor_count, LEAST_TENSOR_BYTES, "tensors", err));
    TP_TRY(check_room(file, key_count, LEAST_KEY_BYTES, "keys", err));
    if (file->tensor_count > TP_MAX_TENSORS || key_count > TP_GGUF_MAX_KEYS)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "over the limit of %d tensors and %d keys", TP_MAX_TENSORS,
                       TP_GGUF_MAX_KEYS);
    for (uint64_t i = 0; i < key_count; i++)
        TP_TRY(read_key(file, err));
    return 0;
}

/* Leaves `number` alone if the key is absent. */
static int find_number(const gguf_file *file, const char *key, uint64_t *number, tp_error *err)
{
    const tp_value *value = tp_metadata_find(&file->metadata, key);
    if (value && (value->is_array || !tp_value_u64(value, 0, number)))
        return tp_fail_input(err, "key '%s': not a whole number", key);
    return 0;
}

static int read_entry(gguf_file *file, table_entry *entry, tp_error *err)
{
    TP_TRY(read_name(file, &entry->name, err));
    uint64_t rank = tp_reader_le(&file->reader, 4);
    if (rank > TP_GGUF_MAX_RANK)
        return tp_fail_input(err, "tensor '%s': damaged: %" PRIu64 " dimensions, where GGUF allows %d",
                             entry->name, rank, TP_GGUF_MAX_RANK);
    entry->shape = (tp_shape){.rank = (unsigned)rank};
    for (uint64_t i = rank; i-- > 0;)
        entry->shape.dims[i] = tp_reader_le(&file->reader, 8);
    uint64_t id = tp_reader_le(&file->reader, 4);
    entry->offset = tp_reader_le(&file->reader, 8);
    TP_TRY(file->reader.status);
    entry->type = tp_gguf_type_of(id);
    if (entry->type == TP_TYPE_NONE)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "tensor '%s': the type number %" PRIu64 " %s", entry->name,
                       id,
                       tp_gguf_type_is_newer(id)
                           ? "is unknown to this version; upgrade tensorpress, unless a fork of llama.cpp "
                             "made the file"
                           : "is retired, or not for files; quantize the float model again");
    if (rank && entry->shape.dims[rank - 1] % tp_type_block_length(entry->type))
        return tp_fail_input(err, "tensor '%s': damaged: the rows of %s are not whole %s blocks", entry->name,
                             tp_shape_text(&entry->shape).text, tp_type_name(entry->type));
    return 0;
}

static int read_tensors(gguf_file *file, tp_model *model, tp_error *err)
{
    uint64_t alignment = TP_GGUF_ALIGNMENT, table = file->reader.position, end = 0;
    TP_TRY(find_number(file, TP_GGUF_ALIGNMENT_KEY, &alignment, err));
    if (alignment == 0 || alignment > UINT32_MAX || (alignment & (alignment - 1)))
        return tp_fail_input(err, "the alignment %" PRIu64 " is not a 32-bit power of two", alignment);

    /* Offsets count from the table's end, so one walk finds that and a second makes the tensors. */
    table_entry entry;
    for (uint64_t i = 0; i < file->tensor_count; i++)
        TP_TRY(read_entry(file, &entry, err));
    uint64_t data = tp_round_up(file->reader.position, alignment);
    file->reader.position = table;
    for (uint64_t i = 0; i < file->tensor_count; i++) {
        const tp_tensor *tensor;
        uint64_t offset;
        TP_TRY(read_entry(file, &entry, err));
        if (entry.offset % alignment || entry.offset < end || !tp_add(data, entry.offset, &offset))
            return tp_fail_input(
                err, "tensor '%s': damaged: its offset %" PRIu64 " %s", entry.name, entry.offset,
                entry.offset < end ? "overlaps the tensor before it" : "is misaligned or out of range");
        TP_TRY(tp_tensor_stored(model->arena, entry.name, entry.type, &entry.shape, file->reader.source,
                                offset, &tensor, err));
        TP_TRY(tp_model_add(model, tensor, err));
        end = entry.offset + tensor->bytes;
    }
    return 0;
}

/* Where a file says that it stands in a split model. */
typedef struct split_place {
    uint64_t number; /* from 0 */
    uint64_t count;
    uint64_t tensors;
} split_place;

static int find_place(const gguf_file *file, split_place *place, tp_error *err)
{
    *place = (split_place){0, 1, file->tensor_count};
    TP_TRY(find_number(file, TP_GGUF_SPLIT_COUNT_KEY, &place->count, err));
    TP_TRY(find_number(file, TP_GGUF_SPLIT_NUMBER_KEY, &place->number, err));
    return find_number(file, TP_GGUF_SPLIT_TENSORS_KEY, &place->tensors, err);
}

static int add_file(gguf_file *file, tp_model *model, tp_gguf_files *files, tp_error *err)
{
    if (files->split.count == 0) {
        files->version = file->version;
        for (size_t i = 0; i < file->metadata.items.count; i++) {
            const tp_metadata_item *item = &file->metadata.items.items[i];
            if (!tp_gguf_is_layout_key(item->key) || strcmp(item->key, TP_GGUF_ALIGNMENT_KEY) == 0)
                TP_TRY(tp_metadata_set(&model->metadata, item->key, item->value, err));
        }
    }
    TP_TRY(read_tensors(file, model, err));
    return TP_PUSH(model->arena, &files->split, err, model->tensors.count);
}

static int add_shard(const tp_source *source, const split_place *expected, tp_model *model,
                     tp_gguf_files *files, tp_error *err)
{
    gguf_file file;
    split_place place;
    TP_TRY(read_header(model->arena, source, &file, err));
    TP_TRY(find_place(&file, &place, err));
    if (memcmp(&place, expected, sizeof place) != 0)
        return tp_fail_input(err,
                             "the shards disagree: this is shard %" PRIu64 " of %" PRIu64
                             " of a model with %" PRIu64 " tensors, not %" PRIu64 " of %" PRIu64
                             " with %" PRIu64,
                             place.number + 1, place.count, place.tensors, expected->number + 1,
                             expected->count, expected->tensors);
    return add_file(&file, model, files, err);
}

/* Any shard stands for the whole set. */
static int add_shards(const char *given, split_place place, tp_model *model, tp_gguf_files *files,
                      tp_error *err)
{
    tp_shard_name name;
    if (!tp_shard_name_parse(given, &name) || name.total != place.count)
        return tp_fail_input(err,
                             "this is shard %" PRIu64 " of %" PRIu64
                             ", and the others are found by its name, which must end in -%05" PRIu64
                             "-of-%05" PRIu64 ".gguf",
                             place.number + 1, place.count, place.number + 1, place.count);
    for (place.number = 0; place.number < place.count; place.number++) {
        const char *path = tp_shard_name_format(model->arena, &name, place.number + 1);
        const tp_source *source;
        if (!path)
            return tp_fail_memory(err);
        if (!tp_model_has_file(model, path))
            return tp_fail_input(err, "the shard %s is missing", tp_path_name(path));
        TP_TRY(tp_model_open_source(model, path, &source, err));
        TP_TRY(tp_source_refuse_impostor(source, err));
        int status = add_shard(source, &place, model, files, err);
        TP_TRY(tp_error_at(err, status, "%s", path));
    }
    if (model->tensors.count != place.tensors)
        return tp_fail_input(err, "the shards disagree: they hold %zu tensors, but promise %" PRIu64,
                             model->tensors.count, place.tensors);
    return 0;
}

int tp_gguf_read(const tp_read_request *request, tp_error *err)
{
    tp_model *model = request->model;
    tp_gguf_files *files = TP_NEW(model->arena, tp_gguf_files);
    if (!files)
        return tp_fail_memory(err);
    model->native = files;
    gguf_file file;
    split_place place;
    TP_TRY(read_header(model->arena, request->source, &file, err));
    TP_TRY(find_place(&file, &place, err));
    /* llama-gguf-split leaves a count of 0 in a file that it merged. */
    return place.count > 1 ? add_shards(request->source->name, place, model, files, err)
                           : add_file(&file, model, files, err);
}
