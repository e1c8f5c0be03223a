#include "package/helper/rows.h"

#include "base/checked.h"
#include "evaluate/pair.h"

enum {
    BATCH_ROWS = 3,
    ALL_ROWS = 5,
    /* A kernel may sum a batch in another order than one row, which rounding to 8 or 16 bits magnifies. */
    ALONE_DB = 30,
    /* In two batches of one shape, only the other rows can make a difference. */
    BESIDE_OTHERS_DB = 100,
};

typedef struct row_trial {
    tp_arena *arena; /* for one size */
    const tp_run_graph *graph;
    const void *session;
    tp_worker *worker;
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

/* Wider integers than pixels are 0 or 1, which suits tokens and masks alike. */
static int make_rows(row_trial *t, uint64_t size, tp_error *err)
{
    const tp_ports *inputs = &t->graph->inputs;
    if (!(t->rows = TP_NEW_ARRAY(t->arena, tp_array, inputs->count)))
        return tp_fail_memory(err);
    for (size_t i = 0; i < inputs->count; i++) {
        const tp_port *input = &inputs->items[i];
        tp_shape shape = tp_port_shape(input, size);
        shape.dims[0] = ALL_ROWS;
        TP_TRY(tp_type_is_integer(input->type)
                   ? tp_array_random(t->arena, input->type, &shape, i, input->type == TP_TYPE_U8 ? 255 : 1,
                                     &t->rows[i], err)
                   : make_floats(t->arena, input, &shape, i, &t->rows[i], err));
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

static bool stays_apart(const answers *a, size_t output)
{
    const tp_floats *together = &a->together[output], *among_others = &a->among_others[output];
    if (!has_rows(together, BATCH_ROWS) || !has_rows(among_others, BATCH_ROWS))
        return false;
    for (size_t row = 0; row < BATCH_ROWS; row++)
        if (!agree(a->alone[row][output], row_of(together, row), ALONE_DB))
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

static tp_rows_verdict try_size(row_trial *t, uint64_t size, tp_error *reason)
{
    answers a = {0};
    if (make_rows(t, size, reason) < 0 || run_alone(t, &a, reason) < 0)
        return TP_ROWS_UNTRIED;
    if (run_rows(t, (const size_t[]){0, 1, 2}, BATCH_ROWS, &a.together, reason) < 0 ||
        run_rows(t, (const size_t[]){3, 1, 4}, BATCH_ROWS, &a.among_others, reason) < 0) {
        tp_error_prefix(reason, "single rows ran, but a batch did not");
        return TP_ROWS_MIXED;
    }
    for (size_t i = 0; i < t->graph->outputs.count; i++)
        if (!stays_apart(&a, i)) {
            tp_error_set(reason, TP_ERR_INPUT, "in a batch, a row of '%s' got another answer than alone",
                         t->graph->outputs.items[i].name);
            return TP_ROWS_MIXED;
        }
    return TP_ROWS_APART;
}

tp_rows_verdict tp_try_rows(const tp_run_graph *graph, const void *session, tp_worker *worker,
                            tp_error *reason)
{
    /* For the other dynamic dimensions. Many models need a least size, or a multiple of 32. */
    static const uint64_t sizes[] = {7, 64, 224, 1024};
    tp_rows_verdict verdict = TP_ROWS_UNTRIED;
    tp_error_set(reason, TP_ERR_INPUT, "its inputs are too large");
    for (size_t i = 0; verdict == TP_ROWS_UNTRIED && i < TP_COUNT_OF(sizes); i++) {
        tp_arena scratch = {0};
        if (tp_count_row_values(&graph->inputs, sizes[i]) <= TP_MOST_TRIED_VALUES)
            verdict = try_size(&(row_trial){&scratch, graph, session, worker, NULL}, sizes[i], reason);
        tp_arena_free(&scratch);
    }
    return verdict;
}
