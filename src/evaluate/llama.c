/* The judge of language and embedding models. One model is in the engine at a time. The original's outputs
 * wait in memory, for as many chunks as fit, while the candidates take their turns. */
#include "base/checked.h"
#include "base/scratch.h"
#include "evaluate/fairness.h"
#include "evaluate/judge.h"
#include "evaluate/scores.h"
#include "model/to_gguf.h"
#include "run/llama/own_text.h"
#include "tensorpress/calibrate.h"

enum {
    PASSAGE_TOKENS = 128, /* for an embedding model */
};

typedef struct judging {
    tp_evaluate_job *job;
    tp_corpus corpus;
    tp_runnable *models;
    const char *scratch_folder;
    tp_chunks chunks;
    tp_own_text own_text;
    tp_score_shape shape;
    size_t round_chunks;
    float *reference; /* [round_chunks, rows, width] */
    float *outputs;   /* [rows, width] */
    tp_score *scores; /* [models, chunks, rows] */
    tp_progress progress;
} judging;

/* Of what the judge of graphs leaves, all but a SavedModel may be a language model's weights. */
static bool claims(const tp_model *original)
{
    return strcmp(tp_model_format(original), "savedmodel") != 0;
}

static int prepare_model(judging *self, size_t index, tp_error *err)
{
    tp_evaluate_job *job = self->job;
    tp_checkpoint checkpoint = {.arena = job->arena, .context = job->context, .stored = job->models[index]};
    if (strcmp(tp_model_format(checkpoint.stored), "gguf") != 0) {
        checkpoint.pre = job->options->pre;
        checkpoint.recipe = job->options->recipe;
    }
    tp_model *gguf;
    TP_TRY(tp_checkpoint_to_gguf(&checkpoint, &gguf, err));
    TP_TRY(tp_writer_protect(&job->writer, gguf, err));
    const char *scratch = NULL;
    if (tp_runnable_needs_copy(checkpoint.stored, gguf)) {
        TP_TRY(self->scratch_folder ? 0 : tp_scratch_folder_new(job->arena, &self->scratch_folder, err));
        if (!(scratch = tp_arena_printf(job->arena, "%s/%zu.gguf", self->scratch_folder, index)))
            return tp_fail_memory(err);
    }
    TP_TRY(tp_runnable_prepare(job->arena, checkpoint.stored, gguf, scratch, job->context,
                               &self->models[index], err));
    const tp_runnable *original = &self->models[0];
    TP_TRY(tp_check_same_vocabulary(original->gguf, gguf, err));
    if (self->models[index].embeds != original->embeds)
        return tp_fail_input(err, "%s: only one of it and %s is an embedding model", gguf->location,
                             original->gguf->location);
    return 0;
}

static int check_options(const judging *self, tp_error *err)
{
    const tp_evaluate_options *options = self->job->options;
    bool embeds = self->models[0].embeds;
    const char *conflict = NULL;
    if (embeds && self->corpus.files.count == 0)
        conflict = "an embedding model cannot write its own text; give --text FILE";
    else if (embeds && options->has_max_kl)
        conflict = "an embedding model has no KL divergence; use --min-cosine";
    else if (!embeds && options->min_cosine > 0)
        conflict = "a language model has no embeddings to compare; use --max-kl";
    return conflict ? tp_fail(err, TP_ERR_ARGUMENT, "%s: %s", self->models[0].gguf->location, conflict) : 0;
}

/* So that a candidate which llama.cpp cannot load fails before the original has run for an hour. */
static int try_loading(const judging *self, const tp_llama *original, size_t index, tp_error *err)
{
    tp_arena arena = {0};
    tp_llama *llama;
    int status = tp_llama_start(&arena, &self->models[index], 0, self->job->context, &llama, err);
    if (status == 0 && tp_score_shape_of(llama, &self->chunks).width != self->shape.width)
        status = tp_fail_input(err, "%s: its outputs have another length than those of %s",
                               llama->model->gguf->location, original->model->gguf->location);
    tp_arena_free(&arena);
    return status;
}

static int plan_text(judging *self, tp_llama *original, tp_error *err)
{
    tp_evaluate_job *job = self->job;
    tp_chunks *chunks = &self->chunks;
    TP_TRY(tp_chunks_init(original, job->arena, original->model->embeds ? PASSAGE_TOKENS : TP_CHUNK_TOKENS,
                          chunks, err));
    size_t count =
        (job->options->tokens ? job->options->tokens : TP_EVALUATE_DEFAULT_TOKENS) / chunks->length;
    if (count == 0 || job->options->tokens > TP_MOST_TOKENS)
        return tp_fail(err, TP_ERR_ARGUMENT, "--tokens must be from %u, for one chunk, to %d", chunks->length,
                       TP_MOST_TOKENS);
    bool has_text = self->corpus.files.count > 0;
    if (has_text)
        TP_TRY(tp_corpus_read(&self->corpus, original, job->arena, count, chunks, err));
    self->own_text =
        (tp_own_text){TP_TEXT_EVALUATION, has_text ? 0 : count, TP_OWN_TEXT_LEAST_SEQUENCES, NULL};
    self->shape = tp_score_shape_of(original, chunks);
    count = has_text ? tp_chunks_count(chunks) : count;
    job->result->own_text = !has_text;
    job->result->tokens = count * chunks->length;
    job->result->scored = count * self->shape.rows;
    return 0;
}

