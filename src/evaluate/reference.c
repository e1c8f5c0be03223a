#include "evaluate/reference.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/job_lock.h"
#include "evaluate/breakdown.h"
#include "evaluate/pair.h"
#include "metric/meter.h"

#define SMALLEST_MASK 1e30F

enum {
    MOST_KEPT_BYTES = 16 << 20
};

typedef struct kept_sample {
    tp_floats *outputs;
    size_t count; /* that are there */
} kept_sample;

struct tp_reference {
    const tp_run_graph *original;
    tp_samples samples;
    const tp_context *context;
    tp_arena runner_arena; /* holds the original while it is loaded */
    tp_runner runner;
    tp_arena kept_arena;
    kept_sample *kept;
    size_t kept_count; /* the samples that have a place there */
    _Atomic uint64_t kept_bytes;
};

typedef struct output_score {
    tp_meter meter;
    _Atomic uint64_t rows, agreeing;
} output_score;

typedef struct measurement {
    tp_reference *reference;
    tp_runner candidate;
    size_t *places; /* of each output among the candidate's */
    output_score *scores;
    uint64_t first_troubled; /* the sample of `problem` */
    char problem[1024];
} measurement;

static void release(void *object)
{
    tp_reference *reference = object;
    tp_arena_free(&reference->runner_arena);
    tp_arena_free(&reference->kept_arena);
}

int tp_reference_new(tp_arena *arena, const tp_run_graph *original, const tp_samples *samples,
                     const tp_context *context, tp_reference **reference, tp_error *err)
{
    if (original->outputs.count == 0)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: none of its outputs is a tensor of numbers to measure",
                       original->name);
    tp_reference *r = *reference = TP_NEW(arena, tp_reference);
    TP_TRY(r ? tp_arena_defer(arena, release, r, err) : tp_fail_memory(err));
    r->original = original;
    r->samples = *samples;
    r->context = context;
    r->kept_count = tp_min(samples->count, MOST_KEPT_BYTES / sizeof(tp_floats));
    r->kept = TP_NEW_ARRAY(arena, kept_sample, r->kept_count);
    return r->kept ? 0 : tp_fail_memory(err);
}

static int keep(tp_reference *r, kept_sample *kept, size_t output, const tp_array *values, tp_error *err)
{
    if (!kept->outputs &&
        !(kept->outputs = TP_NEW_ARRAY(&r->kept_arena, tp_floats, r->original->outputs.count)))
        return tp_fail_memory(err);
    if (kept->outputs[output].data)
        return 0;
    TP_TRY(tp_floats_of(&r->kept_arena, values, &kept->outputs[output], err));
    kept->count++;
    return 0;
}

int tp_reference_keep(tp_reference *reference, uint64_t sample, size_t output, const tp_array *values,
                      tp_error *err)
{
    if (sample >= reference->kept_count)
        return 0;
    reference->kept_bytes += sizeof(tp_floats) + values->count * sizeof(float);
    if (reference->kept_bytes > MOST_KEPT_BYTES)
        return 0;
    pthread_mutex_t *lock = tp_job_lock();
    int status = keep(reference, &reference->kept[sample], output, values, err);
    tp_job_unlock(lock);
    return status;
}

static bool is_kept(const tp_reference *r, uint64_t sample)
{
    return sample < r->kept_count && r->kept[sample].count >= r->original->outputs.count;
}

static bool is_complete(const tp_reference *r)
{
    for (uint64_t sample = 0; sample < r->samples.count; sample++)
        if (!is_kept(r, sample))
            return false;
    return true;
}

typedef struct keeper {
    tp_reference *reference;
    uint64_t sample;
} keeper;

static int keep_result(void *user, size_t index, const tp_array *result, tp_error *err)
{
    const keeper *k = user;
    return tp_reference_keep(k->reference, k->sample, index, result, err);
}

static int keep_sample(void *job, uint64_t sample, tp_worker *worker, tp_error *err)
{
    tp_reference *r = job;
    if (is_kept(r, sample) || r->kept_bytes > MOST_KEPT_BYTES)
        return 0;
    return tp_runner_run(&r->runner, sample, keep_result, &(keeper){r, sample}, worker, err);
}

