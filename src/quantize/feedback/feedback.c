#include "quantize/feedback/feedback.h"

#include <inttypes.h>

#include "base/checked.h"
#include "quantize/feedback/rows.h"

enum {
    MOST_TILE_ROWS = 192,
    /* With the source's bytes, its floats and the result. */
    TILE_BYTES_PER_VALUE = TP_FEEDBACK_BYTES_PER_VALUE + 10,
    PROGRAM_BYTES = 48 << 20 /* the index, the tokenizer, and the tiles of tensors that are only cast */
};

typedef struct rounding {
    const tp_tensor *input, *plain;
    tp_cast_options options;
    tp_factor_cache *factors;
    const tp_covariance *covariance;
    tp_feedback_report *report;
    size_t row_length, row_bytes, tile_rows;
    uint64_t expert_rows;
} rounding;

int tp_feedback_init(tp_arena *arena, uint64_t memory, uint64_t longest_row, const tp_context *context,
                     tp_feedback *feedback, tp_error *err)
{
    if (longest_row == 0)
        return 0;
    const unsigned threads = tp_context_threads(context);
    const uint64_t factor = tp_factor_bytes(longest_row), row = threads * longest_row * TILE_BYTES_PER_VALUE;
    const uint64_t least = PROGRAM_BYTES + factor + TP_FEEDBACK_ROWS * row;
    if (memory == 0) /* a second factor lets threads go on to the next matrix while others finish one */
        memory = PROGRAM_BYTES + factor + tp_max(factor / 2, 64 << 20) + MOST_TILE_ROWS * row;
    if (memory < least)
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--memory %s is too little: rounding rows of %" PRIu64
                       " values with their covariance takes %" PRIu64 "MB on %u thread%s",
                       tp_size_text(memory).text, longest_row, tp_divide_up(least, 1000000), threads,
                       tp_plural(threads));
    const uint64_t rows = tp_min(MOST_TILE_ROWS, (memory - PROGRAM_BYTES - factor) / row);
    *feedback = (tp_feedback){.tile_values = rows * longest_row, .threads = threads};
    return tp_factor_cache_new(arena, memory - PROGRAM_BYTES - rows * row, context, &feedback->factors, err);
}

static int cast_rows(const rounding *r, uint64_t first_row, size_t count, uint8_t *dst, tp_worker *worker,
                     tp_error *err)
{
    return tp_tensor_read(r->plain, first_row * r->row_length, count * r->row_length, dst, worker, err);
}

/* Tells of each row's error. A row that overflowed is left to the plain cast, which rounds it or says why
 * not. */
static int check_rows(const rounding *r, const tp_feedback_rows *rows, uint64_t first_row, tp_worker *worker,
                      tp_error *err)
{
    const tp_cast_watcher *watcher = &r->options.watcher;
    const size_t length = r->row_length;
    float *decoded = tp_worker_scratch(worker, 2 * length * sizeof *decoded);
    if (!decoded)
        return tp_fail_memory(err);
    float *importance = decoded + length;
    TP_TRY(tp_tensor_read_floats(r->options.importance, first_row / r->expert_rows * length, length,
                                 importance, worker, err));
    for (size_t i = 0; i < rows->count; i++) {
        const float *exact = rows->values + i * length;
        uint8_t *blocks = rows->blocks + i * r->row_bytes;
        if (!isfinite(rows->outputs[i].noise)) {
            TP_TRY(cast_rows(r, first_row + i, 1, blocks, worker, err));
            continue;
        }
        tp_meter_add_sums(&r->report->output, rows->outputs[i]);
        if (!watcher->user)
            continue;
        tp_error_sums sums = {0};
        rows->kernels->decode[r->plain->type](blocks, decoded, length);
        rows->kernels->squared_error(exact, decoded, importance, length, &sums);
        watcher->see_values(watcher->user, exact, decoded, length);
        watcher->see_sums(watcher->user, sums);
    }
    return 0;
}

