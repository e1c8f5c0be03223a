/* The long steps. Each is another job, and the record is saved after it. */
#include <math.h>

#include "base/checked.h"
#include "format/gguf/gguf.h"
#include "format/shard_name.h"
#include "release/job.h"
#include "run/statistics_file.h"
#include "tensorpress/calibrate.h"
#include "tensorpress/evaluate.h"

#define HUB_SHARD_BYTES 49000000000ULL

typedef struct steps {
    tp_release_job *job;
    tp_release_folder *folder;
    const char *original, *statistics; /* their paths */
    size_t number, count;
} steps;

static void announce(steps *self, const char *verb, const char *object)
{
    tp_info(self->job->context, "step %zu of %zu: %s %s", ++self->number, self->count, verb, object);
}

/* Once, so that all later steps see the same weights, even if the source changes meanwhile. */
static int convert(steps *self, tp_error *err)
{
    const tp_release_job *job = self->job;
    tp_quantize_options options = tp_release_source_options(job);
    bool writes_projector = job->projector_name && tp_release_lacks(job, TP_PART_PROJECTOR);
    options.type = "COPY";
    if (writes_projector && !(options.mmproj = tp_release_work_path(self->folder, job->projector_name)))
        return tp_fail_memory(err);
    announce(self, "converting", job->model);
    TP_TRY(tp_quantize(job->model, self->original, &options, &job->quiet, NULL, err));
    TP_TRY(writes_projector ? tp_release_folder_add(self->folder, TP_PART_PROJECTOR, job->projector_name, err)
                            : 0);
    return tp_release_folder_save(self->folder, err);
}

static int calibrate(steps *self, tp_error *err)
{
    const tp_release_options *given = self->job->options;
    tp_calibrate_options options = {given->texts, given->only_text, given->tokens, .memory = given->memory,
                                    .gpu_layers = given->gpu_layers};
    tp_calibrate_summary summary;
    announce(self, "calibrating", self->job->name);
    TP_TRY(tp_calibrate(self->original, self->statistics, &options, self->job->context, &summary, err));
    self->folder->record.text_tokens = summary.text_tokens;
    self->folder->record.own_tokens = summary.own_tokens;
    return tp_release_folder_save(self->folder, err);
}

static int write_imatrix(tp_arena *arena, const steps *self, tp_error *err)
{
    const tp_release_job *job = self->job;
    const char *path = tp_release_work_path(self->folder, job->imatrix_name);
    tp_model *statistics, *imatrix;
    tp_writer writer;
    tp_gguf_split split;
    TP_TRY(path ? tp_model_load(arena, self->statistics, NULL, job->context, &statistics, err)
                : tp_fail_memory(err));
    TP_TRY(tp_statistics_file_imatrix(arena, statistics, &imatrix, err));
    TP_TRY(tp_writer_init(&writer, arena, job->context, err));
    TP_TRY(tp_gguf_split_by_size(arena, imatrix, 0, &split, err));
    TP_TRY(tp_gguf_write_split(&writer, imatrix, path, &split, false, err));
    return tp_writer_commit(&writer, err);
}

static int add_imatrix(steps *self, tp_error *err)
{
    tp_arena arena = {0};
    int status = write_imatrix(&arena, self, err);
    tp_arena_free(&arena);
    TP_TRY(status);
    TP_TRY(tp_release_folder_add(self->folder, TP_PART_IMATRIX, self->job->imatrix_name, err));
    return tp_release_folder_save(self->folder, err);
}

static int add_model(tp_release_folder *folder, tp_released_model model, const tp_quantized_model *written,
                     tp_error *err)
{
    tp_shard_name shard = tp_shard_name_for(model.name, written->file_count);
    for (size_t number = 1; number <= written->file_count; number++) {
        const char *name =
            written->file_count > 1 ? tp_shard_name_format(folder->arena, &shard, number) : model.name;
        TP_TRY(name ? tp_release_folder_add(folder, model.type, name, err) : tp_fail_memory(err));
    }
    model.name = tp_release_record_part(&folder->record, model.type)->name;
    model.bytes = written->bytes;
    TP_TRY(TP_PUSH(folder->arena, &folder->record.models, err, model));
    return tp_release_folder_save(folder, err);
}

static int quantize(steps *self, const tp_released_model *model, tp_error *err)
{
    const tp_release_options *given = self->job->options;
    tp_quantize_options options = {model->type, .imatrix = self->statistics, .memory = given->memory,
                                   .allow_requantize = given->allow_requantize,
                                   .max_shard_size =
                                       given->max_shard_size ? given->max_shard_size : HUB_SHARD_BYTES};
    const char *path = tp_release_work_path(self->folder, model->name);
    tp_quantize_result *result;
    TP_TRY(tp_outputs_check_inputs(self->job->watched, err));
    announce(self, "quantizing to", model->type);
    TP_TRY(path ? tp_quantize(self->original, path, &options, self->job->context, &result, err)
                : tp_fail_memory(err));
    int status = add_model(self->folder, *model, tp_quantize_result_model(result, 0), err);
    tp_quantize_result_free(result);
    return status;
}

