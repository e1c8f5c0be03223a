#include "quantize/gguf/imatrix.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/reader.h"
#include "format/gguf/gguf.h"
#include "model/to_gguf.h"
#include "tensor/tiles.h"

#define ANOTHER_MODEL \
    "the importance matrix was made from another model; make one with 'tensorpress calibrate'"

enum {
    LONGEST_NAME = 4096
};

typedef struct loader {
    tp_arena *arena;
    tp_imatrix *imatrix;
    const char *const *include;
    const char *const *exclude;
    size_t entries_seen;
} loader;

/* `counts` has one number for each expert. */
typedef struct mean_state {
    const tp_tensor *sums;
    const tp_tensor *counts;
} mean_state;

static int read_means(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                      tp_error *err)
{
    const mean_state *state = tensor->state;
    uint64_t group_length = tensor->count / state->counts->count;
    float *values = dst;
    TP_TRY(tp_tensor_read_floats(state->sums, first, count, values, worker, err));
    for (size_t done = 0; done < count;) {
        float tokens;
        TP_TRY(tp_tensor_read_floats(state->counts, (first + done) / group_length, 1, &tokens, worker, err));
        /* An expert that the text never reached has nothing to prefer. */
        for (size_t end = tp_min(count, done + group_length - (first + done) % group_length); done < end;
             done++)
            values[done] = tokens == 0 ? 1 : values[done] / tokens;
    }
    return 0;
}

static bool holds_any(const char *name, const char *const *words)
{
    for (; words && *words; words++)
        if (strstr(name, *words))
            return true;
    return false;
}

static bool is_selected(const char *name, const char *const *include, const char *const *exclude)
{
    return !holds_any(name, exclude) && (!include || !*include || holds_any(name, include));
}

static int add_entry(loader *load, const char *name, const tp_tensor *sums, const tp_tensor *counts,
                     tp_error *err)
{
    if (sums->count == 0 || counts->count == 0 || sums->count % counts->count)
        return tp_tensor_fail(sums, err, TP_ERR_INPUT,
                              "damaged: %" PRIu64 " sums do not go with %" PRIu64 " counts", sums->count,
                              counts->count);
    load->entries_seen++;
    if (!is_selected(name, load->include, load->exclude))
        return 0;
    tp_tensor *means;
    TP_TRY(tp_tensor_derive(load->arena, sums, TP_TYPE_F32, &sums->shape, &means, err));
    means->name = name;
    means->read = read_means;
    means->state = tp_arena_copy(load->arena, &(mean_state){sums, counts}, sizeof(mean_state));
    return means->state ? tp_model_add(load->imatrix->entries, means, err) : tp_fail_memory(err);
}

static int load_gguf(loader *load, const tp_context *context, tp_error *err)
{
    tp_imatrix *imatrix = load->imatrix;
    tp_model *file;
    TP_TRY(tp_model_load(load->arena, imatrix->path, NULL, context, &file, err));
    for (size_t i = 0; i < file->tensors.count; i++) {
        const tp_tensor *sums = file->tensors.items[i];
        if (!tp_ends_with(sums->name, TP_SUMS_SUFFIX))
            continue;
        const char *name =
            tp_arena_copy(load->arena, sums->name, strlen(sums->name) - strlen(TP_SUMS_SUFFIX));
        const char *counts_name = name ? tp_arena_printf(load->arena, "%s" TP_COUNTS_SUFFIX, name) : NULL;
        if (!counts_name)
            return tp_fail_memory(err);
        const tp_tensor *counts = tp_model_find(file, counts_name);
        if (!counts)
            return tp_fail_input(err, "damaged: the tensor '%s' is missing", counts_name);
        TP_TRY(add_entry(load, name, sums, counts, err));
    }
    if (load->entries_seen == 0)
        return tp_fail_input(err, "not an importance matrix: no tensor's name ends in " TP_SUMS_SUFFIX);
    const tp_value *datasets = tp_metadata_find(&file->metadata, "imatrix.datasets");
    if (datasets && datasets->type == TP_VALUE_STRING && datasets->count)
        imatrix->dataset = *(const tp_string *)datasets->data;
    (void)tp_value_u64(tp_metadata_find(&file->metadata, "imatrix.chunk_count"), 0, &imatrix->chunk_count);
    return tp_statistics_file_open(load->arena, file, &imatrix->statistics, err);
}

