#include "format/message_file.h"

typedef struct message_file {
    tp_writer *writer;
    tp_output *output;
} message_file;

static int add_piece(void *user, const tp_piece *piece, tp_error *err)
{
    const message_file *file = user;
    if (piece->data)
        return tp_output_write(file->output, piece->position, piece->data, piece->size, err);
    tp_stream_entry entry = {piece->producer, file->output, piece->position, NULL};
    if (piece->source)
        TP_TRY(tp_tensor_stored(file->writer->arena, "data", TP_TYPE_U8, &(tp_shape){1, {piece->size}},
                                piece->source, piece->offset, &entry.tensor, err));
    return tp_stream_add(&file->writer->stream, entry, err);
}

int tp_writer_add_message(tp_writer *writer, const tp_message *root, const char *path, tp_error *err)
{
    message_file file = {writer, NULL};
    TP_TRY(tp_outputs_add(writer->outputs, path, tp_message_size(root), &file.output, err));
    return tp_message_encode(root, add_piece, &file, err);
}
