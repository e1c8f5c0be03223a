/* A weight as integer codes, scales and zero points, which come from one search. */
#ifndef TP_QUANTIZE_ONNX_PACK_H
#define TP_QUANTIZE_ONNX_PACK_H

#include "kernel/channels.h"
#include "quantize/onnx/weight_plan.h"
#include "tensor/encoder.h"

enum {
    TP_PACK_LONGEST_CHANNEL = 1 << 18 /* a strip of such channels must fit in memory a few times */
};

typedef enum tp_pack_part {
    TP_PACK_CODES,
    TP_PACK_SCALES,
    TP_PACK_ZERO_POINTS,
    TP_PACK_PARTS
} tp_pack_part;

typedef struct tp_pack {
    tp_encoder encoder;
    tp_weight_plan *weight_plan; /* has the source */
    tp_strip_grid grid;
    size_t block;         /* values of a channel that share a scale: all of them with 8 bits */
    size_t depth;         /* values in a channel */
    bool source_has_rows; /* the source is [channels, depth], and not [depth, channels] */
    bool codes_have_rows; /* the same for the codes; always so with 4 bits */
    unsigned scale_rank;  /* with 8 bits: scales are [channels, 1, ...], to be broadcast over rows */
    tp_type scale_type;
    const char *names[TP_PACK_PARTS]; /* NULL for zero points that the grid lacks */
} tp_pack;

/* Completes `encoder`, whose `input` and `channels` are set. */
void tp_pack_start(tp_pack *pack, const tp_context *context);

int tp_pack_tensor(tp_arena *arena, const tp_pack *pack, tp_pack_part part, const tp_tensor **tensor,
                   tp_error *err);

#endif
