#include "format/zip_archive.h"

#include "base/crc.h"
#include "codec/zip.h"

enum {
    ALIGNMENT = 64
};

typedef struct archive {
    const tp_archive_member *members;
    tp_zip_member *records;
    size_t count;
    uint64_t directory_offset;
    tp_output *output;
    tp_buffer buffer;
} archive;

static uint64_t data_offset(const tp_zip_member *record)
{
    return record->header_offset + tp_zip_local_header_size(record, ALIGNMENT);
}

static int lay_out(archive *a, tp_error *err)
{
    for (size_t i = 0; i < a->count; i++) {
        const tp_archive_member *member = &a->members[i];
        if (strlen(member->name) > TP_ZIP_MAX_NAME_BYTES)
            return tp_fail(err, TP_ERR_UNSUPPORTED,
                           "the name '%.60s...' is too long for a zip; shorten it with a recipe",
                           member->name);
        uint64_t size = member->prefix.size + (member->tensor ? member->tensor->bytes : 0);
        a->records[i] = (tp_zip_member){.name = member->name,
                                        .size = size,
                                        .compressed_size = size,
                                        .header_offset = a->directory_offset};
        a->directory_offset = data_offset(&a->records[i]) + size;
    }
    return 0;
}

static int flush(archive *a, uint64_t offset, tp_error *err)
{
    TP_TRY(tp_buffer_check(&a->buffer, err));
    size_t size = a->buffer.size;
    a->buffer.size = 0;
    return tp_output_write(a->output, offset, a->buffer.data, size, err);
}

static int write_records(archive *a, tp_error *err)
{
    for (size_t i = 0; i < a->count; i++) {
        tp_zip_member *record = &a->records[i];
        tp_string prefix = a->members[i].prefix;
        record->crc ^= tp_crc32_shift(tp_crc32(0, prefix.data, prefix.size), record->size - prefix.size);
        tp_zip_add_local_header(&a->buffer, record, ALIGNMENT);
        tp_buffer_add(&a->buffer, prefix.data, prefix.size);
        TP_TRY(flush(a, record->header_offset, err));
    }
    tp_zip_add_directory(&a->buffer, a->records, a->count, a->directory_offset);
    return flush(a, a->directory_offset, err);
}

static int write_archive(tp_writer *writer, archive *a, const char *path, tp_error *err)
{
    TP_TRY(lay_out(a, err));
    tp_zip_add_directory(&a->buffer, a->records, a->count, a->directory_offset); /* only for its size */
    TP_TRY(tp_buffer_check(&a->buffer, err));
    if (a->buffer.size > TP_MAX_TEXT_BYTES)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: too many tensors for one zip; give --max-shard-size",
                       path);
    TP_TRY(tp_outputs_add(writer->outputs, path, a->directory_offset + a->buffer.size, &a->output, err));
    tp_buffer_free(&a->buffer);
    for (size_t i = 0; i < a->count; i++) {
        const tp_archive_member *member = &a->members[i];
        tp_stream_entry entry = {member->tensor, a->output, data_offset(&a->records[i]) + member->prefix.size,
                                 &a->records[i].crc};
        if (member->tensor)
            TP_TRY(tp_stream_add(&writer->stream, entry, err));
    }
    TP_TRY(tp_stream_run(&writer->stream, err));
    return write_records(a, err);
}

int tp_write_zip_archive(tp_writer *writer, const char *path, const tp_archive_member *members, size_t count,
                         tp_error *err)
{
    archive a = {
        .members = members, .records = TP_NEW_ARRAY(writer->arena, tp_zip_member, count), .count = count};
    int status = a.records ? write_archive(writer, &a, path, err) : tp_fail_memory(err);
    tp_buffer_free(&a.buffer);
    return status;
}
