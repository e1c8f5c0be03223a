/* A file that is one protobuf message. */
#ifndef TP_FORMAT_MESSAGE_FILE_H
#define TP_FORMAT_MESSAGE_FILE_H

#include "codec/message.h"
#include "format/format.h"

/* Writes the structure, and adds the payloads to the stream. A deferred one's producer is a tp_tensor. */
int tp_writer_add_message(tp_writer *writer, const tp_message *root, const char *path, tp_error *err);

#endif
