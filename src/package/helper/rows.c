#include "package/helper/rows.h"

#include <math.h>

#include "base/checked.h"
#include "evaluate/pair.h"

enum {
    BATCH_ROWS = 3,
    ALL_ROWS = 5,
    /* A kernel may sum a batch in another order than one row, which rounding to 8 or 16 bits magnifies. */
    ALONE_DB = 60,
    ROUNDED_ALONE_DB = 30,
    /* In two batches of one shape, only the other rows can make a difference. */
    BESIDE_OTHERS_DB = 100,
};

typedef struct row_trial {
    tp_arena *arena; /* for this trial alone */
    const tp_run_graph *graph;
    const void *session;
    tp_worker *worker;
    const tp_trial_hints *hints;
    uint64_t size;
    const char *varied; /* the input that takes the values `low` and `low + 1`, or NULL */
    float low;
    tp_array *rows; /* for each input, ALL_ROWS of them */
} row_trial;

uint64_t tp_count_row_values(const tp_ports *inputs, uint64_t size)
{
    uint64_t total = 0;
    for (const tp_port *input = inputs->items; input != TP_END(inputs); input++) {
        tp_shape shape = tp_port_shape(input, size);
        uint64_t count = 1;
        for (unsigned axis = input->rank && input->dims[0] == TP_DYNAMIC; axis < shape.rank; axis++)
            if (!tp_multiply(count, shape.dims[axis], &count))
                return UINT64_MAX;
        if (!tp_add(total, count, &total))
            return UINT64_MAX;
    }
    return total;
}

/* Floats are positive, which every operator takes, and each row has a scale of its own. */
static int make_floats(tp_arena *arena, const tp_port *input, const tp_shape *shape, uint64_t seed,
                       tp_array *rows, tp_error *err)
{
    static const float scales[ALL_ROWS] = {0.5F, 1, 2, 4, 0.25F};
    TP_TRY(tp_array_random(arena, TP_TYPE_F32, shape, seed, 0, rows, err));
    float *values = (float *)rows->data;
    for (size_t i = 0; i < rows->count; i++)
        values[i] = (values[i] + 6) / 11 * scales[i / (rows->count / ALL_ROWS)];
    return input->type == TP_TYPE_F32 ? 0 : tp_array_cast(arena, rows, input->type, rows, err);
}

static int make_neighbours(const row_trial *t, const tp_port *input, const tp_shape *shape, tp_array *rows,
                           tp_error *err)
{
    TP_TRY(tp_array_random(t->arena, TP_TYPE_F32, shape, 0, 0, rows, err));
    float *values = (float *)rows->data;
    for (size_t i = 0; i < rows->count; i++)
        values[i] = values[i] < 0 ? t->low : t->low + 1;
    if (!tp_type_is_integer(input->type))
        return tp_array_cast(t->arena, rows, input->type, rows, err);
    void *data;
    size_t bytes = tp_type_block_bytes(input->type);
    TP_TRY(tp_array_new(t->arena, input->type, shape, rows, &data, err));
    for (size_t i = 0; i < rows->count; i++)
        memcpy((char *)data + i * bytes, &(int64_t){llrintf(values[i])}, bytes);
    return 0;
}

/* Wider integers than pixels are 0 or 1, which suits tokens and masks alike. */
static int make_rows(row_trial *t, tp_error *err)
{
    const tp_ports *inputs = &t->graph->inputs;
    if (!(t->rows = TP_NEW_ARRAY(t->arena, tp_array, inputs->count)))
        return tp_fail_memory(err);
    for (size_t i = 0; i < inputs->count; i++) {
        const tp_port *input = &inputs->items[i];
        tp_shape shape = tp_port_shape(input, t->size);
        shape.dims[0] = ALL_ROWS;
        if (t->varied && strcmp(t->varied, input->name) == 0)
            TP_TRY(make_neighbours(t, input, &shape, &t->rows[i], err));
        else if (tp_type_is_integer(input->type))
            TP_TRY(tp_array_random(t->arena, input->type, &shape, i, input->type == TP_TYPE_U8 ? 255 : 1,
                                   &t->rows[i], err));
        else
            TP_TRY(make_floats(t->arena, input, &shape, i, &t->rows[i], err));
    }
    return 0;
}

static int run_rows(const row_trial *t, const size_t *rows, size_t count, const tp_floats **outputs,
                    tp_error *err)
{
    tp_array *inputs = TP_NEW_ARRAY(t->arena, tp_array, t->graph->inputs.count);
    tp_result_store c = {t->arena, TP_NEW_ARRAY(t->arena, tp_floats, t->graph->outputs.count)};
    if (!inputs || !c.results)
        return tp_fail_memory(err);
    for (size_t i = 0; i < t->graph->inputs.count; i++) {
        const tp_array *all = &t->rows[i];
        size_t bytes = tp_type_bytes(all->type, all->count / ALL_ROWS);
        tp_shape shape = all->shape;
        void *data;
        shape.dims[0] = count;
        TP_TRY(tp_array_new(t->arena, all->type, &shape, &inputs[i], &data, err));
        for (size_t row = 0; row < count; row++)
            memcpy((char *)data + row * bytes, (const char *)all->data + rows[row] * bytes, bytes);
    }
    *outputs = c.results;
    return t->graph->run(t->session, inputs, tp_collect_result, &c, t->worker, err);
}

