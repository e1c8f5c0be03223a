#include "run/llama/sensitivity.h"

#include <math.h>

#include "base/checked.h"
#include "metric/divergence.h"
#include "model/to_gguf.h"

enum {
    MOST_BANDS = 4,
    SHORT_SEQUENCE = 32, /* fewer tokens are not handed to a BLAS, and take longer */
    LONG_SEQUENCE = 64,
    MOST_SEQUENCES = 8,
    FITTING_ROUNDS = 50,
};

/* About the error of three bits: far above the engine's own rounding, and still small enough to add up. */
static const float noise = 0.2F;

/* "blk.12.attn_q.weight" has the role "attn_q.weight". A weight in no layer joins the one before it. */
static int list_weights(tp_arena *arena, const tp_survey *survey, tp_probing *probing, size_t *layers,
                        size_t *roles, tp_error *err)
{
    tp_map known_roles = {0};
    uint64_t layer = 0;
    for (size_t i = 0; i < survey->count; i++)
        for (size_t w = 0; w < survey->inputs[i].weights.count; w++) {
            const char *name = survey->inputs[i].weights.items[w];
            if (survey->uses[i].is_output) {
                probing->output = name;
                continue;
            }
            const char *name_in_layer = tp_layer_of_name(name, &layer);
            tp_string role_name = tp_string_of(name_in_layer ? name_in_layer : name);
            size_t role = known_roles.count;
            if (!tp_map_find(&known_roles, role_name, &role))
                TP_TRY(tp_map_put(arena, &known_roles, role_name, role, err));
            TP_TRY(
                TP_PUSH(arena, &probing->weights, err, (tp_probed_weight){name, layer, role, .effect = 1}));
            *layers = tp_max(*layers, layer + 1);
        }
    *roles = known_roles.count;
    return 0;
}

/* The first and the last layer are unlike the others, so they get bands of their own. */
static size_t band_of(size_t layer, size_t layers, size_t bands)
{
    if (bands < 3 || layers <= bands)
        return layer * bands / layers;
    return layer == 0 ? 0 : layer == layers - 1 ? bands - 1 : 1 + (layer - 1) * (bands - 2) / (layers - 2);
}

int tp_probing_plan(tp_arena *arena, const tp_survey *survey, uint32_t chunk_length, uint64_t tokens,
                    tp_probing *probing, tp_error *err)
{
    size_t layers = 0, roles = 0, affordable = tokens / SHORT_SEQUENCE;
    *probing = (tp_probing){0};
    TP_TRY(list_weights(arena, survey, probing, &layers, &roles, err));
    if (roles == 0 || affordable < 2 * roles || chunk_length < LONG_SEQUENCE)
        return 0;
    size_t bands = tp_min(tp_min(MOST_BANDS, layers), affordable / 2 / roles);
    size_t groups = tp_min(layers, affordable - bands * roles);
    for (tp_probed_weight *weight = probing->weights.items; weight < TP_END(&probing->weights); weight++) {
        weight->probes[0] = band_of(weight->layer, layers, bands) * roles + weight->role;
        weight->probes[1] = bands * roles + weight->layer * groups / layers;
    }
    probing->probe_count = bands * roles + groups;
    uint64_t each = tokens / probing->probe_count;
    uint32_t length = each < LONG_SEQUENCE ? SHORT_SEQUENCE : LONG_SEQUENCE;
    uint32_t sequences = (uint32_t)tp_min(MOST_SEQUENCES, each / length);
    probing->room = (tp_llama_room){.sequences = sequences, .length = length, .batch = sequences * length};
    return 0;
}

typedef struct session {
    tp_probing *probing;
    tp_llama *llama;
    tp_llama_batch batch;
    tp_llama_tap *taps;
    size_t *tapped;            /* the weight of each tap */
    float *exact, *disturbed;  /* [outputs, vocabulary] */
    double *row_divergences;   /* [outputs] */
    double *measured, *fitted; /* [probes] */
} session;

static int on_noise(void *user, const tp_llama_input *input, tp_error *err)
{
    (void)err;
    session *job = user;
    job->probing->weights.items[job->tapped[input->event.tap]].energy = input->event.noise_energy;
    return 0;
}

static int score_row(void *user, uint64_t row, tp_worker *worker, tp_error *err)
{
    (void)worker;
    session *job = user;
    size_t vocabulary = job->llama->facts.vocabulary, best;
    float *logits = job->batch.outputs + row * vocabulary;
    if (!tp_log_softmax(logits, vocabulary, &best))
        return tp_llama_fail_not_finite(job->llama, "its logits", err);
    job->row_divergences[row] = tp_kl_divergence(job->exact + row * vocabulary, logits, vocabulary);
    return 0;
}

static int run_and_score(session *job, float *logits, tp_error *err)
{
    job->batch.outputs = logits;
    TP_TRY(tp_llama_decode(job->llama, &job->batch, err));
    return tp_parallel_for(job->llama->context, job->probing->room.batch, score_row, job, err);
}

