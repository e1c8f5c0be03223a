#include "evaluate/scores.h"

#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "metric/divergence.h"

tp_score_shape tp_score_shape_of(const tp_llama *llama, const tp_chunks *chunks)
{
    if (llama->model->embeds)
        return (tp_score_shape){1, llama->facts.embedding};
    return (tp_score_shape){chunks->length - 1 - chunks->length / 2, llama->facts.vocabulary};
}

typedef struct scoring {
    const tp_llama *llama;
    size_t width;
    const int32_t *next_tokens;
    const float *reference;
    float *outputs;
    tp_score *scores;
} scoring;

static int score_token(void *user, uint64_t row, tp_worker *worker, tp_error *err)
{
    (void)worker;
    const scoring *job = user;
    float *logits = job->outputs + row * job->width;
    tp_score *score = &job->scores[row];
    if (!tp_log_softmax(logits, job->width, &score->best))
        return tp_llama_fail_not_finite(job->llama, "its logits", err);
    score->surprise = -logits[job->next_tokens[row]];
    if (job->reference)
        score->distance = tp_kl_divergence(job->reference + row * job->width, logits, job->width);
    return 0;
}

static int score_passage(const scoring *job, tp_error *err)
{
    const float *reference = job->reference ? job->reference : job->outputs;
    double product = 0, ours = 0, theirs = 0;
    for (size_t i = 0; i < job->width; i++) {
        product += (double)job->outputs[i] * reference[i];
        ours += (double)job->outputs[i] * job->outputs[i];
        theirs += (double)reference[i] * reference[i];
    }
    if (!isfinite(ours))
        return tp_llama_fail_not_finite(job->llama, "its embeddings", err);
    job->scores->distance = product == 0 ? 0 : product / sqrt(ours * theirs);
    return 0;
}

int tp_score_chunk(tp_llama *llama, const tp_chunks *chunks, size_t index, const float *reference,
                   float *outputs, tp_score *scores, tp_error *err)
{
    tp_score_shape shape = tp_score_shape_of(llama, chunks);
    bool embeds = llama->model->embeds;
    const int32_t *tokens = tp_chunk_at(chunks, index);
    uint32_t first = embeds ? 0 : chunks->length / 2;
    tp_llama_slot slots[TP_CHUNK_TOKENS];
    tp_llama_fill_slots(slots, tokens, chunks->length, 0, first);
    slots[chunks->length - 1].is_output = embeds; /* no token follows it */
    tp_llama_batch batch = {.decoding.slot_count = chunks->length, .slots = slots, .outputs = outputs};
    TP_TRY(tp_llama_decode(llama, &batch, err));
    scoring job = {llama, shape.width, tokens + first + 1, reference, outputs, scores};
    return embeds ? score_passage(&job, err)
                  : tp_parallel_for(llama->context, shape.rows, score_token, &job, err);
}

typedef struct moments {
    double sum, squares, count;
} moments;

static void add_value(moments *of, double value)
{
    of->sum += value;
    of->squares += value * value;
    of->count++;
}

static double mean(const moments *of)
{
    return of->sum / of->count;
}

static double standard_error(const moments *of)
{
    return sqrt(fmax(0, of->squares / of->count - mean(of) * mean(of)) / (of->count - 1));
}

static int compare_distances(const void *a, const void *b)
{
    double first = ((const tp_score *)a)->distance, second = ((const tp_score *)b)->distance;
    return (first > second) - (first < second);
}

static double percentile(const tp_score *sorted, size_t count, double share)
{
    double place = share * (double)(count - 1), beyond = place - floor(place);
    size_t below = (size_t)place;
    return (1 - beyond) * sorted[below].distance + beyond * sorted[tp_min(below + 1, count - 1)].distance;
}

void tp_scores_summarize(tp_evaluation_kind kind, tp_score *scores, const tp_score *original, size_t count,
                         tp_evaluated_model *figures)
{
    moments distance = {0}, surprise = {0}, agreement = {0};
    for (size_t i = 0; i < count; i++) {
        add_value(&distance, scores[i].distance);
        add_value(&surprise, scores[i].surprise);
        add_value(&agreement, original && scores[i].best == original[i].best);
    }
    if (kind == TP_EVALUATION_LANGUAGE) {
        figures->perplexity = exp(mean(&surprise));
        figures->perplexity_error = figures->perplexity * standard_error(&surprise);
    }
    if (!original)
        return;
    qsort(scores, count, sizeof *scores, compare_distances);
    if (kind == TP_EVALUATION_EMBEDDING) {
        figures->cosine = mean(&distance);
        figures->worst_cosine = scores[0].distance;
        return;
    }
    figures->kl = mean(&distance);
    figures->kl_error = standard_error(&distance);
    figures->kl_99 = percentile(scores, count, 0.99);
    figures->top1 = mean(&agreement);
}
