#include "run/llama/calibrate.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/path.h"
#include "model/to_gguf.h"
#include "run/llama/collect.h"
#include "run/llama/footprint.h"
#include "run/llama/own_text.h"
#include "run/llama/sensitivity.h"

enum {
    TOKENS_PER_COLUMN = 6, /* by default, for a covariance that is more than noise */
    FEWEST_DEFAULT_TOKENS = 16384,
    MOST_DEFAULT_TOKENS = 131072,
    TOKENS_PER_PROBED_TOKEN = 4,
};

typedef struct job {
    tp_arena *arena; /* holds the engine */
    const tp_calibrate_options *options;
    tp_corpus *corpus;
    tp_calibrate_summary *summary;
    tp_runnable model;
    tp_llama *llama;
    tp_footprint footprint;
    tp_survey survey;
    tp_chunks chunks;
    tp_own_text own_text;
    tp_collection collection;
    tp_probing probing;
    tp_statistics_writer *file;
    tp_output *saved_text;
} job;

int tp_llama_calibration_begin(tp_arena *arena, const tp_calibrate_options *options,
                               tp_llama_calibration *calibration, tp_error *err)
{
    bool has_text = options->texts && *options->texts;
    *calibration = (tp_llama_calibration){.options = options};
    if (options->only_text && !has_text)
        return tp_fail(err, TP_ERR_ARGUMENT, "--only-text needs a --text");
    if (options->save_text && has_text && (options->only_text || options->diagonal))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--save-text keeps the model's own text, and with --text and --%s it writes none",
                       options->only_text ? "only-text" : "diagonal");
    if (options->save_text && !tp_ends_with_nocase(options->save_text, ".jsonl"))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "%s: --save-text writes JSON Lines, so its name must end in .jsonl",
                       options->save_text);
    if (options->tokens > TP_MOST_TOKENS)
        return tp_fail(err, TP_ERR_ARGUMENT, "--tokens is at most %d", TP_MOST_TOKENS);
    TP_TRY(tp_corpus_open(arena, options->texts, &calibration->corpus, err));
    return tp_llama_require(arena, err);
}

static uint64_t default_tokens(const tp_survey *survey)
{
    double tokens = FEWEST_DEFAULT_TOKENS;
    for (size_t i = 0; i < survey->count; i++) {
        const tp_statistics_input *input = &survey->inputs[i];
        double columns = (double)(input->has_covariance ? input->length * input->experts : 0);
        tokens = fmax(tokens, TOKENS_PER_COLUMN * columns / fmax(1, survey->uses[i].per_token));
    }
    return (uint64_t)fmin(tokens, MOST_DEFAULT_TOKENS);
}

/* Reads the user's text, which gets at most half where the model's own is added. */
static int plan_text(job *self, tp_error *err)
{
    const tp_calibrate_options *options = self->options;
    bool has_text = self->corpus->files.count > 0;
    bool writes = !has_text || !(options->only_text || options->diagonal || self->model.embeds);
    uint64_t tokens = options->tokens ? options->tokens
                      : writes        ? default_tokens(&self->survey)
                                      : MOST_DEFAULT_TOKENS;
    size_t count = tokens / self->chunks.length, kinds = (size_t)has_text + writes;
    if (count < kinds)
        return tp_fail(err, TP_ERR_ARGUMENT, "--tokens must be at least %zu, for one chunk of %s",
                       kinds * self->chunks.length,
                       kinds == 1 ? "text" : "your text and one of the model's own");
    if (has_text)
        TP_TRY(tp_corpus_read(self->corpus, self->llama, self->arena, count / kinds, &self->chunks, err));
    self->own_text = (tp_own_text){TP_TEXT_CALIBRATION, writes ? count - tp_chunks_count(&self->chunks) : 0,
                                   TP_OWN_TEXT_LEAST_SEQUENCES, NULL};
    self->summary->text_tokens = self->chunks.tokens.count;
    self->summary->own_tokens = self->own_text.chunk_count * self->chunks.length;
    return 0;
}

static uint64_t total_tokens(const job *self)
{
    return self->summary->text_tokens + self->summary->own_tokens;
}

static int plan_memory(job *self, tp_error *err)
{
    const tp_footprint *footprint = &self->footprint;
    const tp_probing *probing = &self->probing;
    uint64_t engine = tp_footprint_bytes_to_collect(footprint), limit;
    /* The engine's logits, and ours from the undisturbed run and from this one. */
    uint64_t to_probe =
        probing->probe_count ? tp_footprint_bytes(footprint, probing->room, 3ULL * probing->room.batch) : 0;
    uint64_t least = tp_max(engine + tp_collection_least_bytes(&self->survey, self->chunks.length),
                            tp_max(to_probe, tp_own_text_bytes(&self->own_text, footprint)));
    TP_TRY(tp_footprint_limit(self->llama, self->options->memory, least, &limit, err));
    tp_own_text_widen(&self->own_text, footprint, limit);
    self->collection =
        (tp_collection){.llama = self->llama, .survey = &self->survey, .chunks = &self->chunks};
    TP_TRY(tp_collection_plan(&self->collection, self->arena, limit - engine, err));
    self->summary->passes = self->collection.pass_ends.count;
    self->summary->memory = tp_max(engine + self->collection.bytes,
                                   tp_max(to_probe, tp_own_text_bytes(&self->own_text, footprint)));
    return 0;
}

