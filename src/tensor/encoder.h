/* An encoder makes several tensors in one pass over its input, as one search gives a weight's codes, scales
 * and zero points. Its outputs are lazy tensors like any other, and a format lays them out wherever it likes.
 * The stream then encodes each tile once, and fills all of them from it.
 *
 * A tile is some neighbouring channels. An output is `rows` rows of bytes, which the channels divide:
 * one row if it is [channels, ...], and K if it is [K, channels]. */
#ifndef TP_TENSOR_ENCODER_H
#define TP_TENSOR_ENCODER_H

#include "tensor/tensor.h"

enum {
    TP_ENCODER_MOST_OUTPUTS = 4
};

typedef struct tp_encoder tp_encoder;

/* A kind of encoder puts this first in its own struct. */
struct tp_encoder {
    const tp_tensor *input;
    uint64_t channels;
    size_t tile_channels; /* the result must not depend on it */
    /* Points each of `outputs` to the rows of channels [first, first + count), in the worker's scratch
     * memory. Called from many threads at once. */
    int (*encode)(const tp_encoder *encoder, uint64_t first, size_t count, const void **outputs,
                  tp_worker *worker, tp_error *err);
};

typedef struct tp_encoder_output {
    const tp_encoder *encoder;
    unsigned index; /* among the `outputs` of `encode` */
    uint64_t rows;
    uint64_t channel_bytes; /* in a row, if the last channel may have fewer; else 0 */
} tp_encoder_output;

int tp_tensor_encoded(tp_arena *arena, const char *name, tp_type type, const tp_shape *shape,
                      tp_encoder_output output, const tp_tensor **tensor, tp_error *err);

/* NULL unless tp_tensor_encoded() made the tensor. */
const tp_encoder_output *tp_encoder_output_of(const tp_tensor *tensor);

typedef struct tp_encoded_tile {
    uint64_t first; /* channel */
    size_t count;
    const void *outputs[TP_ENCODER_MOST_OUTPUTS];
} tp_encoded_tile;

/* Encodes the tile that starts at channel `first`. */
int tp_encoder_run(const tp_encoder *encoder, uint64_t first, tp_encoded_tile *tile, tp_worker *worker,
                   tp_error *err);

/* Where a tile's bytes lie in one output: `count` runs of `size` bytes, `stride` apart from `offset` on. */
typedef struct tp_byte_runs {
    const char *data; /* all runs, one after another */
    uint64_t count, size, offset, stride;
} tp_byte_runs;

tp_byte_runs tp_encoded_runs(const tp_encoded_tile *tile, const tp_tensor *output);

#endif
