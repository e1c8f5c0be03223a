/* The rows are transposed, so that a lane owns one. What earlier columns' errors add to later ones is then a
 * matrix product, and all but a small part of it is put off until a whole panel of columns needs it. */
#include "quantize/feedback/rows.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"

enum {
    PANEL = TP_PRODUCT_ROWS
};
_Static_assert(PANEL % TP_MAX_ROUNDED_GROUP == 0, "a panel is whole groups");

typedef struct tile {
    const tp_feedback_rows *rows;
    size_t size;            /* of a row */
    size_t width;           /* the rows, with some of zeros to fill the lanes */
    float *values, *errors; /* [size, width], in the order of rounding */
    float *probed;          /* [TP_FACTOR_PROBES, width] */
    float *losses;          /* [width] */
    uint8_t *states;        /* for each block of each strip of lanes */
    uint8_t *stored;        /* one block of each lane */
} tile;

static void *state_of(const tile *t, size_t row, size_t column)
{
    const tp_rounder *rounder = t->rows->rounder;
    size_t block = column / t->rows->block_length;
    return t->states + (block * t->width + row) / rounder->lanes * rounder->state_bytes;
}

static void load_tile(const tile *t)
{
    const tp_feedback_rows *rows = t->rows;
    const size_t row_bytes = t->width * sizeof(float);
    float *by_column = t->errors;
    memset(by_column, 0, t->size * row_bytes);
    rows->kernels->transpose[2](rows->values, t->size, by_column, t->width, rows->count, t->size);
    for (size_t column = 0; column < t->size; column += rows->block_length)
        for (size_t row = 0; row < rows->count; row += rows->rounder->lanes)
            if (rows->begin_block)
                rows->begin_block(rows, state_of(t, row, column), row, column);
            else
                rows->rounder->begin_block(state_of(t, row, column), by_column + column * t->width + row,
                                           t->width, rows->factor->column_weights + column);
    for (size_t p = 0; p < t->size; p++)
        memcpy(t->values + p * t->width, by_column + rows->factor->columns[p] * t->width, row_bytes);
    memset(t->errors, 0, t->size * row_bytes);
    memset(t->losses, 0, row_bytes);
}

/* Hands the errors of the places from `from` up to `first` on to the `count` places after them. */
static void pass_errors_on(const tile *t, size_t from, size_t first, size_t count)
{
    const tp_square *feedback = &t->rows->factor->feedback;
    t->rows->kernels->multiply(
        &(tp_product){.rows = count,
                      .columns = t->width,
                      .depth = first - from,
                      .a = {feedback->data + first * feedback->stride + from, feedback->stride, false},
                      .b = {t->errors + from * t->width, t->width, false},
                      .c = t->errors + first * t->width,
                      .c_stride = t->width});
}

static void round_group(const tile *t, size_t first)
{
    const tp_factor *factor = t->rows->factor;
    const tp_rounder *rounder = t->rows->rounder;
    const size_t column = factor->columns[first];
    tp_column_group group = {.index = column % t->rows->block_length / rounder->group_length,
                             .feedback = factor->feedback.data + first * factor->feedback.stride + first,
                             .feedback_stride = factor->feedback.stride,
                             .costs = factor->costs + first,
                             .weights = factor->weights + first,
                             .stride = t->width};
    for (size_t p = 0; p < rounder->group_length; p++)
        group.columns[p] = (uint8_t)(factor->columns[first + p] % rounder->group_length);
    for (size_t row = 0; row < t->rows->count; row += rounder->lanes) {
        group.values = t->values + first * t->width + row;
        group.errors = t->errors + first * t->width + row;
        group.loss = t->losses + row;
        rounder->round_group(state_of(t, row, column), &group);
    }
}

/* Short groups take the errors of the panel's earlier ones together, which keeps the products fast. */
static void round_panel(const tile *t, size_t panel, size_t end)
{
    const size_t length = t->rows->rounder->group_length, step = tp_max(length, TP_FACTOR_STEP);
    for (size_t run = panel; run < end; run += step) {
        pass_errors_on(t, panel, run, step);
        for (size_t first = run; first < run + step; first += length) {
            pass_errors_on(t, run, first, length);
            round_group(t, first);
        }
    }
}