static int plan(job *self, tp_error *err)
{
    tp_calibrate_summary *summary = self->summary;
    TP_TRY(tp_chunks_init(self->llama, self->arena, TP_CHUNK_TOKENS, &self->chunks, err));
    TP_TRY(tp_footprint_measure(self->llama, self->chunks.length, &self->footprint, err));
    TP_TRY(tp_survey_take(self->llama, self->arena, &self->survey, err));
    for (tp_statistics_input *input = self->survey.inputs; input < self->survey.inputs + self->survey.count;
         input++) {
        input->has_covariance = !self->options->diagonal;
        /* An encoder's attention may rest anywhere. */
        input->repeats_first_token &= input->has_covariance && !self->model.embeds;
        summary->covariances += input->has_covariance;
        summary->experts += input->experts > 1 ? input->experts : 0;
    }
    summary->matrices = self->survey.weight_count;
    TP_TRY(plan_text(self, err));
    if (!self->options->diagonal && !self->model.embeds)
        TP_TRY(tp_probing_plan(self->arena, &self->survey, self->chunks.length,
                               total_tokens(self) / TOKENS_PER_PROBED_TOKEN, &self->probing, err));
    summary->sensitivities = self->probing.probe_count ? summary->matrices : 0;
    return plan_memory(self, err);
}

/* One string, since quantizers copy only the first into the model. `evaluate` looks for the marks in it. */
static int describe_text(const job *self, tp_arena *arena, const char **description, tp_error *err)
{
    tp_buffer text = {0};
    for (const char *const *path = self->corpus->paths; path && *path; path++) {
        const char *trimmed = tp_path_trim(arena, *path);
        text.failed |= !trimmed;
        tp_buffer_printf(&text, "%s ", trimmed ? tp_path_name(trimmed) : "");
    }
    for (const tp_corpus_file *file = self->corpus->files.items; file < TP_END(&self->corpus->files); file++)
        tp_buffer_add_text(&text, file->mark ? file->mark : "");
    tp_buffer_add_text(&text, self->own_text.chunk_count ? TP_OWN_TEXT_MARK : "");
    *description = tp_buffer_keep(&text, arena);
    return *description ? 0 : tp_fail_memory(err);
}

static int begin_file(job *self, tp_writer *writer, const char *path, tp_error *err)
{
    const char *dataset;
    TP_TRY(describe_text(self, writer->arena, &dataset, err));
    tp_statistics_plan contents = {.gguf = self->model.gguf,
                                   .inputs = self->survey.inputs,
                                   .input_count = self->survey.count + self->survey.idle_count,
                                   .datasets = {&dataset, 1, 1},
                                   .chunk_count = (uint32_t)(total_tokens(self) / self->chunks.length),
                                   .chunk_size = self->chunks.length,
                                   .has_sensitivities = self->probing.probe_count > 0};
    size_t index = tp_outputs_count(writer->outputs);
    TP_TRY(tp_statistics_writer_new(writer, path, &contents, &self->file, err));
    self->summary->bytes = tp_output_size(tp_outputs_file(writer->outputs, index));
    return 0;
}

static tp_label duration_text(double seconds)
{
    tp_label label;
    double unit = seconds < 90 ? 1 : seconds < 5400 ? 60 : 3600;
    (void)snprintf(label.text, sizeof label.text, "%.0f %s", ceil(seconds / unit),
                   unit == 1    ? "s"
                   : unit == 60 ? "min"
                                : "h");
    return label;
}

static int announce(job *self, uint64_t copied_bytes, tp_error *err)
{
    tp_calibrate_summary *summary = self->summary;
    tp_speed speed;
    TP_TRY(tp_collection_time(&self->collection, &speed, err));
    double probed = (double)self->probing.probe_count * self->probing.room.batch;
    summary->estimated_seconds = speed.writing * (double)summary->own_tokens +
                                 speed.collecting * (double)total_tokens(self) +
                                 (speed.reading + speed.writing) / 2 * probed;
    tp_info(self->llama->context,
            "calibrating on %" PRIu64 " tokens of your text and %" PRIu64
            " of the model's own: %zu pass%s, %s of disk, %s of memory beside the weights, about %s",
            summary->text_tokens, summary->own_tokens, summary->passes, summary->passes == 1 ? "" : "es",
            tp_size_text(summary->bytes + copied_bytes).text, tp_size_text(summary->memory).text,
            duration_text(summary->estimated_seconds).text);
    return 0;
}