/* Afterwards the original is loaded only if some of its outputs found no room. */
static int prepare(tp_reference *r, tp_error *err)
{
    if (r->runner.session || is_complete(r))
        return 0;
    TP_TRY(tp_runner_open(&r->runner_arena, r->original, &r->samples, &(tp_graph_request){0}, r->context,
                          &r->runner, err));
    TP_TRY(tp_runner_for_each(&r->runner, r->kept_count, r->context, keep_sample, r, err));
    if (is_complete(r)) {
        tp_arena_free(&r->runner_arena);
        r->runner = (tp_runner){0};
    }
    return 0;
}

/* How many scores a row has, or 0 if the output holds none. They are a classifier's, one row for each item of
 * the batch, or have a name that says what they are. */
static size_t count_classes(const tp_port *port, const tp_floats *values)
{
    const tp_shape *shape = &values->shape;
    bool is_named = strcasestr(port->name, "logit") || strcasestr(port->name, "prob");
    if (shape->rank == 0 || values->count == 0)
        return 0;
    size_t classes = is_named ? shape->dims[shape->rank - 1] : 1;
    for (unsigned axis = 1; classes == 1 && axis < shape->rank; axis++) {
        bool is_fixed = axis >= port->rank || port->dims[axis] != TP_DYNAMIC;
        if (is_fixed && shape->dims[axis] * shape->dims[0] == values->count)
            classes = shape->dims[axis];
    }
    return classes > 1 ? classes : 0;
}

static size_t best_of(const float *scores, size_t count)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

static void count_agreement(output_score *score, const tp_port *port, const tp_floats *exact,
                            const float *got)
{
    bool is_label = tp_type_is_integer(exact->type);
    size_t length = is_label ? 1 : count_classes(port, exact), agreeing = 0;
    if (length == 0)
        return;
    for (size_t at = 0; at < exact->count; at += length)
        agreeing += is_label ? exact->data[at] == got[at]
                             : best_of(exact->data + at, length) == best_of(got + at, length);
    score->rows += exact->count / length;
    score->agreeing += agreeing;
}

static void note_problem(measurement *m, uint64_t sample, const tp_port *port, const tp_floats *exact,
                         const tp_floats *got)
{
    pthread_mutex_t *lock = tp_job_lock();
    if (sample < m->first_troubled && tp_shape_equal(&exact->shape, &got->shape))
        (void)snprintf(m->problem, sizeof m->problem, "its output '%s' holds %s for sample %" PRIu64,
                       port->name, tp_floats_hold_nan(got) ? "NaN" : "other infinities than the original's",
                       sample);
    else if (sample < m->first_troubled)
        (void)snprintf(m->problem, sizeof m->problem,
                       "its output '%s' has the shape %s for sample %" PRIu64 ", and the original's has %s",
                       port->name, tp_shape_text(&got->shape).text, sample,
                       tp_shape_text(&exact->shape).text);
    m->first_troubled = tp_min(m->first_troubled, sample);
    tp_job_unlock(lock);
}

static int fail_for_nan(const tp_reference *r, uint64_t sample, const tp_port *output, tp_arena *arena,
                        tp_worker *worker, tp_error *err)
{
    const tp_array *inputs;
    TP_TRY(tp_samples_read(&r->samples, sample, arena, &inputs, worker, err));
    for (size_t i = 0; i < r->samples.inputs.count; i++) {
        tp_floats values;
        TP_TRY(tp_floats_of(arena, &inputs[i], &values, err));
        if (tp_floats_hold_nan(&values))
            return tp_fail_input(err,
                                 "%s: sample %" PRIu64 ": its input '%s' holds NaN, and so the output '%s'",
                                 r->samples.name, sample, r->samples.inputs.items[i].name, output->name);
    }
    const char *cause;
    TP_TRY(tp_find_breakdown(arena, r->original, &r->samples, sample, r->context, &cause, err));
    return tp_fail_input(err,
                         "%s: sample %" PRIu64 ": the original's own output '%s' holds NaN%s; check that the "
                         "samples are prepared as the model expects them",
                         r->original->name, sample, output->name, cause);
}

