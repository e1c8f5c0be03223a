/* All that comes before the first step: what is to be made, under which names, and whether it can be. */
#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "base/fingerprint.h"
#include "base/machine.h"
#include "base/path.h"
#include "base/words.h"
#include "model/lora/adapter.h"
#include "model/to_gguf.h"
#include "release/checksum.h"
#include "release/job.h"
#include "release/names.h"
#include "remote/side_files.h"
#include "run/llama/calibrate.h"

/* Only a large model is still of use in the smallest types. */
static const struct {
    const char *type;
    double least_weights;
} ladder[] = {
    {"IQ1_M", 60e9}, {"IQ2_XXS", 25e9}, {"IQ2_M", 6e9}, {"IQ3_XXS", 6e9}, {"Q3_K_M", 1e9},
    {"IQ4_XS", 0},   {"Q4_K_M", 0},     {"Q5_K_M", 0},  {"Q6_K", 0},      {"Q8_0", 0},
};

static int check_options(const tp_release_options *options, tp_error *err)
{
    if (options->name && !tp_is_repository_name(tp_string_of(options->name)))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--name '%s': a name is up to 96 letters, digits, '-', '_' and '.', and starts with a "
                       "letter or a digit",
                       options->name);
    if (options->base_model && !tp_is_repository_id(tp_string_of(options->base_model)))
        return tp_fail(err, TP_ERR_ARGUMENT, "--base-model '%s': give the name on the hub, as OWNER/NAME",
                       options->base_model);
    return tp_checksum_require(err);
}

static int add_type(tp_arena *arena, const char *word, tp_names *types, tp_error *err)
{
    const char *type;
    TP_TRY(tp_quantize_preset_name(word, &type, err));
    if (strcmp(type, "COPY") == 0)
        return tp_fail(err, TP_ERR_ARGUMENT, "COPY is no name for a file; give the type, such as BF16");
    return tp_is_among(type, types->items, types->count) ? 0 : TP_PUSH(arena, types, err, type);
}

static int parse_types(tp_arena *arena, const char *list, tp_names *types, tp_error *err)
{
    char *rest = tp_arena_strdup(arena, list);
    if (!rest)
        return tp_fail_memory(err);
    for (const char *word; (word = strsep(&rest, ",; \t\r\n"));)
        TP_TRY(*word ? add_type(arena, word, types, err) : 0);
    return types->count ? 0 : tp_fail(err, TP_ERR_ARGUMENT, "--types names none; give some, as Q4_K_M,Q8_0");
}

static int choose_types(const tp_release_job *job, tp_names *types, tp_error *err)
{
    for (size_t i = 0; i < TP_COUNT_OF(ladder); i++)
        if ((double)tp_model_value_count(job->gguf) >= ladder[i].least_weights)
            TP_TRY(add_type(job->arena, ladder[i].type, types, err));
    return 0;
}

/* By their contents, so that a copy is found too. */
static int check_texts_differ(const tp_release_job *job, tp_error *err)
{
    const tp_corpus *calibrating = &job->texts, *measuring = &job->evaluation_texts;
    tp_map sums = {0};
    tp_label sum;
    for (const tp_corpus_file *file = measuring->files.items; file < TP_END(&measuring->files); file++) {
        TP_TRY(tp_checksum_file(file->path, job->context, &sum, err));
        const char *kept = tp_arena_strdup(job->arena, sum.text);
        TP_TRY(kept ? tp_map_put(job->arena, &sums, tp_string_of(kept), 0, err) : tp_fail_memory(err));
    }
    for (const tp_corpus_file *file = calibrating->files.items;
         sums.count && file < TP_END(&calibrating->files); file++) {
        TP_TRY(tp_checksum_file(file->path, job->context, &sum, err));
        if (file->size && tp_map_find(&sums, tp_string_of(sum.text), NULL))
            return tp_fail(err, TP_ERR_ARGUMENT,
                           "%s: figures from the calibration's own text would be too good; give another "
                           "--evaluation-text, or none",
                           file->path);
    }
    return 0;
}

static int open_texts(tp_release_job *job, tp_error *err)
{
    const tp_release_options *options = job->options;
    tp_calibrate_options settings = {options->texts, options->only_text, .tokens = options->tokens};
    tp_llama_calibration calibration;
    TP_TRY(tp_llama_calibration_begin(job->arena, &settings, &calibration, err));
    job->texts = calibration.corpus;
    TP_TRY(tp_corpus_open(job->arena, options->evaluation_texts, &job->evaluation_texts, err));
    return check_texts_differ(job, err);
}

