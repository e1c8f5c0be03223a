/* A zip holds FOLDER/data.pkl, and FOLDER/data/KEY for each storage.
 *
 * The legacy stream is five pickles: a magic number, a version, facts about the machine, the object, and a
 * list of keys. Then, for each key, come a 64-bit count of elements and the elements, always little-endian.
 *
 * Both refer to a storage by the id ("storage", class, key, device, count). The stream adds a sixth item,
 * which is None or a window on the storage: (key, first element, count). */
#include "format/torch/torch.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/path.h"
#include "codec/pickle_opcodes.h"

#define PICKLE_NAME "data.pkl"

enum {
    ID_CLASS = 1,
    ID_KEY = 2,
    ID_COUNT = 4,
    ID_WINDOW = 5,
};

bool tp_torch_is_legacy(const uint8_t *head)
{
    static const uint8_t magic[] = {OP_LONG1, 10, 0x6C, 0xFC, 0x9C, 0x46, 0xF9, 0x20, 0x6A, 0xA8, 0x50, 0x19};
    return head[0] == OP_PROTO && memcmp(head + (head[2] == OP_FRAME ? 11 : 2), magic, sizeof magic) == 0;
}

/* Its first member is called sys_info, and may follow an extended header. */
bool tp_torch_is_tar(const tp_source *source)
{
    char head[1536];
    tp_error ignored;
    return tp_source_read(source, 0, head, sizeof head, &ignored) == 0 &&
           memcmp(head + 257, "ustar", 5) == 0 &&
           (tp_starts_with(head, "sys_info") || tp_starts_with(head + 1024, "sys_info"));
}

const tp_zip_member *tp_torch_find_pickle(const tp_zip *zip)
{
    const tp_zip_member *best = NULL;
    for (size_t i = 0; i < zip->members.count; i++) {
        const tp_zip_member *member = &zip->members.items[i];
        if (strcmp(tp_path_name(member->name), PICKLE_NAME) == 0 &&
            (!best || strlen(member->name) < strlen(best->name)))
            best = member;
    }
    return best;
}

/* `*source` is NULL if there is no such member. */
static int open_member(tp_torch_file *file, const char *prefix, const char *name, const tp_source **source,
                       tp_error *err)
{
    char *path = tp_arena_printf(file->scratch, "%s%s%s", file->folder, prefix, name);
    if (!path)
        return tp_fail_memory(err);
    const tp_zip_member *member = tp_zip_find(file->zip, path);
    *source = NULL;
    return member ? tp_zip_open_member(file->zip, member, source, err) : 0;
}

static int read_byte_order(tp_torch_file *file, tp_error *err)
{
    const tp_source *source;
    char order[8] = "";
    TP_TRY(open_member(file, "", "byteorder", &source, err));
    if (!source)
        return 0;
    TP_TRY(tp_source_read(source, 0, order, tp_min(source->size, sizeof order - 1), err));
    file->big_endian = strcmp(order, "big") == 0;
    if (!file->big_endian && strcmp(order, "little") != 0)
        return tp_fail_input(err, "damaged: its byte order is '%s'", order);
    return 0;
}

static int open_zip(tp_torch_file *file, tp_error *err)
{
    TP_TRY(tp_zip_open(file->scratch, file->request->source, &file->zip, err));
    file->zip->arena = file->request->model->arena;
    const tp_zip_member *member = tp_torch_find_pickle(file->zip);
    if (!member)
        return tp_fail_input(err, "the zip holds no " PICKLE_NAME);
    file->folder = tp_arena_copy(file->scratch, member->name, strlen(member->name) - strlen(PICKLE_NAME));
    if (!file->folder)
        return tp_fail_memory(err);
    const tp_source *first_constant;
    file->storage_folder = "data/";
    TP_TRY(read_byte_order(file, err));
    TP_TRY(open_member(file, "constants/", "0", &first_constant, err));
    file->has_constants = first_constant != NULL;

    tp_pickle_result parsed;
    TP_TRY(tp_zip_open_member(file->zip, member, &file->pickle, err));
    TP_TRY(tp_pickle_parse(file->scratch, file->pickle, 0, &parsed, err));
    file->root = parsed.root;
    return 0;
}

int tp_torch_open_constants(const tp_torch_file *file, tp_torch_file *constants, tp_error *err)
{
    tp_pickle_result parsed;
    *constants = (tp_torch_file){file->request,    file->scratch,          .big_endian = file->big_endian,
                                 .zip = file->zip, .folder = file->folder, .storage_folder = "constants/"};
    TP_TRY(open_member(constants, "", "constants.pkl", &constants->pickle, err));
    if (!constants->pickle)
        return tp_fail_input(err, "damaged: it has constants, but no constants.pkl");
    TP_TRY(tp_pickle_parse(file->scratch, constants->pickle, 0, &parsed, err));
    constants->root = parsed.root;
    return 0;
}

static bool is_storage(const tp_pickle *reference)
{
    return tp_pickle_is(reference, TP_PICKLE_PERSISTENT) &&
           tp_pickle_text_is(tp_pickle_argument(reference, 0), "storage");
}

static int describe_storage(const tp_pickle *reference, const char **key, tp_torch_storage *storage,
                            tp_error *err)
{
    const char *class_name = tp_pickle_text(tp_pickle_argument(reference, ID_CLASS));
    uint64_t count;
    *key = tp_pickle_text(tp_pickle_argument(reference, ID_KEY));
    if (!is_storage(reference) || !class_name || !*key ||
        !tp_pickle_u64(tp_pickle_argument(reference, ID_COUNT), &count) || count > TP_MAX_VALUES)
        return tp_fail_input(err, "damaged pickle: a reference to a storage is invalid");
    const tp_torch_dtype *dtype = tp_torch_dtype_of_storage(class_name);
    if (!dtype)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "unknown kind of storage '%s'", class_name);
    *storage = (tp_torch_storage){.dtype = dtype, .size = count * dtype->bytes};
    return 0;
}

