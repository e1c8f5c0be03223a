/* Streaming tensors into outputs. Writers only say which tensor goes at which offset; one run then moves all
 * the bytes. Tensors that are casts of the same input share each read of it, and the outputs of one
 * encoder are all filled from each of its tiles. */
#ifndef TP_TENSOR_STREAM_H
#define TP_TENSOR_STREAM_H

#include "base/output.h"
#include "tensor/tensor.h"

typedef struct tp_stream_entry {
    const tp_tensor *tensor;
    tp_output *output;
    uint64_t offset;
    uint32_t *crc; /* if not NULL, gets the CRC-32 of the tensor's bytes */
} tp_stream_entry;

/* `{.arena = ..., .context = ...}` is an empty stream. */
typedef struct tp_stream {
    tp_arena *arena;
    const tp_context *context;
    TP_VECTOR(tp_stream_entry) entries;
} tp_stream;

/* Fails at once for a tensor that cannot be read. */
int tp_stream_add(tp_stream *stream, tp_stream_entry entry, tp_error *err);

/* Writes all that was added, and empties the stream. Does nothing in a dry run. */
int tp_stream_run(tp_stream *stream, tp_error *err);

#endif