static int find_licences(tp_release_job *job, tp_error *err)
{
    tp_names names = {0};
    TP_TRY(tp_path_list_if_possible(job->arena, job->gguf->folder, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *path;
        if (!tp_is_model_document(name) || tp_same_name(name, TP_RELEASE_CARD) ||
            !tp_is_repository_name(tp_string_of(name)))
            continue;
        TP_TRY(tp_path_inside(job->arena, job->gguf->folder, name, &path, err));
        if (tp_path_exists(path) && !tp_path_is_folder(path))
            TP_TRY(TP_PUSH(job->arena, &job->licences, err, path));
    }
    return 0;
}

/* Its settings are in files that the text model does not read. */
static int plan_projector(tp_release_job *job, tp_error *err)
{
    const char *path;
    TP_TRY(tp_model_side_file(job->gguf, "processor_config.json", &path, err));
    TP_TRY(tp_model_side_file(job->gguf, "preprocessor_config.json", &path, err));
    job->projector_name = tp_arena_printf(job->arena, "mmproj-%s-F16.gguf", job->name);
    return job->projector_name ? 0 : tp_fail_memory(err);
}

/* A source that is converted is read only once. */
static int watch_source(tp_release_job *job, tp_error *err)
{
    const tp_names *paths = job->gguf->inputs;
    TP_TRY(tp_outputs_new(job->arena, job->context, &job->watched, err));
    for (size_t i = 0; !job->converts && i < paths->count; i++)
        TP_TRY(tp_outputs_protect(job->watched, paths->items[i], err));
    return 0;
}

static int check_not_an_adapter_folder(const tp_release_job *job, const char *folder, tp_error *err)
{
    const char *config = tp_path_join(job->arena, folder, TP_ADAPTER_CONFIG);
    if (!config)
        return tp_fail_memory(err);
    for (size_t i = 0; i < job->gguf->inputs->count; i++)
        if (tp_path_same_file(config, job->gguf->inputs->items[i]))
            return tp_fail(err, TP_ERR_ARGUMENT, "%s: this is the adapter's own folder; give another",
                           folder);
    return 0;
}

static int open_model(tp_release_job *job, const char *folder, tp_error *err)
{
    const tp_release_options *options = job->options;
    tp_checkpoint checkpoint = {job->arena,
                                &job->quiet,
                                .pre = options->pre,
                                .recipe = options->recipe,
                                .loras = options->loras,
                                .base = options->base};
    TP_TRY(tp_model_load(job->arena, job->model, NULL, &job->quiet, &checkpoint.stored, err));
    TP_TRY(tp_release_choose_name(job, checkpoint.stored, err));
    job->has_adapter = tp_is_adapter(checkpoint.stored) || (options->loras && *options->loras);
    TP_TRY(tp_checkpoint_to_gguf(&checkpoint, &job->gguf, err));
    job->base = checkpoint.stored->location;
    job->converts = tp_runnable_needs_copy(checkpoint.stored, job->gguf) || options->pre;
    if (tp_runnable_is_embedder(job->gguf))
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "%s: an embedding model has no KL divergence for the card; use 'quantize' and 'evaluate'",
            job->model);
    job->imatrix_name = tp_arena_printf(job->arena, "%s-imatrix.gguf", job->name);
    if (!job->imatrix_name)
        return tp_fail_memory(err);
    if (checkpoint.has_projector)
        TP_TRY(plan_projector(job, err));
    if (!checkpoint.stored->format->folder_file) /* what lies beside a GGUF may be about anything */
        return 0;
    if (tp_path_same_file(folder, job->gguf->folder))
        return tp_fail(err, TP_ERR_ARGUMENT, "%s: this is the model's own folder; give another", folder);
    TP_TRY(check_not_an_adapter_folder(job, folder, err));
    return find_licences(job, err);
}

/* Adds the files to the job's inputs, and to a fingerprint. A built-in recipe's name is no file. */
static int add_inputs(const tp_release_job *job, const tp_names *paths, tp_names *inputs,
                      uint64_t *fingerprint, tp_error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        tp_stamp stamp;
        if (!tp_stamp_of_path(paths->items[i], &stamp))
            continue;
        *fingerprint = tp_fingerprint_add_file(*fingerprint, &stamp);
        TP_TRY(TP_PUSH(job->arena, inputs, err, paths->items[i]));
    }
    return 0;
}

