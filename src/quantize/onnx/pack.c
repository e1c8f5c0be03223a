/* A task takes some channels of one weight, a panel. It reads them a slab of blocks at a time, and hands the
 * kernel a strip of one block each. The results collect with the channels side by side, and are turned at the
 * end if the file wants each channel in one piece. */
#include "quantize/onnx/pack.h"

#include <math.h>

#include "base/checked.h"
#include "tensor/layout.h"

enum {
    ROW_PANEL_VALUES = 128 << 10, /* stays in the second-level cache */
    /* Columns are read or written a row at a time, so wider is cheaper, but threads share one allowance. */
    COLUMN_PANEL_VALUES = 4 << 20,
    ALL_COLUMN_PANELS_VALUES = 2 * COLUMN_PANEL_VALUES,
    WIDEST_PANEL = 8192
};

typedef struct panel_work {
    const tp_pack *pack;
    uint64_t first;
    size_t width;
    size_t stride; /* the width in whole strips */
    size_t blocks;
    size_t slab_depth;
    float *slab;
    float *values;        /* [block, TP_STRIP_WIDTH] */
    float *decoded;       /* the same */
    uint8_t *codes;       /* rows of `stride` bytes, or words for 4 bits */
    float *scales;        /* [blocks, stride] */
    uint8_t *zero_points; /* [blocks, stride] */
    float *drift;         /* [stride] */
    tp_error_sums sums;
    tp_worker *worker;
    tp_error *err;
} panel_work;

static size_t count_blocks(const tp_pack *pack)
{
    return tp_divide_up(pack->depth, pack->block);
}

static size_t channel_bytes(const tp_pack *pack)
{
    return tp_grid_has_nibbles(pack->grid) ? count_blocks(pack) * pack->block / 2 : pack->depth;
}

static tp_shape part_shape(const tp_pack *pack, tp_pack_part part)
{
    uint64_t channels = pack->encoder.channels, blocks = count_blocks(pack);
    if (tp_grid_has_nibbles(pack->grid))
        return part == TP_PACK_CODES
                   ? (tp_shape){3, {channels, blocks, pack->block / 2}}
                   : (tp_shape){2, {channels, part == TP_PACK_SCALES ? blocks : tp_divide_up(blocks, 2)}};
    tp_shape column = {1, {channels}};
    while (column.rank < pack->scale_rank)
        column.dims[column.rank++] = 1;
    if (part != TP_PACK_CODES)
        return column;
    const tp_shape *shape = &pack->encoder.input->shape;
    return pack->codes_have_rows == pack->source_has_rows ? *shape
                                                          : (tp_shape){2, {shape->dims[1], shape->dims[0]}};
}

static tp_type part_type(const tp_pack *pack, tp_pack_part part)
{
    return part == TP_PACK_SCALES          ? pack->scale_type
           : tp_grid_is_signed(pack->grid) ? TP_TYPE_I8
                                           : TP_TYPE_U8;
}

static size_t part_bytes(const tp_pack *pack, tp_pack_part part)
{
    tp_shape shape = part_shape(pack, part);
    return tp_type_bytes(part_type(pack, part), tp_shape_product(&shape, 0, shape.rank));
}

int tp_onnx_swap_axes(tp_arena *arena, const tp_tensor *input, const tp_tensor **tensor, tp_error *err)
{
    unsigned order[TP_MAX_RANK] = {1, 0};
    for (unsigned axis = 2; axis < TP_MAX_RANK; axis++)
        order[axis] = axis;
    return tp_tensor_permute(arena, input, order, tensor, err);
}

int tp_pack_tensor(tp_arena *arena, const tp_pack *pack, tp_pack_part part, const tp_tensor **tensor,
                   tp_error *err)
{
    const char *name = pack->names[part] ? pack->names[part] : pack->encoder.input->name;
    tp_shape shape = part_shape(pack, part);
    if (pack->held[part])
        return tp_tensor_of_memory(arena, name, part_type(pack, part), &shape, pack->held[part], tensor, err);
    tp_encoder_output output = {&pack->encoder, part,
                                .rows = part == TP_PACK_CODES && !pack->codes_have_rows ? pack->depth : 1};
    return tp_tensor_encoded(arena, name, part_type(pack, part), &shape, output, tensor, err);
}

/* The slab is [width, depth] or [count, width], as the source is. */
static int read_slab(const panel_work *w, size_t top, size_t count)
{
    const tp_pack *pack = w->pack;
    const tp_tensor *source = pack->encoder.input;
    if (pack->source_has_rows || w->width == pack->encoder.channels)
        return tp_tensor_read_floats(source, w->first * pack->depth + top * pack->encoder.channels,
                                     count * w->width, w->slab, w->worker, w->err);
    for (size_t k = 0; k < count; k++)
        TP_TRY(tp_tensor_read_floats(source, (top + k) * pack->encoder.channels + w->first, w->width,
                                     w->slab + k * w->width, w->worker, w->err));
    return 0;
}

