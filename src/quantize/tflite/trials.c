#include "quantize/tflite/trials.h"

#include <math.h>

#include "base/checked.h"
#include "quantize/tflite/output_error.h"
#include "run/interpreter/graph.h"

/* Integer-only hardware takes no float operator, so unasked one is left only in a model that is ruined. */
#define RUINED_DB 10

enum {
    FULL,
    ROUGH,
    MEASURED_VALUES = 64 << 20, /* weights and activations, over all samples */
    KEPT_VALUES = 3 << 20,      /* outputs, over all samples */
    LARGE_NET = 12 << 20,       /* weights: two such interpreters at once would take too much memory */
};

typedef struct snr_contest {
    tp_edge_job *job;
    TP_VECTOR(size_t) positions; /* of the search's nodes among the operators */
    bool *stays_float;           /* by position */
} snr_contest;

/* A figure that is asked for must hold on all samples. One that is only told must not slow the job. */
static uint64_t count_measured(const tp_edge_job *j)
{
    const tp_circle_tensors *outputs = &j->net->graph->outputs;
    uint64_t output_values = 64; /* for their bookkeeping */
    for (size_t i = 0; i < outputs->count; i++)
        output_values += j->net->values[outputs->items[i]->index].count;
    uint64_t affordable = tp_max(MEASURED_VALUES / tp_net_value_count(j->net), TP_SNR_ROUGH_SAMPLES);
    affordable = tp_max(tp_min(affordable, KEPT_VALUES / output_values), 1);
    return j->options->has_min_snr ? j->samples.count : tp_min(j->samples.count, affordable);
}

int tp_trials_begin(tp_edge_job *j)
{
    if (j->context->dry_run || j->samples.is_random)
        return 0;
    TP_TRY(tp_net_graph_open(j->arena, j->exact, j->source->name, &j->original, j->err));
    tp_samples first = j->samples;
    first.count = count_measured(j);
    for (size_t i = FULL; i <= ROUGH && j->original->outputs.count; i++) {
        TP_TRY(tp_reference_new(j->arena, j->original, &first, j->context, &j->references[i], j->err));
        first.count = tp_min(first.count, TP_SNR_ROUGH_SAMPLES);
    }
    return 0;
}

int tp_trials_keep_output(void *job, uint64_t sample, size_t output, const tp_array *values, tp_error *err)
{
    const tp_edge_job *j = job;
    for (size_t i = FULL; i <= ROUGH && j->references[i]; i++)
        TP_TRY(tp_reference_keep(j->references[i], sample, output, values, err));
    return 0;
}

/* The first draft has said all that there is to say. */
static int quantize_in_silence(tp_edge_job *j, tp_arena *arena, const bool *stays_float,
                               tp_edge_draft **draft)
{
    tp_context *silent = tp_arena_copy(arena, j->context, sizeof *silent);
    if (!silent)
        return tp_fail_memory(j->err);
    silent->log = NULL;
    TP_TRY(tp_edge_draft_new(j, arena, silent, draft));
    return tp_edge_draft_quantize(j, *draft, stays_float);
}

/* Through a deep model the weights' mean errors pile up, and taking them out of the biases pays. In a small
 * one it harms about as often as it helps, so there it has to prove itself. */
int tp_trials_judge_bias_correction(tp_edge_job *j)
{
    double **means = j->calibration.means;
    if (!means || !tp_output_error_is_cheap(j->net) || j->context->dry_run)
        return 0;
    tp_edge_draft *plain, *corrected;
    bool helps;
    TP_TRY(quantize_in_silence(j, j->arena, NULL, &corrected));
    j->calibration.means = NULL;
    TP_TRY(quantize_in_silence(j, j->arena, NULL, &plain));
    TP_TRY(tp_output_error_compare(j->arena, j->net, &j->samples, &plain->layers, &corrected->layers,
                                   j->context, &helps, j->err));
    j->calibration.means = helps ? means : NULL;
    return 0;
}

