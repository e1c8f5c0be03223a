#include "format/shard_record.h"

#include "base/crc.h"
#include "base/path.h"
#include "codec/json_writer.h"

enum {
    RECORD_VERSION = 1
};

const char *tp_shard_record_path(tp_arena *arena, const char *shard)
{
    const char *name = tp_path_name(shard);
    return tp_arena_printf(arena, "%.*s" TP_RECORD_PREFIX "%08x", (int)(name - shard), shard,
                           tp_crc32(0, name, strlen(name)));
}

static bool holds(const tp_json *record, const char *key, uint64_t expected)
{
    uint64_t found;
    return tp_json_u64(tp_json_get(record, key), &found) && found == expected;
}

int tp_shard_record_read(tp_arena *arena, const char *path, tp_shard_record *record, tp_error *err)
{
    const tp_json *json;
    *record = (tp_shard_record){0};
    int status = tp_json_load(arena, path, &json, err);
    if (status < 0)
        return status == TP_ERR_MEMORY ? status : 0;
    const char *name = tp_json_text(tp_json_get(json, "shard"));
    if (!holds(json, "version", RECORD_VERSION) || !name || strchr(name, '/') ||
        !tp_json_u64(tp_json_get(json, "job"), &record->job))
        return 0;
    const char *shard = tp_arena_printf(arena, "%.*s%s", (int)(tp_path_name(path) - path), path, name);
    if (!shard)
        return tp_fail_memory(err);
    tp_stamp stamp;
    record->shard = name;
    record->is_current = tp_stamp_of_path(shard, &stamp) && holds(json, "size", stamp.size) &&
                         holds(json, "modified", stamp.modified);
    return 0;
}

int tp_shard_record_add(tp_arena *arena, tp_outputs *outputs, const char *shard, const char *contents,
                        uint64_t job, tp_error *err)
{
    tp_stamp stamp;
    if (!tp_stamp_of_path(contents, &stamp))
        return tp_fail_errno(err, "%s: cannot read its time", shard);
    tp_json_writer json = {0};
    tp_json_begin_object(&json);
    tp_json_put_u64(tp_json_put_key(&json, "version"), RECORD_VERSION);
    tp_json_put_text(tp_json_put_key(&json, "shard"), tp_path_name(shard));
    tp_json_put_u64(tp_json_put_key(&json, "job"), job);
    tp_json_put_u64(tp_json_put_key(&json, "size"), stamp.size);
    tp_json_put_u64(tp_json_put_key(&json, "modified"), stamp.modified);
    tp_json_end_object(&json);
    tp_buffer_add_text(&json.text, "\n");

    const char *path = tp_shard_record_path(arena, shard);
    int status = path && !json.text.failed
                     ? tp_outputs_add_bytes(outputs, path, json.text.data, json.text.size, err)
                     : tp_fail_memory(err);
    tp_buffer_free(&json.text);
    return status;
}