static int score_sample(measurement *m, uint64_t sample, tp_arena *arena, tp_worker *worker, tp_error *err)
{
    const tp_reference *r = m->reference;
    const tp_floats *exact = is_kept(r, sample) ? r->kept[sample].outputs : NULL, *results;
    if (!exact)
        TP_TRY(tp_runner_collect(&r->runner, sample, arena, &exact, worker, err));
    TP_TRY(tp_runner_collect(&m->candidate, sample, arena, &results, worker, err));
    for (size_t i = 0; i < r->original->outputs.count; i++) {
        const tp_port *port = &r->original->outputs.items[i];
        const tp_floats *got = &results[m->places[i]];
        bool is_alike = got->count == exact[i].count && tp_shape_equal(&exact[i].shape, &got->shape);
        tp_error_sums sums =
            is_alike ? tp_floats_error(&exact[i], got, SMALLEST_MASK) : (tp_error_sums){0, INFINITY};
        if (!isfinite(sums.noise) && tp_floats_hold_nan(&exact[i]))
            return fail_for_nan(r, sample, port, arena, worker, err);
        if (isfinite(sums.noise))
            count_agreement(&m->scores[i], port, &exact[i], got->data);
        else
            note_problem(m, sample, port, &exact[i], got);
        tp_meter_add_sums(&m->scores[i].meter, sums);
    }
    return 0;
}

static int score_task(void *job, uint64_t sample, tp_worker *worker, tp_error *err)
{
    tp_arena arena = {0};
    int status = score_sample(job, sample, &arena, worker, err);
    tp_arena_free(&arena);
    return status;
}

static int conclude(tp_arena *arena, const measurement *m, tp_measured_outputs *measured, tp_error *err)
{
    const tp_ports *ports = &m->reference->original->outputs;
    tp_measured_output *items = TP_NEW_ARRAY(arena, tp_measured_output, ports->count);
    *measured = (tp_measured_outputs){items,    ports->count, m->reference->samples.count,
                                      INFINITY, NULL,         *m->problem ? m->first_troubled : 0};
    if (!items || (*m->problem && !(measured->problem = tp_arena_strdup(arena, m->problem))))
        return tp_fail_memory(err);
    for (size_t i = 0; i < ports->count; i++) {
        const output_score *score = &m->scores[i];
        tp_error_sums sums = tp_meter_read(&score->meter);
        bool has_top1 = score->rows && isfinite(sums.noise);
        items[i] = (tp_measured_output){tp_arena_strdup(arena, ports->items[i].name), tp_snr_db(sums),
                                        has_top1 ? (double)score->agreeing / (double)score->rows : NAN};
        if (!items[i].name)
            return tp_fail_memory(err);
        measured->snr_db = fmin(measured->snr_db, items[i].snr_db);
    }
    return 0;
}

static int run_candidate(tp_arena *scratch, const tp_run_graph *candidate, const tp_graph_request *request,
                         measurement *m, tp_error *err)
{
    tp_reference *r = m->reference;
    const tp_port *missing;
    TP_TRY(tp_ports_match(scratch, &r->original->outputs, &candidate->outputs, &m->places, &missing, err));
    if (missing)
        return tp_fail_input(err, "%s: it lacks the original's output '%s'", candidate->name, missing->name);
    if (!(m->scores = TP_NEW_ARRAY(scratch, output_score, r->original->outputs.count)))
        return tp_fail_memory(err);
    TP_TRY(prepare(r, err));
    TP_TRY(tp_runner_open(scratch, candidate, &r->samples, request, r->context, &m->candidate, err));
    return tp_runner_for_each(&m->candidate, r->samples.count, r->context, score_task, m, err);
}

int tp_reference_measure(tp_arena *arena, tp_reference *reference, const tp_run_graph *candidate,
                         const tp_graph_request *request, tp_measured_outputs *measured, tp_error *err)
{
    tp_arena scratch = {0};
    measurement m = {.reference = reference, .first_troubled = UINT64_MAX};
    int status = run_candidate(&scratch, candidate, request ? request : &(tp_graph_request){0}, &m, err);
    if (status == 0)
        status = conclude(arena, &m, measured, err);
    tp_arena_free(&scratch);
    return status;
}

int tp_reference_explain(tp_arena *arena, const tp_reference *reference, const tp_run_graph *candidate,
                         tp_measured_outputs *measured, tp_error *err)
{
    const char *cause;
    if (!measured->problem)
        return 0;
    TP_TRY(tp_find_breakdown(arena, candidate, &reference->samples, measured->problem_sample,
                             reference->context, &cause, err));
    measured->problem = tp_arena_printf(arena, "%s%s", measured->problem, cause);
    return measured->problem ? 0 : tp_fail_memory(err);
}