static int fail_not_imatrix(tp_error *err)
{
    return tp_fail_input(err, "not an importance matrix in either of llama-imatrix's forms");
}

static int load_legacy_entry(loader *load, tp_reader *reader, tp_error *err)
{
    uint64_t length = tp_reader_le(reader, 4);
    TP_TRY(reader->status);
    if (length == 0 || length > LONGEST_NAME)
        return fail_not_imatrix(err);
    const char *name = tp_reader_string(reader, load->arena, length).data;
    float calls = (float)tp_max(tp_reader_le(reader, 4), 1);
    tp_shape shape = {1, {tp_reader_le(reader, 4)}};
    TP_TRY(reader->status);

    const tp_tensor *sums, *counts;
    const float *divisor = tp_arena_copy(load->arena, &calls, sizeof calls);
    if (!divisor)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_stored(load->arena, name, TP_TYPE_F32, &shape, reader->source, reader->position, &sums,
                            err));
    TP_TRY(tp_tensor_of_memory(load->arena, name, TP_TYPE_F32, &(tp_shape){0}, divisor, &counts, err));
    TP_TRY(tp_reader_skip(reader, sums->bytes));
    return add_entry(load, name, sums, counts, err);
}

static int load_legacy(loader *load, const tp_source *source, tp_error *err)
{
    tp_reader reader;
    tp_reader_init(&reader, source, 0, err);
    uint64_t count = tp_reader_le(&reader, 4);
    if (count == 0 || count > TP_MAX_TENSORS)
        return fail_not_imatrix(err);
    for (uint64_t i = 0; i < count; i++)
        TP_TRY(load_legacy_entry(load, &reader, err));
    if (tp_reader_remaining(&reader)) {
        load->imatrix->chunk_count = tp_reader_le(&reader, 4);
        load->imatrix->dataset = tp_reader_string(&reader, load->arena, tp_reader_le(&reader, 4));
    }
    return reader.status;
}

int tp_imatrix_load(tp_arena *arena, const char *path, const char *const *include, const char *const *exclude,
                    const tp_context *context, tp_imatrix *imatrix, tp_error *err)
{
    loader load = {arena, imatrix, include, exclude, 0};
    const tp_source *source;
    char magic[4];
    *imatrix = (tp_imatrix){.path = path, .is_selection = (include && *include) || (exclude && *exclude)};
    TP_TRY(tp_model_new(arena, &imatrix->entries, err));
    TP_TRY(tp_source_open(arena, path, &source, err));
    TP_TRY(tp_source_refuse_impostor(source, err));
    TP_TRY(tp_source_read(source, 0, magic, sizeof magic, err));
    int status = memcmp(magic, TP_GGUF_MAGIC, sizeof magic) == 0 ? load_gguf(&load, context, err)
                                                                 : load_legacy(&load, source, err);
    if (status == 0 && imatrix->entries->tensors.count == 0)
        tp_warn(context, "%s: none of its %zu entries is selected", path, load.entries_seen);
    return tp_error_at(err, status, "%s", path);
}

static int read_ones(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                     tp_error *err)
{
    (void)tensor, (void)first, (void)worker, (void)err;
    for (size_t i = 0; i < count; i++)
        ((float *)dst)[i] = 1;
    return 0;
}