static int round_with(const rounding *r, const tp_factor *factor, uint64_t first_row, size_t count,
                      uint8_t *dst, tp_worker *worker, tp_error *err)
{
    if (factor->flaw) {
        r->report->flaw = factor->flaw;
        return cast_rows(r, first_row, count, dst, worker, err);
    }
    const tp_type type = r->plain->type;
    const tp_kernels *kernels = tp_kernels_get();
    tp_error_sums outputs[MOST_TILE_ROWS];
    float *values = tp_worker_scratch(worker, count * r->row_length * sizeof *values);
    if (!values)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_read_floats(r->input, first_row * r->row_length, count * r->row_length, values, worker,
                                 err));
    tp_feedback_rows rows = {kernels,
                             &kernels->rounders[type],
                             tp_type_block_length(type),
                             tp_type_block_bytes(type),
                             factor,
                             count,
                             values,
                             dst,
                             .outputs = outputs};
    TP_TRY(tp_round_rows(&rows, worker, err));
    return check_rows(r, &rows, first_row, worker, err);
}

static int round_rows(const rounding *r, uint64_t row, uint64_t end, uint8_t *dst, tp_worker *worker,
                      tp_error *err)
{
    const tp_rounder *rounder = &tp_kernels_get()->rounders[r->plain->type];
    for (unsigned depth = worker->depth; row < end; worker->depth = depth) {
        size_t count = tp_min(tp_min(end - row, r->tile_rows), r->expert_rows - row % r->expert_rows);
        tp_factor_key key = {
            r->covariance, row / r->expert_rows, {rounder->group_length, rounder->vector_length}};
        const tp_factor *factor;
        TP_TRY(tp_factor_acquire(r->factors, key, &factor, worker, err));
        int status = round_with(r, factor, row, count, dst, worker, err);
        tp_factor_release(r->factors, factor);
        TP_TRY(status);
        row += count;
        dst += count * r->row_bytes;
    }
    return 0;
}

static int read_rounded(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                        tp_error *err)
{
    const rounding *r = tensor->state;
    uint64_t row = first / r->row_length, end = tp_divide_up(first + count, r->row_length);
    if (count == (end - row) * r->row_length)
        return round_rows(r, row, end, dst, worker, err);
    uint8_t *whole_rows = tp_worker_scratch(worker, (end - row) * r->row_bytes);
    TP_TRY(whole_rows ? round_rows(r, row, end, whole_rows, worker, err) : tp_fail_memory(err));
    memcpy(dst, whole_rows + tp_type_bytes(tensor->type, first % r->row_length),
           tp_type_bytes(tensor->type, count));
    return 0;
}

/* A tile reads the whole factor, so large ones are faster, as long as every thread gets one. */
static size_t choose_tile_rows(const tp_feedback *feedback, uint64_t rows, uint64_t row_length)
{
    uint64_t most =
        tp_min(MOST_TILE_ROWS, feedback->tile_values / row_length) / TP_FEEDBACK_ROWS * TP_FEEDBACK_ROWS;
    return tp_min(most, tp_round_up(tp_divide_up(rows, feedback->threads), TP_FEEDBACK_ROWS));
}

int tp_tensor_round(tp_arena *arena, const tp_tensor *input, tp_type type, const tp_cast_options *options,
                    const tp_feedback *feedback, const tp_covariance *covariance, tp_feedback_report *report,
                    const tp_tensor **tensor, tp_error *err)
{
    const uint64_t length = tp_tensor_row_length(input), rows = input->count / length;
    rounding r = {.input = input,
                  .options = *options,
                  .factors = feedback->factors,
                  .covariance = covariance,
                  .report = report,
                  .row_length = length,
                  .row_bytes = tp_type_bytes(type, length),
                  .tile_rows = choose_tile_rows(feedback, rows, length),
                  .expert_rows = rows / covariance->experts};
    tp_tensor *made;
    TP_TRY(tp_tensor_cast(arena, input, type, options, &r.plain, err));
    TP_TRY(tp_tensor_derive(arena, input, type, &input->shape, &made, err));
    made->read = read_rounded;
    made->grain = r.tile_rows * length;
    made->state = tp_arena_copy(arena, &r, sizeof r);
    *tensor = made;
    return made->state ? 0 : tp_fail_memory(err);
}
