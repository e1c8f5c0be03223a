#include "release/record.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/path.h"
#include "base/text.h"
#include "release/names.h"

#define VERSION_KEY "tensorpress_release"

enum {
    VERSION = 1
};

static const char *text_at(const tp_json *object, const char *key)
{
    return tp_json_string(tp_json_get(object, key)).data;
}

static uint64_t count_at(const tp_json *object, const char *key)
{
    uint64_t count;
    return tp_json_u64(tp_json_get(object, key), &count) ? count : 0;
}

static double figure_at(const tp_json *object, const char *key)
{
    double figure;
    return tp_json_double(tp_json_get(object, key), &figure) && isfinite(figure) ? figure : NAN;
}

static int read_files(tp_arena *arena, const tp_json *files, tp_release_record *record, tp_error *err)
{
    for (size_t i = 0; i < tp_json_count(files); i++) {
        const tp_json *item = tp_json_at(files, i);
        tp_released_file file = {text_at(item, "name"), text_at(item, "part"), count_at(item, "bytes"),
                                 text_at(item, "sha256")};
        if (!tp_is_plain_name(tp_string_of(file.name)) || !tp_is_plain_name(tp_string_of(file.part)))
            return tp_fail_input(err, "damaged: 'release' writes no file '%s' of '%s'", file.name, file.part);
        TP_TRY(TP_PUSH(arena, &record->files, err, file));
    }
    return 0;
}

static int read_models(tp_arena *arena, const tp_json *models, tp_release_record *record, tp_error *err)
{
    for (size_t i = 0; i < tp_json_count(models); i++) {
        const tp_json *item = tp_json_at(models, i);
        const tp_released_file *first = tp_release_record_part(record, text_at(item, "type"));
        if (!first || count_at(item, "bytes") == 0)
            return tp_fail_input(err, "damaged: the model '%s' has no files", text_at(item, "type"));
        tp_released_model model = {first->part,
                                   first->name,
                                   count_at(item, "bytes"),
                                   figure_at(item, "bits_per_weight"),
                                   figure_at(item, "kl"),
                                   figure_at(item, "kl_error"),
                                   figure_at(item, "top1")};
        TP_TRY(TP_PUSH(arena, &record->models, err, model));
    }
    return 0;
}

static int read_root(tp_arena *arena, const tp_json *root, tp_release_record *record, tp_error *err)
{
    uint64_t version = count_at(root, VERSION_KEY);
    if (version == 0)
        return tp_fail_input(err, "'release' did not write this file, and needs its name; move it away");
    if (version > VERSION)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "its version is %" PRIu64 "; upgrade tensorpress", version);
    const tp_json *calibration = tp_json_get(root, "calibration"),
                  *evaluation = tp_json_get(root, "evaluation");
    *record = (tp_release_record){.job = text_at(root, "fingerprint"),
                                  .evaluation = text_at(evaluation, "fingerprint"),
                                  .text_tokens = count_at(calibration, "text_tokens"),
                                  .own_tokens = count_at(calibration, "own_tokens"),
                                  .scored_tokens = count_at(evaluation, "scored"),
                                  .engine = text_at(evaluation, "engine"),
                                  .backend = text_at(evaluation, "backend")};
    TP_TRY(read_files(arena, tp_json_get(root, "files"), record, err));
    return read_models(arena, tp_json_get(root, "models"), record, err);
}

int tp_release_record_read(tp_arena *arena, const char *path, tp_release_record *record, tp_error *err)
{
    const tp_json *root;
    *record = (tp_release_record){.job = "", .evaluation = "", .engine = "", .backend = ""};
    if (!tp_path_is_taken(path))
        return 0;
    TP_TRY(tp_json_load(arena, path, &root, err));
    int status = read_root(arena, root, record, err);
    return tp_error_at(err, status, "%s", path);
}

