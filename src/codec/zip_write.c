#include "codec/zip.h"

#include "base/checked.h"
#include "base/text.h"
#include "codec/zip_records.h"

enum {
    VERSION_PLAIN = 20,
    VERSION_ZIP64 = 45,
    MADE_ON_UNIX = 3 << 8,
    FLAG_UTF8 = 0x800,
    FIRST_OF_JANUARY_1980 = 0x21,
    EXTRA_PADDING = 0x4246, /* the id that torch pads with */
    LOCAL_ZIP64_BYTES = ZIP_EXTRA_HEADER_BYTES + 16,
};

/* Deflating can make data a little larger, and the header's size is fixed before that is known. */
static bool has_wide_sizes(const tp_zip_member *member)
{
    uint64_t margin = member->method == TP_ZIP_STORED ? 0 : ZIP_FULL_32 / 4;
    return member->size >= ZIP_FULL_32 - margin;
}

static bool has_wide_offset(const tp_zip_member *member)
{
    return member->header_offset >= ZIP_FULL_32;
}

static uint64_t unpadded_size(const tp_zip_member *member)
{
    return ZIP_LOCAL_BYTES + strlen(member->name) + (has_wide_sizes(member) ? LOCAL_ZIP64_BYTES : 0);
}

uint64_t tp_zip_local_header_size(const tp_zip_member *member, unsigned alignment)
{
    uint64_t end = member->header_offset + unpadded_size(member);
    if (end % alignment)
        end = tp_round_up(end + ZIP_EXTRA_HEADER_BYTES, alignment);
    return end - member->header_offset;
}

/* The run of fields that the local and the central header have in common. */
static void add_description(tp_buffer *buffer, const tp_zip_member *member, uint64_t extra_size)
{
    bool wide = has_wide_sizes(member);
    tp_buffer_add_le(buffer, wide || has_wide_offset(member) ? VERSION_ZIP64 : VERSION_PLAIN, 2);
    tp_buffer_add_le(buffer, tp_utf8_valid(tp_string_of(member->name)) ? FLAG_UTF8 : 0, 2);
    tp_buffer_add_le(buffer, member->method, 2);
    tp_buffer_add_le(buffer, 0, 2); /* midnight */
    tp_buffer_add_le(buffer, FIRST_OF_JANUARY_1980, 2);
    tp_buffer_add_le(buffer, member->crc, 4);
    tp_buffer_add_le(buffer, wide ? ZIP_FULL_32 : member->compressed_size, 4);
    tp_buffer_add_le(buffer, wide ? ZIP_FULL_32 : member->size, 4);
    tp_buffer_add_le(buffer, strlen(member->name), 2);
    tp_buffer_add_le(buffer, extra_size, 2);
}

static void add_zip64_extra(tp_buffer *buffer, const uint64_t *values, size_t count)
{
    tp_buffer_add_le(buffer, ZIP_EXTRA_ZIP64, 2);
    tp_buffer_add_le(buffer, count * sizeof *values, 2);
    tp_buffer_add(buffer, values, count * sizeof *values);
}

void tp_zip_add_local_header(tp_buffer *buffer, const tp_zip_member *member, unsigned alignment)
{
    uint64_t size = tp_zip_local_header_size(member, alignment), padding = size - unpadded_size(member);
    tp_buffer_add_le(buffer, ZIP_LOCAL_MAGIC, 4);
    add_description(buffer, member, size - ZIP_LOCAL_BYTES - strlen(member->name));
    tp_buffer_add_text(buffer, member->name);
    if (has_wide_sizes(member))
        add_zip64_extra(buffer, (uint64_t[]){member->size, member->compressed_size}, 2);
    if (padding == 0)
        return;
    padding -= ZIP_EXTRA_HEADER_BYTES;
    tp_buffer_add_le(buffer, EXTRA_PADDING, 2);
    tp_buffer_add_le(buffer, padding, 2);
    char *fill = tp_buffer_extend(buffer, padding);
    if (fill)
        memset(fill, 0, padding);
}

static void add_central_header(tp_buffer *buffer, const tp_zip_member *member)
{
    const uint64_t folder_attributes = 040755U << 16 | 0x10, file_attributes = 0100644U << 16;
    uint64_t wide[3];
    size_t count = 0;
    if (has_wide_sizes(member)) {
        wide[count++] = member->size;
        wide[count++] = member->compressed_size;
    }
    if (has_wide_offset(member))
        wide[count++] = member->header_offset;

    tp_buffer_add_le(buffer, ZIP_CENTRAL_MAGIC, 4);
    tp_buffer_add_le(buffer, MADE_ON_UNIX | VERSION_ZIP64, 2);
    add_description(buffer, member, count ? ZIP_EXTRA_HEADER_BYTES + count * sizeof *wide : 0);
    tp_buffer_add_le(buffer, 0, 6); /* no comment, the first disk, binary data */
    tp_buffer_add_le(buffer, tp_ends_with(member->name, "/") ? folder_attributes : file_attributes, 4);
    tp_buffer_add_le(buffer, tp_min(member->header_offset, ZIP_FULL_32), 4);
    tp_buffer_add_text(buffer, member->name);
    if (count)
        add_zip64_extra(buffer, wide, count);
}

static void add_zip64_end(tp_buffer *buffer, uint64_t count, uint64_t size, uint64_t offset)
{
    tp_buffer_add_le(buffer, ZIP_END64_MAGIC, 4);
    tp_buffer_add_le(buffer, ZIP_END64_BYTES - 12, 8); /* what follows this field */
    tp_buffer_add_le(buffer, MADE_ON_UNIX | VERSION_ZIP64, 2);
    tp_buffer_add_le(buffer, VERSION_ZIP64, 2);
    tp_buffer_add(buffer, (uint64_t[]){0 /* disk numbers */, count, count, size, offset}, 40);

    tp_buffer_add_le(buffer, ZIP_LOCATOR_MAGIC, 4);
    tp_buffer_add_le(buffer, 0, 4);
    tp_buffer_add_le(buffer, offset + size, 8);
    tp_buffer_add_le(buffer, 1, 4); /* disks */
}

void tp_zip_add_directory(tp_buffer *buffer, const tp_zip_member *members, size_t count, uint64_t offset)
{
    size_t start = buffer->size;
    for (size_t i = 0; i < count; i++)
        add_central_header(buffer, &members[i]);
    uint64_t size = buffer->size - start;
    if (count >= ZIP_FULL_16 || offset + size >= ZIP_FULL_32)
        add_zip64_end(buffer, count, size, offset);

    tp_buffer_add_le(buffer, ZIP_END_MAGIC, 4);
    tp_buffer_add_le(buffer, 0, 4); /* disk numbers */
    tp_buffer_add_le(buffer, tp_min(count, ZIP_FULL_16), 2);
    tp_buffer_add_le(buffer, tp_min(count, ZIP_FULL_16), 2);
    tp_buffer_add_le(buffer, tp_min(size, ZIP_FULL_32), 4);
    tp_buffer_add_le(buffer, tp_min(offset, ZIP_FULL_32), 4);
    tp_buffer_add_le(buffer, 0, 2); /* no comment */
}
