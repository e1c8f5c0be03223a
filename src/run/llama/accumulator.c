#include "run/llama/accumulator.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "kernel/kernels.h"

enum {
    PANEL = TP_PRODUCT_ROWS,
    FEWEST_TOKENS = 32, /* below this, an expert's mean squares are mostly noise */
    SQUARE_LANES = 8,
};

static size_t panel_end(size_t length, size_t panel)
{
    return tp_min(length, (panel + 1) * PANEL);
}

static size_t panel_offset(size_t panel)
{
    return (size_t)PANEL * PANEL * (panel * (panel + 1) / 2);
}

static size_t panel_count(size_t length)
{
    return tp_divide_up(length, PANEL);
}

static size_t triangle_size(const tp_statistics_input *input)
{
    size_t length = input->length, last = panel_count(length) - 1;
    return input->has_covariance ? panel_offset(last) + (length - last * PANEL) * length : 0;
}

static uint64_t expert_bytes(const tp_statistics_input *input)
{
    return triangle_size(input) * sizeof(float) + (input->length + 1) * sizeof(double);
}

uint64_t tp_accumulator_bytes(const tp_statistics_input *input)
{
    return input->experts * expert_bytes(input) + input->length * sizeof(double);
}

uint64_t tp_accumulator_bytes_to_write(const tp_statistics_input *input)
{
    return input->experts > 1 ? expert_bytes(input) : 0;
}

int tp_accumulator_init(tp_arena *arena, const tp_statistics_input *input, tp_accumulator *accumulator,
                        tp_error *err)
{
    *accumulator = (tp_accumulator){input, TP_NEW_ARRAY(arena, double, input->experts),
                                    TP_NEW_ARRAY(arena, double, input->experts * input->length),
                                    TP_NEW_ARRAY(arena, float, triangle_size(input) * input->experts),
                                    TP_NEW_ARRAY(arena, double, input->length)};
    return accumulator->tokens && accumulator->squares && accumulator->products &&
                   accumulator->repeated_squares
               ? 0
               : tp_fail_memory(err);
}

/* Expert e has rows[starts[e]] to rows[starts[e + 1]]. */
typedef struct addition {
    tp_accumulator *accumulator;
    const float *rows;
    size_t *starts;
    size_t panels;
} addition;

static void add_squares(double *sums, const float *rows, size_t count, size_t stride, size_t width)
{
    float partial[PANEL] = {0};
    for (const float *row = rows; row < rows + count * stride; row += stride) {
        size_t i = 0;
        /* A fixed number of lanes is what compilers turn into vectors at -O2. */
        for (; i + SQUARE_LANES <= width; i += SQUARE_LANES)
            for (size_t lane = 0; lane < SQUARE_LANES; lane++)
                partial[i + lane] += row[i + lane] * row[i + lane];
        for (; i < width; i++)
            partial[i] += row[i] * row[i];
    }
    for (size_t i = 0; i < width; i++)
        sums[i] += partial[i];
}

/* The widest panels go first, so that the threads finish together. */
static int add_panel(void *user, uint64_t index, tp_worker *worker, tp_error *err)
{
    (void)worker, (void)err;
    const addition *job = user;
    const tp_statistics_input *input = job->accumulator->input;
    size_t length = input->length, expert = index % input->experts,
           panel = job->panels - 1 - index / input->experts;
    size_t first = panel * PANEL, end = panel_end(length, panel),
           count = job->starts[expert + 1] - job->starts[expert];
    const float *rows = job->rows + job->starts[expert] * length;
    add_squares(job->accumulator->squares + expert * length + first, rows + first, count, length,
                end - first);
    if (input->has_covariance && count)
        tp_kernels_get()->multiply(&(tp_product){.rows = end - first,
                                                 .columns = end,
                                                 .depth = count,
                                                 .a = {rows + first, length, true},
                                                 .b = {rows, length, false},
                                                 .c = job->accumulator->products +
                                                      expert * triangle_size(input) + panel_offset(panel),
                                                 .c_stride = end,
                                                 .lower = true});
    return 0;
}

static int group_by_expert(addition *job, const tp_llama_input *given, tp_worker *scratch, tp_error *err)
{
    const tp_llama_event *event = &given->event;
    size_t experts = job->accumulator->input->experts, length = event->length;
    job->starts = tp_worker_scratch(scratch, (experts + 2) * sizeof *job->starts);
    float *grouped = tp_worker_scratch(scratch, event->use_count * length * sizeof *grouped);
    if (!job->starts || !grouped)
        return tp_fail_memory(err);
    memset(job->starts, 0, (experts + 2) * sizeof *job->starts);
    job->rows = event->use_count ? grouped : given->rows;
    if (event->use_count == 0 && experts == 1)
        job->starts[1] = event->row_count;

    /* A counting sort, in which placing an expert's rows moves its start to where the next one's begin. */
    size_t *places = job->starts + 1;
    for (const tp_llama_use *use = given->uses; use < given->uses + event->use_count; use++) {
        if (use->expert >= experts || use->row >= event->row_count)
            return tp_fail_input(err, "llama.cpp chose expert %u of %zu", use->expert, experts);
        places[use->expert + 1]++;
    }
    for (size_t expert = 1; expert < experts; expert++)
        places[expert] += places[expert - 1];
    for (const tp_llama_use *use = given->uses; use < given->uses + event->use_count; use++)
        memcpy(grouped + places[use->expert]++ * length, given->rows + use->row * length,
               length * sizeof *grouped);
    return 0;
}