static tp_floats row_of(const tp_floats *output, size_t row)
{
    tp_floats one = *output;
    one.count /= one.shape.dims[0];
    one.data += row * one.count;
    one.shape.dims[0] = 1;
    return one;
}

static bool has_rows(const tp_floats *output, size_t count)
{
    return output->data && output->shape.rank && output->shape.dims[0] == count;
}

static bool agree(tp_floats a, tp_floats b, double least_db)
{
    return tp_shape_equal(&a.shape, &b.shape) && tp_snr_db(tp_floats_error(&a, &b, INFINITY)) >= least_db;
}

/* The rows alone, together, and the middle one between two others. */
typedef struct answers {
    const tp_floats *alone[BATCH_ROWS], *together, *among_others;
} answers;

static bool stays_apart(const answers *a, size_t output, double alone_db)
{
    const tp_floats *together = &a->together[output], *among_others = &a->among_others[output];
    if (!has_rows(together, BATCH_ROWS) || !has_rows(among_others, BATCH_ROWS))
        return false;
    for (size_t row = 0; row < BATCH_ROWS; row++)
        if (!agree(a->alone[row][output], row_of(together, row), alone_db))
            return false;
    return agree(row_of(together, 1), row_of(among_others, 1), BESIDE_OTHERS_DB);
}

static int run_alone(const row_trial *t, answers *a, tp_error *err)
{
    for (size_t row = 0; row < BATCH_ROWS; row++) {
        TP_TRY(run_rows(t, &row, 1, &a->alone[row], err));
        for (size_t i = 0; i < t->graph->outputs.count; i++)
            if (tp_floats_hold_nan(&a->alone[row][i]))
                return tp_fail_input(err, "'%s' is NaN", t->graph->outputs.items[i].name);
    }
    return 0;
}

static tp_rows_verdict run_trial(row_trial *t, tp_error *reason)
{
    answers a = {0};
    if (make_rows(t, reason) < 0 || run_alone(t, &a, reason) < 0)
        return TP_ROWS_UNTRIED;
    if (run_rows(t, (const size_t[]){0, 1, 2}, BATCH_ROWS, &a.together, reason) < 0 ||
        run_rows(t, (const size_t[]){3, 1, 4}, BATCH_ROWS, &a.among_others, reason) < 0) {
        tp_error_prefix(reason, "single rows ran, but a batch did not");
        return TP_ROWS_MIXED;
    }
    for (size_t i = 0; i < t->graph->outputs.count; i++)
        if (!stays_apart(&a, i, t->hints->rounds ? ROUNDED_ALONE_DB : ALONE_DB)) {
            tp_error_set(reason, TP_ERR_INPUT, "in a batch, a row of '%s' got another answer than alone",
                         t->graph->outputs.items[i].name);
            return TP_ROWS_MIXED;
        }
    return TP_ROWS_APART;
}

static tp_rows_verdict try_rows(row_trial t, tp_error *reason)
{
    tp_arena scratch = {0};
    t.arena = &scratch;
    tp_rows_verdict verdict = run_trial(&t, reason);
    tp_arena_free(&scratch);
    return verdict;
}

/* A mask differs between rows only if their values lie on both sides of its threshold. Values that the model
 * cannot take, such as an id past its table, tell nothing. */
static tp_rows_verdict try_thresholds(row_trial t, tp_error *reason)
{
    for (size_t i = 0; i < t.hints->thresholds.count; i++)
        for (int below = 0; below < 2; below++) {
            t.varied = t.hints->thresholds.items[i].input;
            t.low = t.hints->thresholds.items[i].value - (float)below;
            if (try_rows(t, reason) == TP_ROWS_MIXED)
                return TP_ROWS_MIXED;
        }
    return TP_ROWS_APART;
}

tp_rows_verdict tp_try_rows(const tp_run_graph *graph, const void *session, const tp_trial_hints *hints,
                            tp_worker *worker, tp_error *reason)
{
    /* For the other dynamic dimensions. Many models need a least size, or a multiple of 32. */
    static const uint64_t sizes[] = {7, 64, 224, 1024};
    row_trial t = {NULL, graph, session, worker, hints, .varied = NULL};
    tp_rows_verdict verdict = TP_ROWS_UNTRIED;
    tp_error_set(reason, TP_ERR_INPUT, "its inputs are too large");
    for (size_t i = 0; verdict == TP_ROWS_UNTRIED && i < TP_COUNT_OF(sizes); i++) {
        t.size = sizes[i];
        if (tp_count_row_values(&graph->inputs, t.size) <= TP_MOST_TRIED_VALUES)
            verdict = try_rows(t, reason);
    }
    return verdict == TP_ROWS_APART ? try_thresholds(t, reason) : verdict;
}