static void forget_figures(tp_release_record *record)
{
    for (size_t i = 0; i < record->models.count; i++)
        record->models.items[i].kl = NAN;
}

/* Figures of two engines must not stand in one table, so those of another one are forgotten. */
static int take_figures(tp_release_folder *folder, const tp_evaluation *evaluation, tp_error *err)
{
    tp_release_record *record = &folder->record;
    bool is_same_engine =
        strcmp(record->engine, evaluation->engine) == 0 && strcmp(record->backend, evaluation->backend) == 0;
    const tp_evaluated_model *const *next = evaluation->candidates;
    for (tp_released_model *model = record->models.items; model < TP_END(&record->models); model++) {
        if (isnan(model->kl)) {
            const tp_evaluated_model *found = *next++;
            *model = (tp_released_model){model->type, model->name,     model->bytes, found->bits_per_weight,
                                         found->kl,   found->kl_error, found->top1};
        } else if (!is_same_engine) {
            model->kl = NAN;
        }
    }
    record->scored_tokens = evaluation->scored;
    record->engine = tp_arena_strdup(folder->arena, evaluation->engine);
    record->backend = tp_arena_strdup(folder->arena, evaluation->backend);
    return record->engine && record->backend ? tp_release_folder_save(folder, err) : tp_fail_memory(err);
}

/* All models without figures, in one run of the original. */
static int evaluate_the_rest(const steps *self, tp_error *err)
{
    const tp_release_options *given = self->job->options;
    const tp_release_record *record = &self->folder->record;
    tp_evaluate_options options = {given->evaluation_texts, given->evaluation_tokens, .memory = given->memory,
                                   .gpu_layers = given->gpu_layers};
    if (!options.tokens && given->tokens)
        options.tokens = tp_min(given->tokens, TP_EVALUATE_DEFAULT_TOKENS);
    tp_names paths = {0};
    for (const tp_released_model *model = record->models.items; model < TP_END(&record->models); model++) {
        const char *path = tp_release_file_path(self->folder, model->name);
        if (isnan(model->kl))
            TP_TRY(path ? TP_PUSH(self->job->arena, &paths, err, path) : tp_fail_memory(err));
    }
    if (paths.count == 0)
        return 0;
    tp_evaluation *evaluation;
    TP_TRY(TP_PUSH(self->job->arena, &paths, err, NULL));
    TP_TRY(tp_evaluate(self->original, paths.items, &options, self->job->context, &evaluation, err));
    int status = take_figures(self->folder, evaluation, err);
    tp_evaluation_free(evaluation);
    return status;
}

static int evaluate(steps *self, tp_error *err)
{
    tp_release_record *record = &self->folder->record;
    announce(self, "evaluating", "the models");
    if (strcmp(record->evaluation, self->job->evaluation) != 0)
        forget_figures(record);
    record->evaluation = self->job->evaluation;
    TP_TRY(evaluate_the_rest(self, err));
    return evaluate_the_rest(self, err); /* those that another engine had measured */
}

int tp_release_make(tp_release_job *job, tp_error *err)
{
    tp_release_folder *folder = &job->folder;
    bool evaluates = tp_release_lacks_figures(job);
    steps self = {job, folder, job->converts ? tp_release_work_path(folder, TP_RELEASE_ORIGINAL) : job->model,
                  tp_release_work_path(folder, TP_RELEASE_STATISTICS),
                  .count = job->types.count + job->lacks_original + job->lacks_statistics + evaluates};
    if (!self.original || !self.statistics)
        return tp_fail_memory(err);
    TP_TRY(job->lacks_original ? convert(&self, err) : 0);
    TP_TRY(job->lacks_statistics ? calibrate(&self, err) : 0);
    TP_TRY(tp_release_lacks(job, TP_PART_IMATRIX) ? add_imatrix(&self, err) : 0);
    for (size_t i = 0; i < job->types.count; i++)
        TP_TRY(quantize(&self, &job->types.items[i], err));
    TP_TRY(evaluates ? evaluate(&self, err) : 0);
    TP_TRY(tp_outputs_check_inputs(job->watched, err));
    if (folder->record.models.count == 0)
        return tp_fail_input(err, "%s: its %s lists no models", folder->path, TP_RELEASE_RECORD);
    tp_release_record_sort(&folder->record);
    return 0;
}
