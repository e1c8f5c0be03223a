/* A task takes some channels of one weight, a panel. It reads them a slab of blocks at a time, and hands the
 * kernel a strip of one block each. The results collect with the channels side by side, and are turned at the
 * end if the file wants each channel in one piece. */
#include "quantize/onnx/pack.h"

#include <math.h>

#include "base/checked.h"

enum {
    ROW_PANEL_VALUES = 128 << 10,  /* stays in the second-level cache */
    COLUMN_PANEL_VALUES = 4 << 20, /* columns are read or written a row at a time, so wider is cheaper */
    WIDEST_PANEL = 8192
};

typedef struct panel {
    const tp_pack *pack;
    uint64_t first; /* channel */
    size_t width;
} panel;

typedef struct schedule {
    TP_VECTOR(panel) panels;
    tp_progress progress;
} schedule;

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
    uint64_t channels = pack->channels, blocks = count_blocks(pack);
    if (tp_grid_has_nibbles(pack->grid))
        return part == TP_PACK_CODES
                   ? (tp_shape){3, {channels, blocks, pack->block / 2}}
                   : (tp_shape){2, {channels, part == TP_PACK_SCALES ? blocks : tp_divide_up(blocks, 2)}};
    tp_shape column = {1, {channels}};
    while (column.rank < pack->scale_rank)
        column.dims[column.rank++] = 1;
    if (part != TP_PACK_CODES)
        return column;
    const tp_shape *shape = &pack->weight_plan->source->shape;
    return pack->codes_have_rows == pack->source_has_rows ? *shape
                                                          : (tp_shape){2, {shape->dims[1], shape->dims[0]}};
}

static int read_stand_in(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                         tp_error *err)
{
    (void)tensor, (void)first, (void)count, (void)dst, (void)worker;
    return tp_fail(err, TP_ERR_ARGUMENT, "it has no values until the model is written");
}

int tp_pack_stand_in(tp_arena *arena, tp_pack *pack, tp_pack_part part, const tp_tensor **tensor,
                     tp_error *err)
{
    tp_type type = part == TP_PACK_SCALES     ? pack->scale_type
                   : pack->grid == TP_GRID_I8 ? TP_TYPE_I8
                                              : TP_TYPE_U8;
    tp_shape shape = part_shape(pack, part);
    tp_tensor *made;
    TP_TRY(tp_tensor_new(arena, pack->parts[part].name, type, &shape, &made, err));
    made->read = read_stand_in;
    made->state = &pack->parts[part];
    *tensor = made;
    return 0;
}