static int plan_memory(judging *self, tp_llama *original, tp_error *err)
{
    const tp_evaluate_job *job = self->job;
    uint32_t length = self->chunks.length;
    tp_footprint footprint;
    TP_TRY(tp_footprint_measure(original, length, &footprint, err));
    for (size_t i = 1; i < job->count; i++)
        tp_footprint_allow_for(&footprint, &original->facts, self->models[i].gguf);
    tp_llama_room room = {.sequences = 1, .length = length, .batch = length};
    uint64_t chunk = self->shape.rows * self->shape.width * sizeof(float), limit;
    uint64_t fixed =
        tp_footprint_bytes(&footprint, room, original->model->embeds ? length : self->shape.rows) + chunk +
        job->count * job->result->scored * sizeof(tp_score);
    uint64_t least = tp_max(fixed + chunk, tp_own_text_bytes(&self->own_text, &footprint));
    TP_TRY(tp_footprint_limit(original, job->options->memory, least, &limit, err));
    self->round_chunks = tp_min(job->result->tokens / length, (limit - fixed) / chunk);
    return 0;
}

static int plan(judging *self, tp_llama *original, tp_error *err)
{
    tp_evaluate_job *job = self->job;
    job->result->kind = original->model->embeds ? TP_EVALUATION_EMBEDDING : TP_EVALUATION_LANGUAGE;
    job->result->engine = tp_arena_strdup(job->result_arena, original->facts.build);
    job->result->backend = tp_arena_strdup(job->result_arena, original->facts.backend);
    TP_TRY(job->result->engine && job->result->backend ? plan_text(self, original, err)
                                                       : tp_fail_memory(err));
    for (size_t i = 1; i < job->count; i++) {
        TP_TRY(tp_check_unseen_text(&self->corpus, self->models[i].gguf, job->context, err));
        TP_TRY(try_loading(self, original, i, err));
    }
    return plan_memory(self, original, err);
}

static tp_score *scores_of(const judging *self, size_t model)
{
    return self->scores + model * self->job->result->scored;
}

static int score_round(judging *self, tp_llama *llama, size_t model, size_t first, tp_error *err)
{
    uint32_t length = self->chunks.length;
    size_t end = tp_min(first + self->round_chunks, tp_chunks_count(&self->chunks));
    TP_TRY(tp_llama_reserve(llama, (tp_llama_room){.sequences = 1, .length = length, .batch = length}, err));
    for (size_t chunk = first; chunk < end; chunk++) {
        float *reference = self->reference + (chunk - first) * self->shape.rows * self->shape.width;
        TP_TRY(tp_score_chunk(llama, &self->chunks, chunk, model ? reference : NULL,
                              model ? self->outputs : reference,
                              scores_of(self, model) + chunk * self->shape.rows, err));
        TP_TRY(tp_progress_advance(&self->progress, length, err));
    }
    return 0;
}

/* The original's first turn also makes the plan and the text. */
static int begin_scoring(judging *self, tp_llama *original, tp_error *err)
{
    tp_evaluate_job *job = self->job;
    TP_TRY(plan(self, original, err));
    if (job->context->dry_run)
        return 0;
    if (self->own_text.chunk_count)
        TP_TRY(tp_own_text_write(&self->own_text, original, job->arena, &self->chunks, err));
    size_t values = self->shape.rows * self->shape.width, round_values = self->round_chunks * values;
    self->reference = TP_NEW_ARRAY(job->arena, float, round_values);
    self->outputs = TP_NEW_ARRAY(job->arena, float, values);
    self->scores = TP_NEW_ARRAY(job->arena, tp_score, job->count * job->result->scored);
    self->progress = (tp_progress){job->context, "evaluating", job->count * job->result->tokens, 0};
    return self->reference && self->outputs && self->scores ? 0 : tp_fail_memory(err);
}

static int take_turn(judging *self, size_t model, size_t first, tp_error *err)
{
    const tp_evaluate_job *job = self->job;
    tp_arena arena = {0};
    tp_llama *llama;
    int status =
        tp_llama_start(&arena, &self->models[model], job->options->gpu_layers, job->context, &llama, err);
    if (status == 0 && model == 0 && first == 0)
        status = begin_scoring(self, llama, err);
    if (status == 0 && !job->context->dry_run)
        status = score_round(self, llama, model, first, err);
    tp_arena_free(&arena);
    return status;
}

static void summarize(const judging *self)
{
    const tp_evaluate_job *job = self->job;
    for (size_t i = 0; i < job->count; i++) {
        tp_evaluated_model *figures = &job->figures[i];
        tp_scores_summarize(job->result->kind, scores_of(self, i), i ? self->scores : NULL,
                            job->result->scored, figures);
        if (i && job->options->has_max_kl)
            figures->passed = figures->kl <= job->options->max_kl;
        else if (i && job->options->min_cosine > 0)
            figures->passed = figures->cosine >= job->options->min_cosine;
    }
}

static int run(tp_evaluate_job *job, tp_error *err)
{
    judging self = {.job = job, .models = TP_NEW_ARRAY(job->arena, tp_runnable, job->count)};
    TP_TRY(self.models ? tp_llama_require(job->arena, err) : tp_fail_memory(err));
    TP_TRY(tp_corpus_open(job->arena, job->options->texts, &self.corpus, err));
    TP_TRY(tp_corpus_protect(&self.corpus, job->writer.outputs, err));
    for (size_t i = 0; i < job->count; i++)
        TP_TRY(prepare_model(&self, i, err));
    TP_TRY(check_options(&self, err));
    TP_TRY(tp_evaluate_begin_page(job, err));
    TP_TRY(take_turn(&self, 0, 0, err));
    if (job->context->dry_run)
        return 0;
    for (size_t first = 0; first < tp_chunks_count(&self.chunks); first += self.round_chunks)
        for (size_t model = first == 0; model < job->count; model++)
            TP_TRY(take_turn(&self, model, first, err));
    summarize(&self);
    return 0;
}

const tp_judge tp_judge_llama = {claims, run};
