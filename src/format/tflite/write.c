/* The file's layout: all tables, then each payload at a multiple of 16, then the archive if there is one. */
#include "format/tflite/schema.h"

#include "base/checked.h"

enum {
    PAYLOAD_ALIGNMENT = 16,
    COUNT_BYTES = 4,
};

typedef struct file_layout {
    tp_circle_tree tree;
    const char *identifier;
    bool is_outside; /* buffers are named by offset and size, and are no part of the flatbuffer */
    tp_buffer tables;
    uint64_t size;
} file_layout;

static void place_payloads(file_layout *file)
{
    file->size = file->tables.size;
    for (size_t i = 0; i < file->tree.payloads.count; i++) {
        tp_circle_payload *payload = &file->tree.payloads.items[i];
        uint64_t bytes = payload->bytes->bytes;
        bool is_vector = payload->is_buffer && !file->is_outside;
        payload->position = tp_round_up(file->size + (is_vector ? COUNT_BYTES : 0), PAYLOAD_ALIGNMENT);
        file->size = payload->position + bytes;

        tp_fb_field *fields = payload->owner->fields;
        if (payload->is_buffer)
            fields[BUFFER_DATA] = (tp_fb_field){is_vector ? TP_FB_PAYLOAD : TP_FB_ABSENT, (uint32_t)bytes,
                                                .position = payload->position};
        if (!is_vector) {
            fields += payload->is_buffer ? (int)BUFFER_OFFSET : (int)OPERATOR_LARGE_OFFSET;
            fields[0] = tp_fb_scalar(8, (int64_t)payload->position);
            fields[1] = tp_fb_scalar(8, (int64_t)bytes);
        }
    }
    file->size = tp_round_up(file->size, PAYLOAD_ALIGNMENT);
}

/* The first pass finds the size of the tables, and the second has the true positions. */
static int lay_out(file_layout *file, tp_error *err)
{
    for (int pass = 0; pass < 2; pass++) {
        place_payloads(file);
        tp_buffer_free(&file->tables);
        file->tables = (tp_buffer){0};
        TP_TRY(tp_fb_write(file->tree.root, file->identifier, &file->tables, err));
    }
    return 0;
}

static int write_archive(tp_writer *writer, const tp_circle_archive *archive, tp_output *output,
                         uint64_t start, tp_error *err)
{
    const char *directory;
    TP_TRY(tp_circle_move_archive(writer->arena, archive, start, &directory, err));
    TP_TRY(tp_output_write(output, start + archive->members->bytes, directory, archive->directory.size, err));
    return tp_stream_add(&writer->stream, (tp_stream_entry){archive->members, output, start, NULL}, err);
}

static int write_file(tp_writer *writer, const tp_circle_archive *archive, file_layout *file,
                      const char *path, tp_error *err)
{
    TP_TRY(lay_out(file, err));
    if (!file->is_outside && file->size >= TP_FB_MAX_BYTES) {
        file->is_outside = true;
        TP_TRY(lay_out(file, err));
    }
    tp_output *output;
    uint64_t archive_size = archive->members ? archive->members->bytes + archive->directory.size : 0;
    TP_TRY(tp_outputs_add(writer->outputs, path, file->size + archive_size, &output, err));
    TP_TRY(tp_output_write(output, 0, file->tables.data, file->tables.size, err));
    for (size_t i = 0; i < file->tree.payloads.count; i++) {
        const tp_circle_payload *payload = &file->tree.payloads.items[i];
        if (payload->is_buffer && !file->is_outside)
            TP_TRY(tp_output_write(output, payload->position - COUNT_BYTES, &payload->bytes->bytes,
                                   COUNT_BYTES, err));
        TP_TRY(tp_stream_add(&writer->stream,
                             (tp_stream_entry){payload->bytes, output, payload->position, NULL}, err));
    }
    return archive->members ? write_archive(writer, archive, output, file->size, err) : 0;
}

int tp_circle_write(tp_writer *writer, const tp_circle *circle, bool to_circle, const char *path,
                    tp_error *err)
{
    file_layout file = {.identifier = to_circle ? CIRCLE_IDENTIFIER : TFLITE_IDENTIFIER,
                        .is_outside = circle->has_outside_payloads};
    if (to_circle != circle->is_circle || circle->is_edited)
        TP_TRY(tp_circle_check_target(circle, to_circle, err));
    TP_TRY(tp_circle_build_tree(writer->arena, circle, to_circle, &file.tree, err));
    int status = write_file(writer, &circle->archive, &file, path, err);
    tp_buffer_free(&file.tables);
    return status;
}