/* The slab is [width, depth] or [count, width], as the source is. */
static int read_slab(const panel_work *w, size_t top, size_t count)
{
    const tp_pack *pack = w->pack;
    const tp_tensor *source = pack->weight_plan->source;
    if (pack->source_has_rows || w->width == pack->channels)
        return tp_tensor_read_floats(source, w->first * pack->depth + top * pack->channels, count * w->width,
                                     w->slab, w->worker, w->err);
    for (size_t k = 0; k < count; k++)
        TP_TRY(tp_tensor_read_floats(source, (top + k) * pack->channels + w->first, w->width,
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

/* Writes [rows, stride] elements of `size` bytes as [width, rows]. */
static int write_turned(const panel_work *w, tp_pack_part part, const void *data, size_t rows, size_t size)
{
    const tp_pack_place *place = &w->pack->parts[part];
    void *turned = tp_worker_scratch(w->worker, w->width * rows * size);
    if (!turned)
        return tp_fail_memory(w->err);
    tp_kernels_get()->transpose[size / 2](data, w->stride, turned, rows, rows, w->width);
    return tp_output_write(place->output, place->offset + w->first * rows * size, turned,
                           w->width * rows * size, w->err);
}

static int write_codes(const panel_work *w)
{
    const tp_pack *pack = w->pack;
    const tp_pack_place *place = &pack->parts[TP_PACK_CODES];
    size_t unit = tp_grid_has_nibbles(pack->grid) ? 4 : 1;
    if (pack->codes_have_rows)
        return write_turned(w, TP_PACK_CODES, w->codes, channel_bytes(pack) / unit, unit);
    if (w->width == pack->channels) {
        for (size_t k = 1; w->width < w->stride && k < pack->depth; k++)
            memmove(w->codes + k * w->width, w->codes + k * w->stride, w->width);
        return tp_output_write(place->output, place->offset, w->codes, pack->depth * w->width, w->err);
    }
    for (size_t k = 0; k < pack->depth; k++)
        TP_TRY(tp_output_write(place->output, place->offset + k * pack->channels + w->first,
                               w->codes + k * w->stride, w->width, w->err));
    return 0;
}

static int write_scales(const panel_work *w)
{
    size_t count = w->blocks * w->stride;
    void *stored = tp_worker_scratch(w->worker, count * sizeof(float));
    if (!stored)
        return tp_fail_memory(w->err);
    tp_kernels_get()->encode[w->pack->scale_type](w->scales, NULL, stored, count);
    return write_turned(w, TP_PACK_SCALES, stored, w->blocks, tp_type_block_bytes(w->pack->scale_type));
}

/* Those of two blocks share a byte. With 8 bits there is only one block. */
static int write_zero_points(const panel_work *w)
{
    for (size_t block = 1; block < w->blocks; block++) {
        uint8_t *pairs = w->zero_points + block / 2 * w->stride, *points = w->zero_points + block * w->stride;
        for (size_t n = 0; n < w->width; n++)
            pairs[n] = (uint8_t)(block % 2 ? pairs[n] | points[n] << 4 : points[n]);
    }
    return write_turned(w, TP_PACK_ZERO_POINTS, w->zero_points, tp_divide_up(w->blocks, 2), 1);
}

static int encode_panel(panel_work *w)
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
    for (size_t block = 0; block < w->blocks; block++)
        TP_TRY(tp_tensor_blame(pack->weight_plan->source, encode_blocks(w, block), w->err));
    tp_meter_add_sums(&pack->weight_plan->meter, w->sums);
    TP_TRY(write_codes(w));
    TP_TRY(write_scales(w));
    return tp_grid_has_zero_points(pack->grid) ? write_zero_points(w) : 0;
}

static int run_panel(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    schedule *s = job;
    const panel *p = &s->panels.items[index];
    TP_TRY(encode_panel(
        &(panel_work){.pack = p->pack, .first = p->first, .width = p->width, .worker = worker, .err = err}));
    return tp_progress_advance(
        &s->progress, tp_type_bytes(p->pack->weight_plan->source->type, p->width * p->pack->depth), err);
}

static int add_panels(tp_arena *arena, schedule *s, const tp_pack *pack, tp_error *err)
{
    size_t values = pack->source_has_rows && pack->codes_have_rows ? ROW_PANEL_VALUES : COLUMN_PANEL_VALUES;
    size_t width = tp_round_up(tp_min(tp_divide_up(values, pack->depth), WIDEST_PANEL), TP_STRIP_WIDTH);
    for (uint64_t first = 0; first < pack->channels; first += width)
        TP_TRY(TP_PUSH(arena, &s->panels, err, (panel){pack, first, tp_min(width, pack->channels - first)}));
    s->progress.total += pack->weight_plan->source->bytes;
    return 0;
}

static void take_places(tp_stream *stream)
{
    size_t kept = 0;
    for (size_t i = 0; i < stream->entries.count; i++) {
        tp_stream_entry entry = stream->entries.items[i];
        if (entry.tensor->read == read_stand_in) {
            tp_pack_place *place = (tp_pack_place *)entry.tensor->state;
            place->output = entry.output;
            place->offset = entry.offset;
        } else {
            stream->entries.items[kept++] = entry;
        }
    }
    stream->entries.count = kept;
}

int tp_packs_write(const tp_packs *packs, tp_writer *writer, tp_error *err)
{
    schedule s = {.progress = {.context = writer->context, .stage = "quantizing"}};
    take_places(&writer->stream);
    for (size_t i = 0; i < packs->count && !writer->context->dry_run; i++)
        TP_TRY(add_panels(writer->arena, &s, packs->items[i], err));
    return tp_parallel_for(writer->context, s.panels.count, run_panel, &s, err);
}