static int write_own_text(job *self, tp_error *err)
{
    tp_buffer saved = {0};
    self->own_text.saved = self->saved_text ? &saved : NULL;
    int status = tp_own_text_write(&self->own_text, self->llama, self->arena, &self->chunks, err);
    if (status == 0 && self->saved_text)
        status = tp_output_write(self->saved_text, 0, saved.data, saved.size, err);
    tp_buffer_free(&saved);
    TP_TRY(status);
    return tp_footprint_measure(self->llama, self->chunks.length, &self->footprint, err);
}

static int measure(job *self, tp_error *err)
{
    if (self->own_text.chunk_count)
        TP_TRY(write_own_text(self, err));
    TP_TRY(tp_collection_run(&self->collection, self->file, err));
    self->summary->borrowed_experts = self->collection.borrowed_experts;
    return self->probing.probe_count
               ? tp_probing_run(&self->probing, self->llama, &self->chunks, self->file, err)
               : 0;
}

static int start_engine(job *self, const tp_model *source, const tp_model *gguf, const char *path,
                        const tp_context *context, tp_error *err)
{
    const char *scratch = tp_arena_printf(self->arena, "%s.model", path);
    TP_TRY(scratch ? tp_runnable_prepare(self->arena, source, gguf, scratch, context, &self->model, err)
                   : tp_fail_memory(err));
    if (self->model.embeds && (self->corpus->files.count == 0 || self->options->save_text))
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: an embedding model cannot write its own text; %s",
                       gguf->location,
                       self->corpus->files.count ? "there is none to save" : "give --text FILE");
    TP_TRY(tp_llama_start(self->arena, &self->model, self->options->gpu_layers, context, &self->llama, err));
    (void)snprintf(self->summary->engine, sizeof self->summary->engine, "%s", self->llama->facts.build);
    (void)snprintf(self->summary->backend, sizeof self->summary->backend, "%s", self->llama->facts.backend);
    return 0;
}

static int run(job *self, const tp_model *source, const tp_model *gguf, tp_writer *writer, const char *path,
               tp_error *err)
{
    TP_TRY(start_engine(self, source, gguf, path, writer->context, err));
    TP_TRY(plan(self, err));
    TP_TRY(begin_file(self, writer, path, err));
    TP_TRY(announce(self, tp_runnable_needs_copy(source, gguf) ? tp_model_bytes(gguf) : 0, err));
    return writer->context->dry_run ? 0 : measure(self, err);
}

int tp_llama_calibration_run(tp_llama_calibration *calibration, const tp_model *source, const tp_model *gguf,
                             tp_writer *writer, const char *path, tp_outputs *text_outputs, tp_error *err)
{
    tp_arena arena = {0};
    job self = {.arena = &arena,
                .options = calibration->options,
                .corpus = &calibration->corpus,
                .summary = &calibration->summary};
    TP_TRY(tp_corpus_protect(self.corpus, text_outputs, err));
    if (self.options->save_text)
        TP_TRY(tp_outputs_add(text_outputs, self.options->save_text, 0, &self.saved_text, err));
    int status = run(&self, source, gguf, writer, path, err);
    tp_arena_free(&arena);
    return status;
}

static int calibrate(tp_arena *arena, const char *model, const char *out, const tp_calibrate_options *options,
                     const tp_context *context, tp_llama_calibration *calibration, tp_error *err)
{
    tp_checkpoint checkpoint = {
        .arena = arena, .context = context, .pre = options->pre, .recipe = options->recipe};
    tp_model *gguf;
    tp_writer writer;
    TP_TRY(tp_llama_calibration_begin(arena, options, calibration, err));
    TP_TRY(tp_model_load(arena, model, NULL, context, &checkpoint.stored, err));
    TP_TRY(tp_checkpoint_to_gguf(&checkpoint, &gguf, err));
    TP_TRY(tp_writer_init(&writer, arena, context, err));
    TP_TRY(tp_writer_protect(&writer, gguf, err));
    TP_TRY(tp_llama_calibration_run(calibration, checkpoint.stored, gguf, &writer, out, writer.outputs, err));
    return tp_writer_commit(&writer, err);
}

int tp_calibrate(const char *model, const char *out, const tp_calibrate_options *options,
                 const tp_context *context, tp_calibrate_summary *summary, tp_error *err)
{
    static const tp_calibrate_options defaults = {0};
    tp_arena arena = {0};
    tp_llama_calibration calibration;
    int status = calibrate(&arena, model, out, options ? options : &defaults, tp_context_or_default(context),
                           &calibration, err);
    tp_arena_free(&arena);
    if (status == 0 && summary)
        *summary = calibration.summary;
    return status;
}