/* Takes `length` values of `lanes` channels. The rest of the strip is zero, which no scale depends on. */
static void load_strip(const panel_work *w, size_t top, size_t length, size_t left, size_t lanes)
{
    const tp_pack *pack = w->pack;
    if (length < pack->block || lanes < TP_STRIP_WIDTH)
        memset(w->values, 0, pack->block * TP_STRIP_WIDTH * sizeof(float));
    const float *corner = w->slab + top * w->width + left;
    if (pack->source_has_rows)
        tp_kernels_get()->transpose[2](w->slab + left * pack->depth + top, pack->depth, w->values,
                                       TP_STRIP_WIDTH, lanes, length);
    else if (lanes == TP_STRIP_WIDTH)
        for (size_t k = 0; k < length; k++)
            memcpy(w->values + k * TP_STRIP_WIDTH, corner + k * w->width, TP_STRIP_WIDTH * sizeof(float));
    else
        for (size_t k = 0; k < length; k++)
            memcpy(w->values + k * TP_STRIP_WIDTH, corner + k * w->width, lanes * sizeof(float));
}

static int measure_strip(panel_work *w, size_t length, size_t lanes)
{
    const tp_weight_plan *weight_plan = w->pack->weight_plan;
    for (size_t k = 1; lanes < TP_STRIP_WIDTH && k < length; k++) {
        memmove(w->values + k * lanes, w->values + k * TP_STRIP_WIDTH, lanes * sizeof(float));
        memmove(w->decoded + k * lanes, w->decoded + k * TP_STRIP_WIDTH, lanes * sizeof(float));
    }
    tp_kernels_get()->squared_error(w->values, w->decoded, NULL, length * lanes, &w->sums);
    if (!isfinite(w->sums.signal))
        return tp_weight_plan_refuse(weight_plan, tp_kernels_get()->max_magnitude(w->values, length * lanes),
                                     w->err);
    tp_tally_observe(weight_plan->meter.tally, w->values, w->decoded, length * lanes);
    return 0;
}

static int encode_blocks(panel_work *w, size_t block)
{
    const tp_pack *pack = w->pack;
    size_t top = block * pack->block, length = tp_min(pack->block, pack->depth - top);
    size_t unit = tp_grid_has_nibbles(pack->grid) ? 4 : 1;
    void (*encode)(const tp_strip *) = tp_kernels_get()->encode_strip[pack->grid];
    if (top % w->slab_depth == 0)
        TP_TRY(read_slab(w, top, tp_min(w->slab_depth, pack->depth - top)));
    for (size_t left = 0; left < w->width; left += TP_STRIP_WIDTH) {
        size_t lanes = tp_min(TP_STRIP_WIDTH, w->width - left);
        load_strip(w, top % w->slab_depth, length, left, lanes);
        encode(&(tp_strip){.values = w->values,
                           .length = pack->block,
                           .half_scales = pack->scale_type == TP_TYPE_F16,
                           .decoded = w->decoded,
                           .codes = w->codes + top / 2 * w->stride + left * unit,
                           .row_bytes = w->stride * unit,
                           .scales = w->scales + block * w->stride + left,
                           .zero_points = w->zero_points + block * w->stride + left,
                           .drift = w->drift + left});
        TP_TRY(measure_strip(w, length, lanes));
    }
    return 0;
}

/* Turns [rows, stride] elements of `size` bytes into [width, rows]. NULL when memory runs out. */
static void *turn(const panel_work *w, const void *data, size_t rows, size_t size)
{
    void *turned = tp_worker_scratch(w->worker, w->width * rows * size);
    if (turned)
        tp_kernels_get()->transpose[size / 2](data, w->stride, turned, rows, rows, w->width);
    return turned;
}

static void *finish_codes(const panel_work *w)
{
    size_t unit = tp_grid_has_nibbles(w->pack->grid) ? 4 : 1;
    if (w->pack->codes_have_rows)
        return turn(w, w->codes, channel_bytes(w->pack) / unit, unit);
    for (size_t k = 1; w->width < w->stride && k < w->pack->depth; k++)
        memmove(w->codes + k * w->width, w->codes + k * w->stride, w->width);
    return w->codes;
}

static void *finish_scales(const panel_work *w)
{
    size_t count = w->blocks * w->stride;
    void *stored = tp_worker_scratch(w->worker, count * sizeof(float));
    if (!stored)
        return NULL;
    tp_kernels_get()->encode[w->pack->scale_type](w->scales, NULL, stored, count);
    return turn(w, stored, w->blocks, tp_type_block_bytes(w->pack->scale_type));
}

