/* A layer's encoder. Its channels are tiles of rows, which it rounds band by band and packs as its layout
 * says. */
#include "base/checked.h"
#include "kernel/half.h"
#include "quantize/feedback/rows.h"
#include "quantize/safetensors/job.h"
#include "tensor/encoder.h"

enum {
    BAND_VALUES = 1 << 16,
    TILE_VALUES = 1 << 19,
    /* Of a transposed layout, each of whose rows is a write of its own for each tile. */
    TRANSPOSED_TILE_VALUES = 1 << 24,
    /* The most that is read at once from a source with a grain, such as a transposed one. */
    SPAN_VALUES = 1 << 21,
    FEEDBACK_BAND_ROWS = 192,
    PACKING_SLACK = 8
};

typedef struct layer_encoder {
    tp_encoder base;
    const tp_serving_job *job;
    tp_layer *layer;
    tp_code code;
    tp_stored_part parts[TP_PART_COUNT];
    uint64_t rows, matrix_rows;
    size_t length, group, band_rows, span_rows, tile_rows;
} layer_encoder;

/* A matrix of elements of `size` bytes. */
typedef struct extent {
    uint64_t rows, columns;
    size_t size;
} extent;

static const tp_stored_part *part_of(const layer_encoder *e, unsigned part)
{
    return &e->parts[part];
}

static tp_type type_of(const layer_encoder *e, unsigned part)
{
    const tp_type type = part_of(e, part)->type;
    return type == TP_TYPE_NONE ? e->job->float_type : type == TP_TYPE_F8_E8M0 ? TP_TYPE_U8 : type;
}

/* What `rows` rows of the layer come to in a part, before any transposing. */
static extent extent_of(const layer_encoder *e, unsigned part, uint64_t rows)
{
    const tp_code_packing packing = part_of(e, part)->packing;
    extent x = {rows, part == TP_PART_CODES ? e->length : e->length / e->group,
                tp_type_block_bytes(type_of(e, part))};
    if (part != TP_PART_CODES && e->job->scheme->is_square)
        x.rows = tp_divide_up(rows, TP_SQUARE_BLOCK);
    if (packing == TP_PACK_ROWS)
        x.columns = x.columns * e->code.bits / (8 * x.size);
    else if (packing != TP_PACK_NONE)
        x.rows = x.rows * e->code.bits / (8 * x.size);
    return x;
}

static uint64_t bytes_of(extent x)
{
    return x.rows * x.columns * x.size;
}

/* Eight codes at a time: pairs close up, then pairs of those. Writes up to PACKING_SLACK bytes too many. */
static void pack_rows(const uint8_t *codes, size_t count, unsigned bits, uint8_t *dst)
{
    for (size_t i = 0; i < count; i += 8, dst += bits) {
        uint64_t word;
        memcpy(&word, codes + i, sizeof word);
        word = (word & 0x00ff00ff00ff00ff) | (word & 0xff00ff00ff00ff00) >> (8 - bits);
        word = (word & 0x0000ffff0000ffff) | (word & 0xffff0000ffff0000) >> (16 - 2 * bits);
        word = (word & 0x00000000ffffffff) | (word & 0xffffffff00000000) >> (32 - 4 * bits);
        memcpy(dst, &word, sizeof word);
    }
}

static void pack_columns(const uint8_t *restrict codes, extent x, unsigned bits, bool interleaved,
                         uint32_t *restrict words)
{
    memset(words, 0, bytes_of(x));
    for (size_t row = 0; row < x.rows; row++, words += x.columns)
        for (unsigned i = 0; i < 32 / bits; i++, codes += x.columns) {
            const unsigned shift = bits * (interleaved ? i / 2 + i % 2 * 4 : i);
            for (size_t column = 0; column < x.columns; column++)
                words[column] |= (uint32_t)codes[column] << shift;
        }
}

static void store_floats(const layer_encoder *e, float *values, size_t count, uint8_t *dst)
{
    const tp_type type = e->code.scale_type;
    for (size_t i = 0; i < count && type == TP_TYPE_F8_E8M0; i++)
        dst[i] = (uint8_t)(tp_f32_to_bits(values[i]) >> 23);
    for (size_t i = 0; i < count && type == TP_TYPE_F8_E4M3; i++)
        values[i] /= e->code.unit;
    if (type != TP_TYPE_F8_E8M0)
        tp_kernels_get()->encode[type](values, NULL, dst, count);
}

/* Uses the band up: its zero points take the place of its codes. */
static void store_part(const layer_encoder *e, const tp_band *band, unsigned part, void *dst)
{
    const tp_stored_part *stored = part_of(e, part);
    const extent x = extent_of(e, part, band->rows);
    const bool has_zero_points = part == TP_PART_OFFSETS && stored->packing != TP_PACK_NONE;
    for (size_t i = 0; has_zero_points && i < band->rows * x.columns; i++)
        band->codes[i] = (uint8_t)((uint8_t)band->offsets[i] - stored->less);
    if (part != TP_PART_CODES && !has_zero_points)
        store_floats(e, part == TP_PART_SCALES ? band->steps : band->offsets, x.rows * x.columns, dst);
    else if (stored->packing == TP_PACK_NONE)
        memcpy(dst, band->codes, bytes_of(x));
    else if (stored->packing == TP_PACK_ROWS)
        pack_rows(band->codes, band->rows * band->length, e->code.bits, dst);
    else
        pack_columns(band->codes, x, e->code.bits, stored->packing == TP_PACK_INTERLEAVED, dst);
}

