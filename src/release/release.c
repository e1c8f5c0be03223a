#include "tensorpress/release.h"

#include "base/path.h"
#include "base/source.h"
#include "release/job.h"

typedef struct owned_result {
    tp_release_result result;
    tp_arena arena;
} owned_result;

static int add_licence(tp_release_job *job, const char *path, tp_error *err)
{
    const tp_source *source;
    tp_buffer text = {0};
    char *bytes;
    TP_TRY(tp_source_open(job->arena, path, &source, err));
    TP_TRY(tp_source_load(job->arena, source, 0, source->size, &bytes, err));
    tp_buffer_add(&text, bytes, source->size);
    return tp_release_folder_add_text(&job->folder, tp_path_name(path), &text, err);
}

/* Of the GGUF files alone, so that they still check once the publisher has added to the card. */
static void write_checksums(const tp_release_record *record, tp_buffer *text)
{
    for (const tp_released_file *file = record->files.items; file < TP_END(&record->files); file++)
        if (strcmp(file->part, TP_PART_DOCUMENT) != 0)
            tp_buffer_printf(text, "%s  %s\n", file->sha256, file->name);
}

static int add_documents(tp_release_job *job, tp_error *err)
{
    tp_release_folder *folder = &job->folder;
    tp_buffer *text = TP_NEW(job->arena, tp_buffer);
    TP_TRY(text ? tp_arena_defer(job->arena, tp_buffer_release, text, err) : tp_fail_memory(err));
    for (size_t i = 0; i < job->licences.count; i++)
        TP_TRY(add_licence(job, job->licences.items[i], err));
    write_checksums(&folder->record, text);
    TP_TRY(tp_release_folder_add_text(folder, TP_RELEASE_CHECKSUMS, text, err));
    tp_release_write_plot(&folder->record, text);
    TP_TRY(tp_release_folder_add_text(folder, TP_RELEASE_PLOT, text, err));
    TP_TRY(tp_release_write_modelfile(job, text, err));
    TP_TRY(tp_release_folder_add_text(folder, TP_RELEASE_MODELFILE, text, err));
    tp_release_write_card(job, text);
    return tp_release_folder_add_text(folder, TP_RELEASE_CARD, text, err);
}

static int list_foreseen(tp_release_job *job, tp_error *err)
{
    for (size_t i = 0; i < job->types.count; i++)
        TP_TRY(TP_PUSH(job->arena, &job->folder.record.models, err, job->types.items[i]));
    tp_release_record_sort(&job->folder.record);
    return 0;
}

static int run(tp_release_job *job, const char *folder, tp_error *err)
{
    TP_TRY(tp_release_plan(job, folder, err));
    if (job->context->dry_run)
        return list_foreseen(job, err);
    TP_TRY(tp_release_make(job, err));
    TP_TRY(add_documents(job, err));
    return tp_release_folder_publish(&job->folder, err);
}

static bool keep_text(tp_arena *arena, const char **text)
{
    *text = tp_arena_strdup(arena, *text);
    return *text != NULL;
}

/* Copies the record out of the job's arena, which also holds the model's files open. */
static int keep_result(const tp_release_job *job, owned_result *owned, tp_error *err)
{
    const tp_release_record *record = &job->folder.record;
    tp_arena *arena = &owned->arena;
    tp_released_model *models = TP_NEW_ARRAY(arena, tp_released_model, record->models.count);
    tp_released_file *files = TP_NEW_ARRAY(arena, tp_released_file, record->files.count);
    bool kept = models && files;
    for (size_t i = 0; kept && i < record->models.count; i++) {
        models[i] = record->models.items[i];
        kept = keep_text(arena, &models[i].type) && keep_text(arena, &models[i].name);
    }
    for (size_t i = 0; kept && i < record->files.count; i++) {
        files[i] = record->files.items[i];
        kept = keep_text(arena, &files[i].name) && keep_text(arena, &files[i].part) &&
               keep_text(arena, &files[i].sha256);
    }
    owned->result = (tp_release_result){models, record->models.count, files, record->files.count,
                                        tp_release_disk_bytes(job)};
    return kept ? 0 : tp_fail_memory(err);
}

int tp_release(const char *model, const char *folder, const tp_release_options *options,
               const tp_context *context, tp_release_result **result, tp_error *err)
{
    static const tp_release_options defaults = {0};
    tp_arena arena = {0};
    tp_release_job job = {&arena, model, options ? options : &defaults,
                          .context = tp_context_or_default(context)};
    job.quiet = *job.context;
    job.quiet.log = NULL;
    owned_result *owned = tp_calloc(1, sizeof *owned);
    int status = owned ? run(&job, folder, err) : tp_fail_memory(err);
    if (status == 0)
        status = keep_result(&job, owned, err);
    tp_arena_free(&arena);
    if (result)
        *result = status < 0 ? NULL : &owned->result;
    if (owned && (!result || status < 0))
        tp_release_result_free(&owned->result);
    return status;
}

void tp_release_result_free(tp_release_result *result)
{
    if (!result)
        return;
    tp_arena_free(&((owned_result *)result)->arena);
    tp_free(result);
}
