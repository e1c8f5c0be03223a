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
    void *held[TP_PACK_PARTS];        /* the parts, if they are in memory; the codes then have rows */
} tp_pack;

/* Those of one weight, by `source_has_rows`. */
typedef struct tp_weight_packs {
    tp_pack *by_rows[2];
} tp_weight_packs;

/* Completes `encoder`, whose `input` and `channels` are set. */
void tp_pack_start(tp_pack *pack, const tp_context *context);

/* The first makes room for `held`, and the second encodes into it. */
int tp_pack_reserve(tp_arena *arena, tp_pack *pack, tp_error *err);
int tp_pack_hold(tp_pack *pack, const tp_context *context, tp_error *err);

/* A view in which the first two axes have changed places. */
int tp_onnx_swap_axes(tp_arena *arena, const tp_tensor *input, const tp_tensor **tensor, tp_error *err);

int tp_pack_tensor(tp_arena *arena, const tp_pack *pack, tp_pack_part part, const tp_tensor **tensor,
                   tp_error *err);

#endif