int tp_imatrix_assume(tp_arena *arena, const char *name, const tp_model *gguf, const char *const *include,
                      const char *const *exclude, tp_imatrix *imatrix, tp_error *err)
{
    *imatrix = (tp_imatrix){.path = name, .is_selection = true};
    TP_TRY(tp_model_new(arena, &imatrix->entries, err));
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        const tp_tensor *weight = gguf->tensors.items[i];
        if (!tp_llm_is_matrix(weight) || !is_selected(weight->name, include, exclude))
            continue;
        tp_shape shape = {2, {tp_expert_count(weight), tp_tensor_row_length(weight)}};
        tp_tensor *ones;
        TP_TRY(tp_tensor_new(arena, weight->name, TP_TYPE_F32, &shape, &ones, err));
        ones->read = read_ones;
        TP_TRY(tp_model_add(imatrix->entries, ones, err));
    }
    return 0;
}

static int check_tile(void *job, const tp_tile *tile, tp_worker *worker, tp_error *err)
{
    const tp_model *entries = job;
    const tp_tensor *entry = entries->tensors.items[tile->item];
    const void *data;
    TP_TRY(
        tp_tensor_blame(entry, tp_tensor_borrow(entry, tile->first, tile->count, &data, worker, err), err));
    for (size_t i = 0; i < tile->count; i++) {
        float mean = ((const float *)data)[i];
        if (!isfinite(mean) || mean < 0)
            return tp_tensor_fail(entry, err, TP_ERR_INPUT,
                                  "the importance of input %" PRIu64 " is %s; the matrix is damaged",
                                  tile->first + i, mean < 0 ? "negative" : "NaN or infinite");
    }
    return 0;
}

static int attach_statistics(const tp_statistics_file *statistics, tp_weight *weight, tp_error *err)
{
    const tp_tensor *tensor = weight->tensor;
    const tp_covariance *covariance = tp_statistics_file_covariance(statistics, tensor->name);
    if (covariance && (covariance->length != tp_tensor_row_length(tensor) ||
                       covariance->experts != tp_expert_count(tensor)))
        return tp_tensor_fail(weight->importance, err, TP_ERR_INPUT,
                              "its covariance does not fit the model's tensor %s: " ANOTHER_MODEL,
                              tp_shape_text(&tensor->shape).text);
    weight->covariance = tensor->count ? covariance : NULL;
    return tp_statistics_file_sensitivity(statistics, tensor->name, &weight->sensitivity, err);
}

static int attach_entry(const tp_tensor *entry, tp_weight *weight, tp_error *err)
{
    const tp_tensor *tensor = weight->tensor;
    uint64_t inputs = tp_tensor_row_length(tensor) * tp_expert_count(tensor);
    if (entry->count == inputs)
        weight->importance = entry;
    else if (weight->role != TP_ROLE_EMBEDDING) /* some old matrices have an entry over the vocabulary */
        return tp_tensor_fail(entry, err, TP_ERR_INPUT,
                              "has %" PRIu64 " values, but the model's tensor %s has %" PRIu64
                              " inputs: " ANOTHER_MODEL,
                              entry->count, tp_shape_text(&tensor->shape).text, inputs);
    return 0;
}

static int check_same_model(const tp_imatrix *imatrix, const tp_network *network, tp_error *err)
{
    const tp_model *entries = imatrix->entries;
    uint64_t last_layer = network->count ? network->weights[network->count - 1].layer : 0, layer;
    size_t known = 0;
    for (size_t i = 0; i < entries->tensors.count; i++) {
        const tp_tensor *entry = entries->tensors.items[i];
        known += tp_model_find(network->model, entry->name) != NULL;
        if (tp_layer_of_name(entry->name, &layer) && layer > last_layer)
            return tp_tensor_fail(entry, err, TP_ERR_INPUT,
                                  "the model's last layer is %" PRIu64 ": " ANOTHER_MODEL, last_layer);
    }
    /* Two versions of llama.cpp may fuse or split a few matrices differently, but not most. */
    if (2 * known < entries->tensors.count)
        return tp_fail_input(err, "%s: only %zu of its %zu entries name a tensor of %s: " ANOTHER_MODEL,
                             imatrix->path, known, entries->tensors.count, network->model->location);
    return 0;
}