static int run_probe(session *job, size_t probe, tp_error *err)
{
    const tp_probing *probing = job->probing;
    uint32_t count = 0;
    for (size_t i = 0; i < probing->weights.count; i++) {
        const tp_probed_weight *weight = &probing->weights.items[i];
        if (weight->probes[0] != probe && weight->probes[1] != probe)
            continue;
        job->taps[count] = tp_tap_of(weight->name);
        job->tapped[count++] = i;
    }
    if (count == 0)
        return 0;
    job->batch.decoding.tap_count = count;
    job->batch.decoding.seed = probe;
    TP_TRY(run_and_score(job, job->disturbed, err));
    for (uint32_t row = 0; row < probing->room.batch; row++)
        job->measured[probe] += job->row_divergences[row] / probing->room.batch;
    return 0;
}

/* Iterative proportional fitting: scale the effects to one kind of sums, then to the other. */
static void fit_effects(const session *job)
{
    tp_probed_weight *first = job->probing->weights.items, *end = TP_END(&job->probing->weights);
    for (unsigned round = 1; round <= FITTING_ROUNDS; round++) {
        unsigned kind = round % 2;
        memset(job->fitted, 0, job->probing->probe_count * sizeof *job->fitted);
        for (const tp_probed_weight *weight = first; weight < end; weight++)
            job->fitted[weight->probes[kind]] += weight->effect;
        for (tp_probed_weight *weight = first; weight < end; weight++)
            weight->effect *=
                fmax(job->measured[weight->probes[kind]], 1e-12) / job->fitted[weight->probes[kind]];
    }
}

/* Noise of variance v on each logit gives a divergence of v (1 - sum of p^2) / 2. */
static double output_sensitivity(const session *job)
{
    size_t vocabulary = job->llama->facts.vocabulary, rows = job->probing->room.batch;
    double squares = 0;
    for (size_t i = 0; i < rows * vocabulary; i++)
        squares += expf(2 * job->exact[i]);
    return fmax(0, 1 - squares / (double)rows) / 2 / (double)vocabulary;
}

static int write_sensitivities(const session *job, tp_statistics_writer *file, tp_error *err)
{
    const tp_probing *probing = job->probing;
    for (const tp_probed_weight *weight = probing->weights.items; weight < TP_END(&probing->weights);
         weight++) {
        float sensitivity = (float)(weight->effect / weight->energy);
        TP_TRY(tp_statistics_write_sensitivity(file, weight->name, isfinite(sensitivity) ? sensitivity : 0,
                                               err));
    }
    if (!probing->output)
        return 0;
    return tp_statistics_write_sensitivity(file, probing->output, (float)output_sensitivity(job), err);
}

static int begin_session(tp_arena *arena, session *job, const tp_chunks *chunks, tp_error *err)
{
    const tp_probing *probing = job->probing;
    tp_llama_room room = probing->room;
    size_t logits = (size_t)probing->room.batch * job->llama->facts.vocabulary;
    tp_llama_slot *slots = TP_NEW_ARRAY(arena, tp_llama_slot, room.batch);
    job->taps = TP_NEW_ARRAY(arena, tp_llama_tap, probing->weights.count);
    job->tapped = TP_NEW_ARRAY(arena, size_t, probing->weights.count);
    job->exact = TP_NEW_ARRAY(arena, float, logits);
    job->disturbed = TP_NEW_ARRAY(arena, float, logits);
    job->row_divergences = TP_NEW_ARRAY(arena, double, probing->room.batch);
    job->measured = TP_NEW_ARRAY(arena, double, probing->probe_count);
    job->fitted = TP_NEW_ARRAY(arena, double, probing->probe_count);
    if (!slots || !job->taps || !job->tapped || !job->exact || !job->disturbed || !job->row_divergences ||
        !job->measured || !job->fitted)
        return tp_fail_memory(err);
    for (uint32_t i = 0; i < room.sequences; i++)
        tp_llama_fill_slots(slots + (size_t)i * room.length,
                            tp_chunk_at(chunks, (2 * i + 1) * tp_chunks_count(chunks) / (2 * room.sequences)),
                            room.length, (int32_t)i, 0);
    job->batch = (tp_llama_batch){
        .decoding = {room.batch, 0, TP_LLAMA_PERTURB, .noise = noise, .sequence_length = room.length},
        .slots = slots,
        .taps = job->taps,
        .on_event = on_noise,
        .user = job};
    return tp_llama_reserve(job->llama, room, err);
}

static int probe_all(session *job, tp_statistics_writer *file, tp_error *err)
{
    const tp_probing *probing = job->probing;
    tp_progress progress = {job->llama->context, "probing", probing->probe_count * probing->room.batch, 0};
    TP_TRY(run_and_score(job, job->exact, err));
    for (size_t probe = 0; probe < probing->probe_count; probe++) {
        TP_TRY(run_probe(job, probe, err));
        TP_TRY(tp_progress_advance(&progress, probing->room.batch, err));
    }
    fit_effects(job);
    return write_sensitivities(job, file, err);
}

int tp_probing_run(tp_probing *probing, tp_llama *llama, const tp_chunks *chunks, tp_statistics_writer *file,
                   tp_error *err)
{
    tp_arena arena = {0};
    session job = {.probing = probing, .llama = llama};
    int status = begin_session(&arena, &job, chunks, err);
    if (status == 0)
        status = probe_all(&job, file, err);
    tp_arena_free(&arena);
    return status;
}