static int add_texts(const tp_release_job *job, const tp_corpus *texts, tp_names *inputs,
                     uint64_t *fingerprint, tp_error *err)
{
    for (tp_corpus_file *file = texts->files.items; file < TP_END(&texts->files); file++)
        TP_TRY(add_inputs(job, &(tp_names){&file->path, 1, 1}, inputs, fingerprint, err));
    return 0;
}

/* The types are in neither, so that a release can be added to. */
static int take_fingerprints(tp_release_job *job, tp_names *inputs, const char **fingerprint, tp_error *err)
{
    const tp_release_options *options = job->options;
    const char *settings =
        tp_arena_printf(job->arena, "%s %s %s %" PRIu64 " %" PRIu64 " %d %d %d", tp_version(), job->name,
                        options->pre ? options->pre : "", options->tokens, options->max_shard_size,
                        options->only_text, options->allow_requantize, job->context->allow_mismatch);
    if (!settings)
        return tp_fail_memory(err);
    uint64_t files = tp_fingerprint_add(0, tp_string_of(settings)), figures = options->evaluation_tokens;
    TP_TRY(tp_fingerprint_add_value(&files, options->recipe ? options->recipe : "", err));
    TP_TRY(add_inputs(job, job->gguf->inputs, inputs, &files, err));
    TP_TRY(add_texts(job, &job->texts, inputs, &files, err));
    TP_TRY(add_texts(job, &job->evaluation_texts, inputs, &figures, err));
    *fingerprint = tp_arena_printf(job->arena, "%016" PRIx64, files);
    job->evaluation = tp_arena_printf(job->arena, "%016" PRIx64, figures);
    return *fingerprint && job->evaluation ? 0 : tp_fail_memory(err);
}

/* The models' come first, in the order of `types`. */
static int list_names(const tp_release_job *job, const tp_names *types, tp_names *names, tp_error *err)
{
    const char *const others[] = {TP_RELEASE_CARD,      TP_RELEASE_PLOT,   TP_RELEASE_MODELFILE,
                                  TP_RELEASE_CHECKSUMS, job->imatrix_name, job->projector_name};
    for (size_t i = 0; i < types->count; i++) {
        const char *name = tp_arena_printf(job->arena, "%s-%s.gguf", job->name, types->items[i]);
        TP_TRY(name ? TP_PUSH(job->arena, names, err, name) : tp_fail_memory(err));
    }
    for (size_t i = 0; i < TP_COUNT_OF(others) && others[i]; i++)
        TP_TRY(TP_PUSH(job->arena, names, err, others[i]));
    for (size_t i = 0; i < job->licences.count; i++)
        TP_TRY(TP_PUSH(job->arena, names, err, tp_path_name(job->licences.items[i])));
    return 0;
}

bool tp_release_lacks(const tp_release_job *job, const char *part)
{
    return !tp_release_record_part(&job->folder.record, part);
}

bool tp_release_lacks_figures(const tp_release_job *job)
{
    const tp_release_record *record = &job->folder.record;
    bool lacks = job->types.count > 0 || strcmp(record->evaluation, job->evaluation) != 0;
    for (size_t i = 0; i < record->models.count; i++)
        lacks |= isnan(record->models.items[i].kl);
    return lacks;
}

static bool has_working_file(const tp_release_job *job, const char *name)
{
    const char *path = tp_release_work_path(&job->folder, name);
    return job->folder.resumes && path && tp_path_exists(path);
}

static int open_folder(tp_release_job *job, const char *folder, const tp_names *types, tp_error *err)
{
    tp_names inputs = {0}, names = {0};
    tp_release_folder_request request = {folder, .inputs = &inputs, .names = &names};
    TP_TRY(take_fingerprints(job, &inputs, &request.job, err));
    TP_TRY(list_names(job, types, &names, err));
    TP_TRY(tp_release_folder_open(job->arena, &request, job->context, &job->folder, err));
    for (size_t i = 0; i < types->count; i++) {
        tp_released_model model = {types->items[i], names.items[i], 0, NAN, NAN, NAN, NAN};
        TP_TRY(tp_release_lacks(job, model.type) ? TP_PUSH(job->arena, &job->types, err, model) : 0);
    }
    /* An interrupted calibration may have left its file, but not yet its counts in the record. */
    const tp_release_record *record = &job->folder.record;
    bool has_statistics =
        has_working_file(job, TP_RELEASE_STATISTICS) && record->text_tokens + record->own_tokens > 0;
    job->lacks_statistics = (job->types.count || tp_release_lacks(job, TP_PART_IMATRIX)) && !has_statistics;
    bool needs_original = job->lacks_statistics || tp_release_lacks_figures(job);
    job->lacks_original = (job->converts && needs_original && !has_working_file(job, TP_RELEASE_ORIGINAL)) ||
                          (job->projector_name && tp_release_lacks(job, TP_PART_PROJECTOR));
    return 0;
}