/* Attention rests on the first token of a sequence, so an error in its keys and values reaches all the
 * others. It counts once more for each of those. */
static int repeat_first_token(tp_accumulator *accumulator, const tp_llama_input *given, tp_worker *scratch,
                              tp_error *err)
{
    const size_t length = accumulator->input->length;
    const float root_of_repeats = sqrtf((float)(given->event.row_count - 1));
    float *row = tp_worker_scratch(scratch, length * sizeof *row);
    if (!row)
        return tp_fail_memory(err);
    for (size_t i = 0; i < length; i++)
        row[i] = given->rows[i] * root_of_repeats;
    tp_accumulator repeats = *accumulator;
    repeats.squares = accumulator->repeated_squares;
    addition job = {&repeats, row, (size_t[]){0, 1}, panel_count(length)};
    return tp_parallel_for(&(tp_context){.threads = 1}, job.panels, add_panel, &job, err);
}

static int add_rows(tp_accumulator *accumulator, const tp_llama *llama, const tp_llama_input *rows,
                    tp_worker *scratch, tp_error *err)
{
    const tp_statistics_input *input = accumulator->input;
    addition job = {.accumulator = accumulator, .panels = panel_count(input->length)};
    TP_TRY(group_by_expert(&job, rows, scratch, err));
    /* Squares alone take less time than starting threads. */
    const tp_context *threads = input->has_covariance ? llama->context : &(tp_context){.threads = 1};
    TP_TRY(tp_parallel_for(threads, input->experts * job.panels, add_panel, &job, err));
    if (input->repeats_first_token && rows->event.row_count > 1)
        TP_TRY(repeat_first_token(accumulator, rows, scratch, err));
    for (size_t expert = 0; expert < input->experts; expert++)
        accumulator->tokens[expert] += (double)(job.starts[expert + 1] - job.starts[expert]);
    for (size_t i = 0; i < input->experts * input->length; i++)
        if (!(accumulator->squares[i] <= FLT_MAX)) {
            tp_label what;
            (void)snprintf(what.text, sizeof what.text, "the input of '%s'", input->weights.items[0]);
            return tp_llama_fail_not_finite(llama, what.text, err);
        }
    return 0;
}

int tp_accumulator_add(tp_accumulator *accumulator, const tp_llama *llama, const tp_llama_input *rows,
                       tp_error *err)
{
    tp_worker scratch = {0};
    int status = add_rows(accumulator, llama, rows, &scratch, err);
    tp_worker_free(&scratch);
    return status;
}

static void add_share(tp_accumulator *to, size_t to_expert, const tp_accumulator *from, size_t from_expert,
                      double share)
{
    size_t length = to->input->length, size = triangle_size(to->input);
    to->tokens[to_expert] += share * from->tokens[from_expert];
    for (size_t i = 0; i < length; i++)
        to->squares[to_expert * length + i] += share * from->squares[from_expert * length + i];
    for (size_t i = 0; i < size; i++)
        to->products[to_expert * size + i] += (float)share * from->products[from_expert * size + i];
}

static int borrow(tp_arena *arena, tp_accumulator *accumulator, size_t *borrowed, tp_error *err)
{
    size_t experts = accumulator->input->experts, starved = 0;
    for (size_t expert = 0; expert < experts; expert++)
        starved += accumulator->tokens[expert] < FEWEST_TOKENS;
    if (experts == 1 || starved == 0)
        return 0;
    tp_statistics_input whole = *accumulator->input;
    tp_accumulator layer;
    whole.experts = 1;
    TP_TRY(tp_accumulator_init(arena, &whole, &layer, err));
    for (size_t expert = 0; expert < experts; expert++)
        add_share(&layer, 0, accumulator, expert, 1);
    for (size_t expert = 0; expert < experts && layer.tokens[0] > 0; expert++)
        if (accumulator->tokens[expert] < FEWEST_TOKENS) {
            add_share(accumulator, expert, &layer, 0,
                      (FEWEST_TOKENS - accumulator->tokens[expert]) / layer.tokens[0]);
            accumulator->tokens[expert] = FEWEST_TOKENS; /* llama-quantize rounds a count */
        }
    *borrowed += starved;
    return 0;
}

static int write_experts(tp_arena *arena, const tp_accumulator *accumulator, tp_statistics_writer *file,
                         tp_error *err)
{
    const tp_statistics_input *input = accumulator->input;
    size_t length = input->length;
    const float **rows = TP_NEW_ARRAY(arena, const float *, length);
    if (!rows)
        return tp_fail_memory(err);
    for (size_t expert = 0; expert < input->experts; expert++) {
        for (size_t i = 0; i < length && input->has_covariance; i++)
            rows[i] = accumulator->products + expert * triangle_size(input) + panel_offset(i / PANEL) +
                      i % PANEL * panel_end(length, i / PANEL);
        tp_input_sums sums = {accumulator->tokens[expert], accumulator->squares + expert * length, rows,
                              accumulator->repeated_squares};
        TP_TRY(tp_statistics_write_input(file, input, expert, &sums, err));
    }
    return 0;
}

int tp_accumulator_write(tp_accumulator *accumulator, tp_statistics_writer *file, size_t *borrowed,
                         tp_error *err)
{
    tp_arena arena = {0};
    int status = borrow(&arena, accumulator, borrowed, err);
    if (status == 0)
        status = write_experts(&arena, accumulator, file, err);
    tp_arena_free(&arena);
    return status;
}
