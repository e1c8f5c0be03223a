/* Which file to take. The record's models are in order of size. */
#include <math.h>

#include "base/checked.h"
#include "format/gguf/gguf.h"
#include "release/job.h"

#define USUAL_TYPE "Q4_K_M"
#define USUAL_BITS 4.5
#define WORKING_BYTES 0.5e9 /* llama.cpp's buffers and the program */

enum {
    CONTEXT_TOKENS = 8192
};

const tp_released_model *tp_release_usual_model(const tp_release_record *record)
{
    const tp_released_model *usual = record->models.items;
    for (const tp_released_model *model = usual; model < TP_END(&record->models); model++) {
        if (!tp_release_is_worth_its_size(record, model))
            continue;
        if (strcmp(model->type, USUAL_TYPE) == 0)
            return model;
        if (usual->bits_per_weight < USUAL_BITS)
            usual = model;
    }
    return usual;
}

bool tp_release_is_worth_its_size(const tp_release_record *record, const tp_released_model *model)
{
    for (const tp_released_model *smaller = record->models.items; smaller < model; smaller++)
        if (smaller->kl <= model->kl)
            return false;
    return true;
}

/* The largest, where the key has a value for each layer. */
static double setting(const tp_model *gguf, const char *key, double fallback)
{
    const tp_value *value = tp_gguf_setting(gguf, key);
    double largest = 0, number;
    for (size_t i = 0; tp_value_double(value, i, &number); i++)
        largest = fmax(largest, number);
    return largest > 0 ? largest : fallback;
}

/* Keys and values in F16, as if every layer attended to the whole context. */
static double cache_bytes_per_token(const tp_model *gguf)
{
    double heads = setting(gguf, "attention.head_count", 0);
    double head_length = heads > 0 ? setting(gguf, "embedding_length", 0) / heads : 0;
    return 2 * setting(gguf, "block_count", 0) * setting(gguf, "attention.head_count_kv", heads) *
           (setting(gguf, "attention.key_length", head_length) +
            setting(gguf, "attention.value_length", head_length));
}

uint64_t tp_release_running_bytes(const tp_release_job *job, const tp_released_model *model, uint64_t *tokens)
{
    const tp_released_file *projector = tp_release_record_part(&job->folder.record, TP_PART_PROJECTOR);
    *tokens = (uint64_t)fmin(setting(job->gguf, "context_length", CONTEXT_TOKENS), CONTEXT_TOKENS);
    double beside_files = WORKING_BYTES + cache_bytes_per_token(job->gguf) * (double)*tokens;
    return model->bytes + (projector ? projector->bytes : 0) + (uint64_t)fmin(beside_files, 1e18);
}