static void store_tile(const tile *t)
{
    const tp_feedback_rows *rows = t->rows;
    const size_t blocks = t->size / rows->block_length, lanes = rows->rounder->lanes;
    for (size_t row = 0; row < rows->count; row += lanes)
        for (size_t block = 0; block < blocks; block++) {
            rows->rounder->store_block(state_of(t, row, block * rows->block_length), t->stored);
            for (size_t lane = 0; lane < tp_min(lanes, rows->count - row); lane++)
                memcpy(rows->blocks + ((row + lane) * blocks + block) * rows->block_bytes,
                       t->stored + lane * rows->block_bytes, rows->block_bytes);
        }
}

/* For each row, the part of a cost that is only damping. Leaves squares in `values`. */
static void sum_damping(const tile *t, float *values, float *sums)
{
    for (size_t i = 0; i < t->size * t->width; i += TP_FEEDBACK_ROWS)
        for (size_t k = 0; k < TP_FEEDBACK_ROWS; k++)
            values[i + k] *= values[i + k];
    memset(sums, 0, t->width * sizeof *sums);
    t->rows->kernels->multiply(&(tp_product){1,
                                             t->width,
                                             t->size,
                                             {t->rows->factor->damping, t->size, false},
                                             {values, t->width, false},
                                             .c = sums,
                                             .c_stride = t->width});
}

static void measure_outputs(const tile *t)
{
    const tp_feedback_rows *rows = t->rows;
    float *signal_damping = t->losses + t->width, *noise_damping = signal_damping + t->width;
    memset(t->probed, 0, TP_FACTOR_PROBES * t->width * sizeof(float));
    rows->kernels->multiply(&(tp_product){TP_FACTOR_PROBES,
                                          t->width,
                                          t->size,
                                          {rows->factor->probes, t->size, false},
                                          {t->values, t->width, false},
                                          .c = t->probed,
                                          .c_stride = t->width});
    sum_damping(t, t->values, signal_damping);
    sum_damping(t, t->errors, noise_damping);
    for (size_t row = 0; row < rows->count; row++) {
        double signal = -signal_damping[row], noise = (double)t->losses[row] - noise_damping[row];
        for (size_t i = 0; i < TP_FACTOR_PROBES; i++)
            signal += (double)t->probed[i * t->width + row] * t->probed[i * t->width + row];
        rows->outputs[row] =
            (tp_error_sums){fmax(signal, 0) * rows->factor->unit,
                            isfinite(noise) ? fmax(noise, 0) * rows->factor->unit : INFINITY};
    }
}

static int make_tile(const tp_feedback_rows *rows, tile *t, tp_worker *worker, tp_error *err)
{
    const tp_rounder *rounder = rows->rounder;
    size_t size = rows->factor->feedback.size, width = tp_round_up(rows->count, TP_FEEDBACK_ROWS);
    size_t floats = (2 * size + TP_FACTOR_PROBES + 3) * width;
    size_t state_bytes = size / rows->block_length * (width / rounder->lanes) * rounder->state_bytes;
    float *memory =
        tp_worker_scratch(worker, floats * sizeof(float) + state_bytes + rounder->lanes * rows->block_bytes);
    if (!memory)
        return tp_fail_memory(err);
    *t = (tile){rows, size, width, .values = memory, .errors = memory + size * width};
    t->probed = t->errors + size * width;
    t->losses = t->probed + TP_FACTOR_PROBES * width;
    t->states = (uint8_t *)(memory + floats);
    t->stored = t->states + state_bytes;
    return 0;
}

int tp_round_rows(const tp_feedback_rows *rows, tp_worker *worker, tp_error *err)
{
    tile t;
    TP_TRY(make_tile(rows, &t, worker, err));
    load_tile(&t);
    for (size_t panel = 0; panel < t.size; panel += PANEL) {
        size_t end = tp_min(panel + PANEL, t.size);
        pass_errors_on(&t, 0, panel, end - panel);
        round_panel(&t, panel, end);
    }
    store_tile(&t);
    measure_outputs(&t);
    worker->depth--;
    return 0;
}