/* A shallower model of the same width, such as a distilled one, has only entries that fit. It shows in that
 * they cover the first layers without a gap and then stop. Layers that predict further tokens never run. */
static int check_same_depth(const tp_imatrix *imatrix, const tp_network *network, tp_error *err)
{
    uint64_t covered = 0, layers = 0;
    for (size_t i = 0; i < network->count; i++) {
        const tp_weight *weight = &network->weights[i];
        if (!weight->in_layer || weight->role == TP_ROLE_KEPT)
            continue;
        if (weight->importance && weight->layer > covered)
            return 0;
        covered = weight->importance ? weight->layer + 1 : covered;
        layers = weight->layer + 1;
    }
    layers -= tp_min(layers, tp_network_number(network, "nextn_predict_layers", 0));
    if (imatrix->is_selection || covered < 2 || covered >= layers)
        return 0;
    return tp_fail_input(err,
                         "%s: covers %" PRIu64 " layers, but %s has %" PRIu64 ": " ANOTHER_MODEL
                         ", or use it as it is with --include-weights blk",
                         imatrix->path, covered, network->model->location, layers);
}

int tp_imatrix_attach(const tp_imatrix *imatrix, tp_network *network, const tp_context *context,
                      tp_error *err)
{
    tp_model *entries = imatrix->entries;
    const char *first_missing = NULL;
    size_t missing = 0;
    TP_TRY(check_same_model(imatrix, network, err));
    for (size_t i = 0; i < network->count; i++) {
        tp_weight *weight = &network->weights[i];
        const tp_tensor *entry = tp_model_find(entries, weight->tensor->name);
        if (weight->role != TP_ROLE_KEPT && entry)
            TP_TRY(attach_entry(entry, weight, err));
        else if (weight->role > TP_ROLE_UNKNOWN && weight->in_layer && missing++ == 0)
            first_missing = weight->tensor->name;
        if (weight->importance)
            TP_TRY(attach_statistics(&imatrix->statistics, weight, err));
    }
    TP_TRY(check_same_depth(imatrix, network, err));
    if (imatrix->statistics.model)
        TP_TRY(tp_statistics_file_check_model(&imatrix->statistics, network->model, err));
    TP_TRY(tp_tiles_run(context, "checking", entries->tensors.items, entries->tensors.count, check_tile,
                        entries, err));
    network->has_importance = entries->tensors.count > 0;
    if (missing && network->has_importance)
        tp_warn(context,
                "%s: no entry in use for %zu tensor%s, such as %s: all of their inputs count the same",
                imatrix->path, missing, tp_plural(missing), first_missing);
    return 0;
}

/* The file is for sharing, so it keeps the folders to itself, also those of a path from Windows. */
static const char *base_name(const char *path)
{
    const char *name = tp_path_name(path), *backslash = strrchr(name, '\\');
    return backslash ? backslash + 1 : name;
}

int tp_imatrix_record(const tp_imatrix *imatrix, tp_metadata *metadata, tp_error *err)
{
    TP_TRY(tp_metadata_set_text(metadata, "quantize.imatrix.file", base_name(imatrix->path), err));
    if (imatrix->dataset.size)
        TP_TRY(tp_metadata_set_text(metadata, "quantize.imatrix.dataset", base_name(imatrix->dataset.data),
                                    err));
    TP_TRY(tp_metadata_set_u32(metadata, "quantize.imatrix.entries_count",
                               (uint32_t)imatrix->entries->tensors.count, err));
    if (imatrix->chunk_count == 0)
        return 0;
    return tp_metadata_set_u32(metadata, "quantize.imatrix.chunks_count", (uint32_t)imatrix->chunk_count,
                               err);
}
