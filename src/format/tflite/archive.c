/* A zip archive at the end of a model. Its directory counts from the start of the file, so it has to follow
 * when the model before it changes size. */
#include "format/tflite/schema.h"

#include "base/checked.h"
#include "codec/zip_records.h"

enum {
    END_DIRECTORY_SIZE = 12,
    END_DIRECTORY_OFFSET = 16,
    ENTRY_LENGTHS = 28, /* of the name, the extra field and the comment */
    ENTRY_OFFSET = 42,
};

static size_t entry_size(const char *entry)
{
    const char *lengths = entry + ENTRY_LENGTHS;
    return ZIP_CENTRAL_BYTES + tp_load_le(lengths, 2) + tp_load_le(lengths + 2, 2) +
           tp_load_le(lengths + 4, 2);
}

/* The lowest offset of a member, or UINT64_MAX if this is no directory. */
static uint64_t first_member(const char *directory, size_t size)
{
    uint64_t first = UINT64_MAX;
    for (size_t at = 0; at < size; at += entry_size(directory + at)) {
        if (size - at < ZIP_CENTRAL_BYTES || memcmp(directory + at, "PK\1\2", 4) != 0 ||
            size - at < entry_size(directory + at))
            return UINT64_MAX;
        first = tp_min(first, tp_load_le(directory + at + ENTRY_OFFSET, 4));
    }
    return first;
}

int tp_circle_find_archive(tp_circle *circle, tp_error *err)
{
    const tp_source *source = circle->source;
    char end[ZIP_END_BYTES], *directory;
    if (source->size < ZIP_END_BYTES)
        return 0;
    TP_TRY(tp_source_read(source, source->size - ZIP_END_BYTES, end, ZIP_END_BYTES, err));
    uint64_t size = tp_load_le(end + END_DIRECTORY_SIZE, 4),
             offset = tp_load_le(end + END_DIRECTORY_OFFSET, 4);
    if (memcmp(end, "PK\5\6", 4) != 0 || size + ZIP_END_BYTES > tp_min(source->size, TP_MAX_TEXT_BYTES))
        return 0;
    uint64_t position = source->size - ZIP_END_BYTES - size;
    TP_TRY(tp_source_load(circle->arena, source, position, size + ZIP_END_BYTES, &directory, err));
    uint64_t first = first_member(directory, size);
    if (first >= offset || offset - first > position)
        return 0;
    circle->archive.directory = (tp_string){directory, size + ZIP_END_BYTES};
    circle->archive.start = first;
    return tp_circle_bytes(circle->arena, source, "archive", position - (offset - first), offset - first,
                           &circle->archive.members, err);
}

static void shift_offset(char *field, uint64_t distance)
{
    uint64_t offset = tp_load_le(field, 4) + distance;
    memcpy(field, &offset, 4);
}

int tp_circle_move_archive(tp_arena *arena, const tp_circle_archive *archive, uint64_t start,
                           const char **directory, tp_error *err)
{
    char *moved = tp_arena_copy(arena, archive->directory.data, archive->directory.size);
    if (!moved)
        return tp_fail_memory(err);
    /* Past 4 GB the offsets count from the archive's own start, which zip readers also accept. */
    uint64_t distance = (start + archive->members->bytes < UINT32_MAX ? start : 0) - archive->start;
    size_t size = archive->directory.size - ZIP_END_BYTES;
    for (size_t at = 0; at < size; at += entry_size(moved + at))
        shift_offset(moved + at + ENTRY_OFFSET, distance);
    shift_offset(moved + size + END_DIRECTORY_OFFSET, distance);
    *directory = moved;
    return 0;
}
