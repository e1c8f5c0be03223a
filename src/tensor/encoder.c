#include "tensor/encoder.h"

#include "base/checked.h"

int tp_encoder_run(const tp_encoder *encoder, uint64_t first, tp_encoded_tile *tile, tp_worker *worker,
                   tp_error *err)
{
    *tile =
        (tp_encoded_tile){.first = first, .count = tp_min(encoder->tile_channels, encoder->channels - first)};
    int status = encoder->encode(encoder, first, tile->count, tile->outputs, worker, err);
    return tp_tensor_blame(encoder->input, status, err);
}

tp_byte_runs tp_encoded_runs(const tp_encoded_tile *tile, const tp_tensor *output)
{
    const tp_encoder_output *place = output->state;
    const char *data = tile->outputs[place->index];
    if (tile->count == place->encoder->channels)
        return (tp_byte_runs){data, 1, output->bytes, 0, 0};
    uint64_t row = output->bytes / place->rows;
    uint64_t channel = place->channel_bytes ? place->channel_bytes : row / place->encoder->channels;
    uint64_t offset = tile->first * channel;
    return (tp_byte_runs){data, place->rows, tp_min(tile->count * channel, row - offset), offset, row};
}

/* For a reader other than the stream. It pays for whole tiles, and keeps what falls into the range. */
static int read_encoded(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                        tp_error *err)
{
    const tp_encoder *encoder = tp_encoder_output_of(tensor)->encoder;
    uint64_t begin = tp_type_bytes(tensor->type, first), end = tp_type_bytes(tensor->type, first + count);
    unsigned depth = worker->depth;
    for (uint64_t channel = 0; channel < encoder->channels; channel += encoder->tile_channels) {
        tp_encoded_tile tile = {.first = channel, .count = encoder->tile_channels};
        tp_byte_runs runs = tp_encoded_runs(&tile, tensor);
        if (runs.count == 1 && (runs.offset >= end || runs.offset + runs.size <= begin))
            continue;
        TP_TRY(tp_encoder_run(encoder, channel, &tile, worker, err));
        runs = tp_encoded_runs(&tile, tensor);
        for (uint64_t i = 0, at = runs.offset; i < runs.count; i++, at += runs.stride) {
            uint64_t from = tp_max(at, begin), to = tp_min(at + runs.size, end);
            if (from < to)
                memcpy((char *)dst + (from - begin), runs.data + i * runs.size + (from - at), to - from);
        }
        worker->depth = depth;
    }
    return 0;
}

const tp_encoder_output *tp_encoder_output_of(const tp_tensor *tensor)
{
    return tensor->read == read_encoded ? tensor->state : NULL;
}

int tp_tensor_encoded(tp_arena *arena, const char *name, tp_type type, const tp_shape *shape,
                      tp_encoder_output output, const tp_tensor **tensor, tp_error *err)
{
    tp_tensor *made;
    TP_TRY(tp_tensor_new(arena, name, type, shape, &made, err));
    made->read = read_encoded;
    made->state = tp_arena_copy(arena, &output, sizeof output);
    *tensor = made;
    return made->state ? 0 : tp_fail_memory(err);
}