/* Those of two blocks share a byte. With 8 bits there is only one block. */
static void *finish_zero_points(const panel_work *w)
{
    for (size_t block = 1; block < w->blocks; block++) {
        uint8_t *pairs = w->zero_points + block / 2 * w->stride, *points = w->zero_points + block * w->stride;
        for (size_t n = 0; n < w->width; n++)
            pairs[n] = (uint8_t)(block % 2 ? pairs[n] | points[n] << 4 : points[n]);
    }
    return turn(w, w->zero_points, tp_divide_up(w->blocks, 2), 1);
}

static int allocate(panel_work *w)
{
    const tp_pack *pack = w->pack;
    w->stride = tp_round_up(w->width, TP_STRIP_WIDTH);
    w->blocks = count_blocks(pack);
    w->slab_depth = pack->source_has_rows ? pack->depth : pack->block;
    w->slab = tp_worker_scratch(w->worker, w->slab_depth * w->width * sizeof(float));
    w->values = tp_worker_scratch(w->worker, pack->block * TP_STRIP_WIDTH * sizeof(float));
    w->decoded = tp_worker_scratch(w->worker, pack->block * TP_STRIP_WIDTH * sizeof(float));
    w->codes = tp_worker_scratch(w->worker, channel_bytes(pack) * w->stride);
    w->scales = tp_worker_scratch(w->worker, w->blocks * w->stride * sizeof(float));
    w->zero_points = tp_worker_scratch(w->worker, w->blocks * w->stride);
    w->drift = tp_worker_scratch(w->worker, w->stride * sizeof(float));
    if (!w->slab || !w->values || !w->decoded || !w->codes || !w->scales || !w->zero_points || !w->drift)
        return tp_fail_memory(w->err);
    memset(w->drift, 0, w->stride * sizeof(float));
    return 0;
}

static int encode_panel(const tp_encoder *encoder, uint64_t first, size_t count, const void **outputs,
                        tp_worker *worker, tp_error *err)
{
    const tp_pack *pack = (const tp_pack *)encoder;
    panel_work w = {.pack = pack, .first = first, .width = count, .worker = worker, .err = err};
    TP_TRY(allocate(&w));
    for (size_t block = 0; block < w.blocks; block++)
        TP_TRY(encode_blocks(&w, block));
    tp_meter_add_sums(&pack->weight_plan->meter, w.sums);
    bool has_zero_points = tp_grid_has_zero_points(pack->grid);
    outputs[TP_PACK_CODES] = finish_codes(&w);
    outputs[TP_PACK_SCALES] = finish_scales(&w);
    outputs[TP_PACK_ZERO_POINTS] = has_zero_points ? finish_zero_points(&w) : NULL;
    if (!outputs[TP_PACK_CODES] || !outputs[TP_PACK_SCALES] ||
        (has_zero_points && !outputs[TP_PACK_ZERO_POINTS]))
        return tp_fail_memory(err);
    return 0;
}

void tp_pack_start(tp_pack *pack, const tp_context *context)
{
    size_t values = ROW_PANEL_VALUES;
    if (!pack->source_has_rows || !pack->codes_have_rows)
        values = tp_max(values,
                        tp_min(COLUMN_PANEL_VALUES, ALL_COLUMN_PANELS_VALUES / tp_context_threads(context)));
    pack->encoder.tile_channels =
        tp_round_up(tp_min(tp_divide_up(values, pack->depth), WIDEST_PANEL), TP_STRIP_WIDTH);
    pack->encoder.encode = encode_panel;
}

int tp_pack_reserve(tp_arena *arena, tp_pack *pack, tp_error *err)
{
    tp_pack_part last = tp_grid_has_zero_points(pack->grid) ? TP_PACK_ZERO_POINTS : TP_PACK_SCALES;
    for (tp_pack_part part = TP_PACK_CODES; part <= last; part++)
        if (!(pack->held[part] = tp_arena_alloc(arena, part_bytes(pack, part), 1)))
            return tp_fail_memory(err);
    return 0;
}

static int hold_tile(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    const tp_pack *pack = job;
    tp_encoded_tile tile;
    int status = tp_encoder_run(&pack->encoder, index * pack->encoder.tile_channels, &tile, worker, err);
    for (tp_pack_part part = TP_PACK_CODES; status == 0 && part < TP_PACK_PARTS && pack->held[part]; part++) {
        size_t size = part_bytes(pack, part) / pack->encoder.channels;
        memcpy((char *)pack->held[part] + tile.first * size, tile.outputs[part], tile.count * size);
    }
    return tp_tensor_blame(pack->encoder.input, status, err);
}

int tp_pack_hold(tp_pack *pack, const tp_context *context, tp_error *err)
{
    tp_pack_start(pack, context);
    return tp_parallel_for(context, tp_divide_up(pack->encoder.channels, pack->encoder.tile_channels),
                           hold_tile, pack, err);
}