static int measure(tp_edge_job *j, tp_arena *arena, const tp_edge_draft *draft, size_t depth,
                   tp_measured_outputs *measured)
{
    const tp_run_graph *candidate;
    if (j->net && j->net->resident > LARGE_NET)
        tp_edge_unload_net(j);
    TP_TRY(tp_net_graph_open(arena, draft->circle, j->out, &candidate, j->err));
    return tp_reference_measure(arena, j->references[depth], candidate, NULL, measured, j->err);
}

/* Returns whether any operator stays float. */
static bool place_choice(const snr_contest *c, const bool *stays_float)
{
    bool any = false;
    for (size_t i = 0; i < c->positions.count; i++) {
        c->stays_float[c->positions.items[i]] = stays_float[i];
        any |= stays_float[i];
    }
    return any;
}

static int try_choice(void *user, const bool *stays_float, bool is_rough, double *snr_db, tp_error *err)
{
    const snr_contest *c = user;
    tp_measured_outputs measured = c->job->measured;
    tp_arena arena = {0};
    tp_edge_draft *draft;
    int status = 0;
    (void)err;
    if (place_choice(c, stays_float) || is_rough) {
        status = quantize_in_silence(c->job, &arena, c->stays_float, &draft);
        if (status == 0)
            status = measure(c->job, &arena, draft, is_rough ? ROUGH : FULL, &measured);
    }
    *snr_db = status < 0 ? NAN : tp_snr_figure(c->job->options, &c->job->original->outputs, &measured);
    tp_arena_free(&arena);
    return status;
}

static bool has_changed(const tp_circle_operator *before, const tp_circle_operator *after)
{
    for (size_t i = 0; i < before->inputs.count; i++) {
        const tp_circle_tensor *old = before->inputs.items[i], *now = after->inputs.items[i];
        if (old && (old->type != now->type || !old->data != !now->data))
            return true;
    }
    return false;
}

/* A layer that the config names keeps its type. */
static int list_nodes(snr_contest *c, tp_snr_search *search)
{
    tp_edge_job *j = c->job;
    const tp_circle_operators *exact = &j->exact->graphs->operators;
    for (size_t i = 0; i < exact->count; i++)
        if (has_changed(exact->items[i], j->draft->layers.items[i]) && !j->config.is_named[i]) {
            TP_TRY(TP_PUSH(j->arena, &c->positions, j->err, i));
            TP_TRY(TP_PUSH(j->arena, &search->nodes, j->err, tp_circle_layer_name(exact->items[i])));
        }
    c->stays_float = TP_NEW_ARRAY(j->arena, bool, exact->count);
    return c->stays_float ? 0 : tp_fail_memory(j->err);
}

static int check_for_one(const tp_edge_job *j)
{
    if (!j->options->has_min_snr || j->measured.snr_db >= j->options->min_snr)
        return 0;
    return tp_fail_input(
        j->err,
        "%s: its outputs reach %.1f dB, short of --min-snr %g, and ONE's rules keep no layer "
        "float; ask for int16, for all layers or for some with --config",
        j->source->name, j->measured.snr_db, j->options->min_snr);
}

int tp_trials_conclude(tp_edge_job *j)
{
    if (!j->references[FULL])
        return 0;
    TP_TRY(measure(j, j->arena, j->draft, FULL, &j->measured));
    if (j->scheme.action == TP_EDGE_ONE)
        return check_for_one(j);
    snr_contest c = {.job = j};
    tp_snr_search search = {.default_db = RUINED_DB, .measure = try_choice, .user = &c};
    TP_TRY(list_nodes(&c, &search));
    TP_TRY(tp_min_snr_search(j->arena, &search, j->options, j->context, &j->choice, j->err));
    if (!place_choice(&c, j->choice.stays_float))
        return 0;
    TP_TRY(quantize_in_silence(j, j->arena, c.stays_float, &j->draft));
    return measure(j, j->arena, j->draft, FULL, &j->measured);
}