typedef struct tile {
    uint64_t first;
    size_t rows;
    uint8_t *parts[TP_PART_COUNT];
} tile;

static int place_part(const layer_encoder *e, const tp_band *band, unsigned part, const tile *t, size_t row,
                      tp_worker *worker, tp_error *err)
{
    const extent x = extent_of(e, part, band->rows), before = extent_of(e, part, row);
    if (!part_of(e, part)->transposed) {
        store_part(e, band, part, t->parts[part] + bytes_of(before));
        return 0;
    }
    void *stored = tp_worker_scratch(worker, bytes_of(x) + PACKING_SLACK);
    if (!stored)
        return tp_fail_memory(err);
    store_part(e, band, part, stored);
    tp_kernels_get()->transpose[x.size / 2](stored, x.columns, t->parts[part] + before.rows * x.size,
                                            extent_of(e, part, t->rows).rows, x.rows, x.columns);
    return 0;
}

static const tp_input_statistics *statistics_of(const layer_encoder *e, uint64_t matrix)
{
    return e->layer->statistics ? &e->layer->statistics[matrix] : NULL;
}

static int encode_band(const layer_encoder *e, const tile *t, size_t row, size_t rows, const float *values,
                       tp_worker *worker, tp_error *err)
{
    tp_band band = {e->code,
                    rows,
                    e->length,
                    e->group,
                    e->job->scheme->is_square,
                    values,
                    statistics_of(e, (t->first + row) / e->matrix_rows),
                    e->job->feedback.factors,
                    .meter = &e->layer->meter,
                    .report = &e->layer->rounding};
    TP_TRY(tp_band_round(&band, worker, err));
    for (unsigned part = 0; part < TP_PART_COUNT && part_of(e, part)->name; part++)
        TP_TRY(place_part(e, &band, part, t, row, worker, err));
    return 0;
}

static int encode_span(const layer_encoder *e, const tile *t, size_t first, size_t rows, tp_worker *worker,
                       tp_error *err)
{
    float *values = tp_worker_scratch(worker, rows * e->length * sizeof *values);
    if (!values)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_read_floats(e->base.input, (t->first + first) * e->length, rows * e->length, values,
                                 worker, err));
    const unsigned depth = worker->depth;
    for (size_t row = 0; row < rows; row += e->band_rows, worker->depth = depth)
        TP_TRY(encode_band(e, t, first + row, tp_min(e->band_rows, rows - row), values + row * e->length,
                           worker, err));
    return 0;
}

static int encode_tile(const tp_encoder *encoder, uint64_t first, size_t count, const void **outputs,
                       tp_worker *worker, tp_error *err)
{
    const layer_encoder *e = (const layer_encoder *)encoder;
    tile t = {.first = first * e->tile_rows};
    t.rows = tp_min(count * e->tile_rows, e->rows - t.first);
    for (unsigned part = 0; part < TP_PART_COUNT && part_of(e, part)->name; part++) {
        outputs[part] = t.parts[part] =
            tp_worker_scratch(worker, bytes_of(extent_of(e, part, t.rows)) + PACKING_SLACK);
        if (!t.parts[part])
            return tp_fail_memory(err);
    }
    const unsigned depth = worker->depth;
    for (size_t row = 0, rows; row < t.rows; row += rows, worker->depth = depth) {
        rows = tp_min(tp_min(e->span_rows, t.rows - row), e->matrix_rows - (t.first + row) % e->matrix_rows);
        TP_TRY(encode_span(e, &t, row, rows, worker, err));
    }
    return 0;
}

static void choose_tiles(layer_encoder *e)
{
    const tp_serving_job *job = e->job;
    const tp_input_statistics *statistics = statistics_of(e, 0);
    const bool has_feedback = statistics && statistics->covariance;
    const uint64_t tile_values = part_of(e, TP_PART_CODES)->transposed ? TRANSPOSED_TILE_VALUES : TILE_VALUES;
    if (job->scheme->is_square)
        e->band_rows = TP_SQUARE_BLOCK;
    else if (has_feedback)
        e->band_rows = tp_min(FEEDBACK_BAND_ROWS, job->feedback.tile_values / e->length) / TP_FEEDBACK_ROWS *
                       TP_FEEDBACK_ROWS;
    else
        e->band_rows = tp_round_up(tp_divide_up(BAND_VALUES, e->length), TP_STRIP_WIDTH);
    const size_t span_values = has_feedback ? 1 : tp_max(tp_min(e->layer->tensor->grain, SPAN_VALUES), 1);
    e->span_rows = tp_round_up(tp_divide_up(span_values, e->length), e->band_rows);
    e->tile_rows =
        has_feedback ? e->band_rows : tp_round_up(tp_divide_up(tile_values, e->length), e->span_rows);
    e->base = (tp_encoder){e->layer->tensor, tp_divide_up(e->rows, e->tile_rows), 1, encode_tile};
}