tp_quantize_options tp_release_source_options(const tp_release_job *job)
{
    const tp_release_options *options = job->options;
    return (tp_quantize_options){.allow_requantize = options->allow_requantize,
                                 .recipe = options->recipe,
                                 .pre = options->pre,
                                 .loras = options->loras,
                                 .base = options->base};
}

/* A dry run of one step, for its refusals. `bytes` gets the model's size, and then any projector's. */
static int foresee(const tp_release_job *job, const char *type, const char *projector, tp_context context,
                   uint64_t *bytes, tp_error *err)
{
    tp_quantize_options options = tp_release_source_options(job);
    tp_quantize_result *result;
    const char *path = tp_release_work_path(&job->folder, TP_RELEASE_ORIGINAL);
    options.type = type;
    options.mmproj = projector ? tp_release_work_path(&job->folder, projector) : NULL;
    if (!path || (projector && !options.mmproj))
        return tp_fail_memory(err);
    context.dry_run = true;
    TP_TRY(tp_quantize(job->model, path, &options, &context, &result, err));
    for (size_t i = 0; i < tp_quantize_result_count(result); i++)
        bytes[i] = tp_quantize_result_model(result, i)->bytes;
    tp_quantize_result_free(result);
    return 0;
}

/* K^2 bytes for each input of K values, and for each expert. */
static uint64_t statistics_bytes(const tp_model *gguf)
{
    static const char *const share_an_input[] = {"attn_k.weight", "attn_v.weight", "ffn_gate.weight",
                                                 "ffn_gate_exps.weight"};
    double bytes = 0;
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        const tp_tensor *tensor = gguf->tensors.items[i];
        double length = (double)tp_tensor_row_length(tensor);
        if (tp_llm_is_matrix(tensor) && !tp_fits_any(tensor->name, tp_ends_with, TP_WORDS(share_an_input)))
            bytes += length * length * (double)(tensor->shape.rank > 2 ? tensor->shape.dims[0] : 1);
    }
    return (uint64_t)fmin(bytes, 1e18);
}

static int foresee_all(tp_release_job *job, tp_error *err)
{
    uint64_t converted[2] = {0};
    if (job->lacks_original) /* this is where the source's notes are heard */
        TP_TRY(foresee(job, "COPY", job->projector_name, *job->context, converted, err));
    job->working_bytes = converted[0] + (job->lacks_statistics ? statistics_bytes(job->gguf) : 0);
    job->kept_bytes = converted[1];
    for (tp_released_model *model = job->types.items; model < TP_END(&job->types); model++) {
        TP_TRY(foresee(job, model->type, NULL, job->quiet, &model->bytes, err));
        job->kept_bytes += model->bytes;
    }
    return 0;
}

static int check_disk(const tp_release_job *job, tp_error *err)
{
    uint64_t needed = tp_release_disk_bytes(job), available = tp_disk_available(job->folder.path);
    if (needed > available)
        return tp_fail(err, TP_ERR_IO,
                       "%s: no space for the release: it needs about %s, and %s is free; give fewer --types",
                       job->folder.path, tp_size_text(needed).text, tp_size_text(available).text);
    if (needed)
        tp_info(job->context,
                "%s needs about %s of disk: %s for %zu model%s, and %s of working files that go at the end",
                job->folder.path, tp_size_text(needed).text, tp_size_text(job->kept_bytes).text,
                job->types.count, tp_plural(job->types.count), tp_size_text(job->working_bytes).text);
    return 0;
}

int tp_release_plan(tp_release_job *job, const char *folder, tp_error *err)
{
    tp_names types = {0};
    if (!*folder)
        return tp_fail(err, TP_ERR_ARGUMENT, "the folder's name is empty");
    TP_TRY(check_options(job->options, err));
    TP_TRY(job->options->types ? parse_types(job->arena, job->options->types, &types, err) : 0);
    TP_TRY(open_texts(job, err));
    TP_TRY(open_model(job, folder, err));
    TP_TRY(watch_source(job, err));
    TP_TRY(types.count ? 0 : choose_types(job, &types, err));
    TP_TRY(open_folder(job, folder, &types, err));
    TP_TRY(foresee_all(job, err));
    if (!job->context->dry_run)
        TP_TRY(tp_release_folder_begin(&job->folder, err));
    return check_disk(job, err);
}
