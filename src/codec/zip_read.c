#include "codec/zip.h"

#include "base/checked.h"
#include "base/limits.h"
#include "base/reader.h"
#include "base/source_part.h"
#include "base/text.h"
#include "codec/zip_inflate.h"
#include "codec/zip_records.h"

enum {
    FLAG_ENCRYPTED = 1,
    BEST_DEFLATE_RATIO = 1032,
};

typedef struct directory {
    uint64_t offset;
    uint64_t size;
} directory;

static int fail_damaged(const tp_source *source, const char *cause, tp_error *err)
{
    return tp_fail_input(err, "%s: the zip is truncated or damaged: %s; if it was downloaded, fetch it again",
                         source->name, cause);
}

bool tp_zip_has_magic(const void *head)
{
    return tp_load_le(head, 4) == ZIP_LOCAL_MAGIC || tp_load_le(head, 4) == ZIP_END_MAGIC;
}

static int read_zip64_end(const tp_source *source, uint64_t offset, directory *found, tp_error *err)
{
    char record[ZIP_END64_BYTES];
    TP_TRY(tp_source_read(source, offset, record, sizeof record, err));
    if (tp_load_le(record, 4) != ZIP_END64_MAGIC)
        return fail_damaged(source, "its ZIP64 end record is missing", err);
    *found = (directory){.size = tp_load_le(record + 40, 8), .offset = tp_load_le(record + 48, 8)};
    return 0;
}

/* Only a comment of up to 64 KiB may follow the end record. */
static int find_directory(tp_arena *scratch, const tp_source *source, directory *found, tp_error *err)
{
    size_t size = tp_min(source->size, ZIP_LOCATOR_BYTES + ZIP_END_BYTES + ZIP_FULL_16);
    char *tail;
    TP_TRY(tp_source_load(scratch, source, source->size - size, size, &tail, err));
    for (size_t end = size; end >= ZIP_END_BYTES; end--) {
        const char *record = tail + end - ZIP_END_BYTES;
        if (tp_load_le(record, 4) != ZIP_END_MAGIC || tp_load_le(record + 20, 2) > size - end)
            continue;
        if (record - tail >= ZIP_LOCATOR_BYTES &&
            tp_load_le(record - ZIP_LOCATOR_BYTES, 4) == ZIP_LOCATOR_MAGIC)
            return read_zip64_end(source, tp_load_le(record - ZIP_LOCATOR_BYTES + 8, 8), found, err);
        *found = (directory){.size = tp_load_le(record + 12, 4), .offset = tp_load_le(record + 16, 4)};
        return 0;
    }
    return fail_damaged(source, "the directory at its end is missing", err);
}

/* The ZIP64 field lists just those values whose own fields are full. */
static void read_extra_fields(tp_reader *reader, uint64_t end, tp_zip_member *member)
{
    uint64_t *values[] = {&member->size, &member->compressed_size, &member->header_offset};
    while (reader->status == 0 && reader->position + ZIP_EXTRA_HEADER_BYTES <= end) {
        uint64_t id = tp_reader_le(reader, 2), size = tp_reader_le(reader, 2);
        uint64_t field_end = tp_min(reader->position + size, end);
        for (size_t i = 0; id == ZIP_EXTRA_ZIP64 && i < TP_COUNT_OF(values); i++)
            if (*values[i] == ZIP_FULL_32 && reader->position + 8 <= field_end)
                *values[i] = tp_reader_le(reader, 8);
        reader->position = field_end;
    }
}