static const char *name_of(const layer_encoder *e, const char *part)
{
    return tp_arena_printf(e->job->arena, "%s.%s", e->layer->module, part);
}

static int add(const layer_encoder *e, const tp_tensor *tensor, tp_model *model, tp_error *err)
{
    e->layer->bytes += tensor->bytes;
    return tp_model_add(model, tensor, err);
}

static int add_part(const layer_encoder *e, unsigned part, tp_model *model, tp_error *err)
{
    const tp_stored_part *stored = part_of(e, part);
    const extent x = extent_of(e, part, e->matrix_rows);
    const char *name = name_of(e, stored->name);
    tp_encoder_output output = {&e->base, part, stored->transposed ? x.columns : 1, 0};
    output.channel_bytes = bytes_of(extent_of(e, part, e->tile_rows)) / output.rows;
    tp_shape shape = e->layer->tensor->shape;
    shape.dims[shape.rank - 2] = stored->transposed ? x.columns : x.rows;
    shape.dims[shape.rank - 1] = stored->transposed ? x.rows : x.columns;
    const tp_tensor *tensor;
    TP_TRY(name ? tp_tensor_encoded(e->job->arena, name, type_of(e, part), &shape, output, &tensor, err)
                : tp_fail_memory(err));
    return add(e, tensor, model, err);
}

static int add_numbers(const layer_encoder *e, const char *part, tp_type type, const void *numbers,
                       uint64_t count, tp_model *model, tp_error *err)
{
    const char *name = name_of(e, part);
    const void *copy = tp_arena_copy(e->job->arena, numbers, tp_type_bytes(type, count));
    const tp_tensor *tensor;
    TP_TRY(name && copy
               ? tp_tensor_of_memory(e->job->arena, name, type, &(tp_shape){1, {count}}, copy, &tensor, err)
               : tp_fail_memory(err));
    return add(e, tensor, model, err);
}

static int read_group_index(const tp_tensor *tensor, uint64_t first, size_t count, void *dst,
                            tp_worker *worker, tp_error *err)
{
    const layer_encoder *e = tensor->state;
    (void)worker, (void)err;
    for (size_t i = 0; i < count; i++)
        ((int32_t *)dst)[i] = (int32_t)((first + i) / e->group);
    return 0;
}

static int add_group_index(const layer_encoder *e, const char *part, tp_model *model, tp_error *err)
{
    const char *name = name_of(e, part);
    tp_tensor *tensor;
    TP_TRY(name ? tp_tensor_new(e->job->arena, name, TP_TYPE_I32, &(tp_shape){1, {e->length}}, &tensor, err)
                : tp_fail_memory(err));
    tensor->read = read_group_index;
    tensor->state = e;
    return add(e, tensor, model, err);
}

int tp_serving_encode(const tp_serving_job *job, tp_layer *layer, tp_model *model, tp_error *err)
{
    const tp_storage *storage = job->scheme->storage;
    const tp_type scale_type = storage->parts[TP_PART_SCALES].type;
    const uint64_t length = tp_tensor_row_length(layer->tensor);
    layer_encoder *e = TP_NEW(job->arena, layer_encoder);
    TP_TRY(e ? tp_tensor_check_decodable(layer->tensor, err) : tp_fail_memory(err));
    *e = (layer_encoder){.job = job,
                         .layer = layer,
                         .code = {job->scheme->kind, job->scheme->bits,
                                  scale_type ? scale_type : job->float_type,
                                  scale_type == TP_TYPE_F16 && job->float_type == TP_TYPE_BF16, layer->unit},
                         .rows = layer->tensor->count / length,
                         .matrix_rows = tp_layer_outputs(layer),
                         .length = length,
                         .group = job->group == TP_WHOLE_ROW ? length : job->group};
    memcpy(e->parts, storage->parts, sizeof e->parts);
    /* Servers transpose a Conv1D's `weight` even if it holds codes, and no other of its tensors. */
    e->parts[TP_PART_CODES].transposed |=
        job->has_conv1d && storage->parts[TP_PART_CODES].packing == TP_PACK_NONE;
    choose_tiles(e);
    for (unsigned part = 0; part < TP_PART_COUNT && storage->parts[part].name; part++)
        TP_TRY(add_part(e, part, model, err));
    if (storage->shape)
        TP_TRY(add_numbers(e, storage->shape, TP_TYPE_I64, layer->tensor->shape.dims, 2, model, err));
    if (storage->global_scale)
        TP_TRY(add_numbers(e, storage->global_scale, TP_TYPE_F32, &(float){1 / layer->unit}, 1, model, err));
    return storage->group_index ? add_group_index(e, storage->group_index, model, err) : 0;
}
