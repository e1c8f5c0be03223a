/* A weight as integer codes, scales and zero points.
 *
 * The three lie apart in the file but come from one search, so they cannot be three lazy tensors. They are
 * stand-ins that only take their places in the layout, and tp_packs_write() fills all from one read. */
#ifndef TP_QUANTIZE_ONNX_PACK_H
#define TP_QUANTIZE_ONNX_PACK_H

#include "format/format.h"
#include "kernel/channels.h"
#include "quantize/onnx/weight_plan.h"

enum {
    TP_PACK_LONGEST_CHANNEL = 1 << 18 /* a strip of such channels must fit in memory a few times */
};

typedef enum tp_pack_part {
    TP_PACK_CODES,
    TP_PACK_SCALES,
    TP_PACK_ZERO_POINTS,
    TP_PACK_PARTS
} tp_pack_part;

typedef struct tp_pack_place {
    const char *name; /* NULL for zero points that the grid lacks */
    tp_output *output;
    uint64_t offset;
} tp_pack_place;

typedef struct tp_pack {
    tp_weight_plan *weight_plan; /* has the source */
    tp_strip_grid grid;
    size_t block; /* values of a channel that share a scale: all of them with 8 bits */
    uint64_t channels;
    size_t depth;         /* values in a channel */
    bool source_has_rows; /* the source is [channels, depth], and not [depth, channels] */
    bool codes_have_rows; /* the same for the codes; always so with 4 bits */
    unsigned scale_rank;  /* with 8 bits: scales are [channels, 1, ...], to be broadcast over rows */
    tp_type scale_type;
    tp_pack_place parts[TP_PACK_PARTS];
} tp_pack;

typedef TP_VECTOR(tp_pack *) tp_packs;

int tp_pack_stand_in(tp_arena *arena, tp_pack *pack, tp_pack_part part, const tp_tensor **tensor,
                     tp_error *err);

/* Takes the stand-ins out of the writer's stream, and writes what they stand for. */
int tp_packs_write(const tp_packs *packs, tp_writer *writer, tp_error *err);

#endif