static int read_central_header(tp_zip *zip, tp_reader *reader, tp_error *err)
{
    char record[ZIP_CENTRAL_BYTES];
    TP_TRY(tp_reader_read(reader, record, sizeof record));
    tp_string name = tp_reader_string(reader, zip->arena, tp_load_le(record + 28, 2));
    TP_TRY(reader->status);
    if (tp_load_le(record, 4) != ZIP_CENTRAL_MAGIC || strlen(name.data) != name.size)
        return fail_damaged(zip->source, "an entry of its directory is invalid", err);
    tp_zip_member member = {
        .name = name.data,
        .encrypted = tp_load_le(record + 8, 2) & FLAG_ENCRYPTED,
        .method = (uint16_t)tp_load_le(record + 10, 2),
        .crc = (uint32_t)tp_load_le(record + 16, 4),
        .compressed_size = tp_load_le(record + 20, 4),
        .size = tp_load_le(record + 24, 4),
        .header_offset = tp_load_le(record + 42, 4),
    };
    uint64_t extra_end = reader->position + tp_load_le(record + 30, 2);
    read_extra_fields(reader, extra_end, &member);
    TP_TRY(reader->status);
    reader->position = extra_end + tp_load_le(record + 32, 2);
    TP_TRY(tp_map_put(zip->arena, &zip->index, name, zip->members.count, err));
    return TP_PUSH(zip->arena, &zip->members, err, member);
}

int tp_zip_open(tp_arena *arena, const tp_source *source, tp_zip **zip, tp_error *err)
{
    tp_arena scratch = {0};
    directory found = {0};
    int status = find_directory(&scratch, source, &found, err);
    tp_arena_free(&scratch);
    TP_TRY(status);
    if (!tp_range_fits(found.offset, found.size, source->size))
        return fail_damaged(source, "its directory lies outside the file", err);
    if (found.size > TP_MAX_TEXT_BYTES)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: a zip directory of %s is over the limit of %s",
                       source->name, tp_size_text(found.size).text, tp_size_text(TP_MAX_TEXT_BYTES).text);
    *zip = TP_NEW(arena, tp_zip);
    if (!*zip)
        return tp_fail_memory(err);
    size_t most = found.size / ZIP_CENTRAL_BYTES; /* room that stays unused is never touched */
    **zip = (tp_zip){arena, source, .members = {TP_NEW_ARRAY(arena, tp_zip_member, most), 0, most}};
    if (!(*zip)->members.items)
        return tp_fail_memory(err);

    /* The size decides and not the count, which writers without ZIP64 let wrap around. */
    tp_reader reader;
    tp_reader_init(&reader, source, found.offset, err);
    while (reader.position < found.offset + found.size)
        TP_TRY(read_central_header(*zip, &reader, err));
    return 0;
}

const tp_zip_member *tp_zip_find(const tp_zip *zip, const char *name)
{
    size_t at;
    return tp_map_find(&zip->index, tp_string_of(name), &at) ? &zip->members.items[at] : NULL;
}

/* The local header's own name and extra fields decide where the data starts. Its sizes are often zero. */
int tp_zip_find_data(const tp_source *source, const tp_zip_member *member, uint64_t *offset, tp_error *err)
{
    char record[ZIP_LOCAL_BYTES];
    TP_TRY(tp_source_read(source, member->header_offset, record, sizeof record, err));
    if (tp_load_le(record, 4) != ZIP_LOCAL_MAGIC)
        return fail_damaged(source, "a member is not where the directory says", err);
    *offset = member->header_offset + sizeof record + tp_load_le(record + 26, 2) + tp_load_le(record + 28, 2);
    return tp_source_check_range(source, *offset, member->compressed_size, err);
}

int tp_zip_open_member(tp_zip *zip, const tp_zip_member *member, const tp_source **source, tp_error *err)
{
    bool deflated = member->method == TP_ZIP_DEFLATED;
    if (member->encrypted || (!deflated && member->method != TP_ZIP_STORED))
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: the member '%s' is %s; unpack the zip and pack it again plainly",
                       zip->source->name, member->name,
                       member->encrypted ? "encrypted" : "compressed with a method other than deflate");
    if (deflated ? member->size / BEST_DEFLATE_RATIO > member->compressed_size
                 : member->size != member->compressed_size)
        return fail_damaged(zip->source, "the two sizes of a member disagree", err);
    uint64_t offset;
    TP_TRY(tp_zip_find_data(zip->source, member, &offset, err));
    if (deflated)
        return tp_zip_open_deflated(zip, member, offset, source, err);

    *source = tp_source_part(zip->arena, zip->source, (tp_extent){offset, member->size});
    return *source ? 0 : tp_fail_memory(err);
}