static void put_model(tp_json_writer *json, const tp_released_model *model)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "type"), model->type);
    tp_json_put_text(tp_json_put_key(json, "name"), model->name);
    tp_json_put_u64(tp_json_put_key(json, "bytes"), model->bytes);
    tp_json_put_double(tp_json_put_key(json, "bits_per_weight"), model->bits_per_weight);
    tp_json_put_double(tp_json_put_key(json, "kl"), model->kl);
    tp_json_put_double(tp_json_put_key(json, "kl_error"), model->kl_error);
    tp_json_put_double(tp_json_put_key(json, "top1"), model->top1);
    tp_json_end_object(json);
}

static void put_file(tp_json_writer *json, const tp_released_file *file)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), file->name);
    tp_json_put_text(tp_json_put_key(json, "part"), file->part);
    tp_json_put_u64(tp_json_put_key(json, "bytes"), file->bytes);
    tp_json_put_text(tp_json_put_key(json, "sha256"), file->sha256);
    tp_json_end_object(json);
}

void tp_json_put_released(tp_json_writer *json, const tp_release_result *result)
{
    tp_json_begin_array(tp_json_put_key(json, "models"));
    for (size_t i = 0; i < result->model_count; i++)
        put_model(json, &result->models[i]);
    tp_json_end_array(json);
    tp_json_begin_array(tp_json_put_key(json, "files"));
    for (size_t i = 0; i < result->file_count; i++)
        put_file(json, &result->files[i]);
    tp_json_end_array(json);
}

void tp_json_put_release_record(tp_json_writer *json, const tp_release_record *record)
{
    tp_release_result result = tp_release_record_result(record);
    tp_json_begin_object(json);
    tp_json_put_u64(tp_json_put_key(json, VERSION_KEY), VERSION);
    tp_json_put_text(tp_json_put_key(json, "fingerprint"), record->job);
    tp_json_begin_object(tp_json_put_key(json, "calibration"));
    tp_json_put_u64(tp_json_put_key(json, "text_tokens"), record->text_tokens);
    tp_json_put_u64(tp_json_put_key(json, "own_tokens"), record->own_tokens);
    tp_json_end_object(json);
    tp_json_begin_object(tp_json_put_key(json, "evaluation"));
    tp_json_put_text(tp_json_put_key(json, "fingerprint"), record->evaluation);
    tp_json_put_u64(tp_json_put_key(json, "scored"), record->scored_tokens);
    tp_json_put_text(tp_json_put_key(json, "engine"), record->engine);
    tp_json_put_text(tp_json_put_key(json, "backend"), record->backend);
    tp_json_end_object(json);
    tp_json_put_released(json, &result);
    tp_json_end_object(json);
}

const tp_released_file *tp_release_record_file(const tp_release_record *record, const char *name)
{
    for (const tp_released_file *file = record->files.items; file < TP_END(&record->files); file++)
        if (strcmp(file->name, name) == 0)
            return file;
    return NULL;
}

const tp_released_file *tp_release_record_part(const tp_release_record *record, const char *part)
{
    for (const tp_released_file *file = record->files.items; file < TP_END(&record->files); file++)
        if (strcmp(file->part, part) == 0)
            return file;
    return NULL;
}

void tp_release_record_drop(tp_release_record *record, const char *part)
{
    size_t files = 0, models = 0;
    for (size_t i = 0; i < record->files.count; i++)
        if (strcmp(record->files.items[i].part, part) != 0)
            record->files.items[files++] = record->files.items[i];
    for (size_t i = 0; i < record->models.count; i++)
        if (strcmp(record->models.items[i].type, part) != 0)
            record->models.items[models++] = record->models.items[i];
    record->files.count = files;
    record->models.count = models;
}

static int by_size(const void *a, const void *b)
{
    const tp_released_model *left = a, *right = b;
    return left->bytes == right->bytes  ? strcmp(left->type, right->type)
           : left->bytes < right->bytes ? -1
                                        : 1;
}

void tp_release_record_sort(tp_release_record *record)
{
    if (record->models.count)
        qsort(record->models.items, record->models.count, sizeof(tp_released_model), by_size);
}