static int add_storage(tp_torch_file *file, const char *key, tp_torch_storage storage, tp_error *err)
{
    TP_TRY(tp_map_put(file->scratch, &file->storage_index, tp_string_of(key), file->storages.count, err));
    return TP_PUSH(file->scratch, &file->storages, err, storage);
}

static tp_torch_storage *known_storage(const tp_torch_file *file, const char *key)
{
    size_t at;
    return key && tp_map_find(&file->storage_index, tp_string_of(key), &at) ? &file->storages.items[at]
                                                                            : NULL;
}

/* Only the references tell how large a storage's elements are, and so where the next one starts. */
static int locate_storages(tp_torch_file *file, const tp_pickle_list *references,
                           const tp_pickle_result *keys, tp_error *err)
{
    for (size_t i = 0; i < references->count; i++) {
        const char *key;
        tp_torch_storage storage;
        if (!is_storage(references->items[i]))
            continue;
        TP_TRY(describe_storage(references->items[i], &key, &storage, err));
        if (!known_storage(file, key))
            TP_TRY(add_storage(file, key, storage, err));
    }
    uint64_t offset = keys->end, count;
    for (size_t i = 0; i < tp_pickle_count(keys->root); i++) {
        tp_torch_storage *storage = known_storage(file, tp_pickle_text(tp_pickle_at(keys->root, i)));
        TP_TRY(tp_source_read(file->pickle, offset, &count, sizeof count, err));
        if (!storage || count != storage->size / storage->dtype->bytes)
            return tp_fail_input(err, "damaged: the storage at offset %" PRIu64 " does not match the pickle",
                                 offset);
        storage->source = file->pickle;
        storage->offset = offset + sizeof count;
        TP_TRY(tp_source_check_range(file->pickle, storage->offset, storage->size, err));
        offset = storage->offset + storage->size;
    }
    return 0;
}

static int open_stream(tp_torch_file *file, bool is_legacy, tp_error *err)
{
    tp_pickle_result object = {0}, keys;
    file->pickle = file->request->source;
    for (int i = 0; i < (is_legacy ? 4 : 1); i++)
        TP_TRY(tp_pickle_parse(file->scratch, file->pickle, object.end, &object, err));
    file->root = object.root;
    if (!is_legacy)
        return 0;
    TP_TRY(tp_pickle_parse(file->scratch, file->pickle, object.end, &keys, err));
    return locate_storages(file, &object.persistent, &keys, err);
}

int tp_torch_open(tp_torch_file *file, tp_error *err)
{
    const tp_source *source = file->request->source;
    uint8_t head[32] = {0};
    TP_TRY(tp_source_read(source, 0, head, tp_min(source->size, sizeof head), err));
    if (tp_zip_has_magic(head))
        return open_zip(file, err);
    if (tp_torch_is_tar(source))
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "the tar format of torch 0.1 is not supported; load the file in torch and save it again");
    return open_stream(file, tp_torch_is_legacy(head), err);
}

static int apply_window(const tp_pickle *window, tp_torch_storage *storage, tp_error *err)
{
    uint64_t first, count, bytes = storage->dtype->bytes;
    if (!tp_pickle_is(window, TP_PICKLE_SEQUENCE))
        return 0;
    if (!tp_pickle_u64(tp_pickle_at(window, 1), &first) || !tp_pickle_u64(tp_pickle_at(window, 2), &count) ||
        !tp_range_fits(first, count, storage->size / bytes))
        return tp_fail_input(err, "its window reaches outside its storage");
    storage->offset += first * bytes;
    storage->size = count * bytes;
    return 0;
}

/* Only a deflated member is worth remembering: all its tensors must share one inflater's progress. */
static int open_storage(tp_torch_file *file, const char *key, tp_torch_storage *storage, tp_error *err)
{
    const char *path = tp_arena_printf(file->scratch, "%s%s%s", file->folder, file->storage_folder, key);
    const tp_zip_member *member = path ? tp_zip_find(file->zip, path) : NULL;
    if (!member)
        return path ? 0 : tp_fail_memory(err);
    TP_TRY(tp_zip_open_member(file->zip, member, &storage->source, err));
    storage->size = member->size;
    return member->method == TP_ZIP_DEFLATED ? add_storage(file, key, *storage, err) : 0;
}

int tp_torch_find_storage(tp_torch_file *file, const tp_pickle *reference, tp_torch_storage *storage,
                          tp_error *err)
{
    const char *key;
    if (strcmp(tp_pickle_callee(reference), "torch.storage._load_from_bytes") == 0)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "it was written by pickle.dump; load it and write it with torch.save");
    TP_TRY(describe_storage(reference, &key, storage, err));
    const tp_torch_storage *known = known_storage(file, key);
    tp_torch_storage found = known ? *known : (tp_torch_storage){0};
    if (file->zip && !known)
        TP_TRY(open_storage(file, key, &found, err));
    if (!found.source)
        return tp_fail_input(err, "it has no data: its storage '%s' is missing from the file", key);
    if (found.size < storage->size)
        return tp_fail_input(err, "its storage '%s' is truncated: it has %" PRIu64 " of %" PRIu64 " bytes",
                             key, found.size, storage->size);
    storage->source = found.source;
    storage->offset = found.offset;
    return apply_window(tp_pickle_argument(reference, ID_WINDOW), storage, err);
}
