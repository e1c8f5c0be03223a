#include "run/statistics_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "format/gguf/gguf.h"
#include "kernel/kernels.h"

#define VERSION_KEY "tensorpress.statistics.version"
/* Two lists of equal length: a weight, and the one under whose name its covariance stands. */
#define WEIGHTS_KEY "tensorpress.statistics.weights"
#define OWNERS_KEY "tensorpress.statistics.covariances"
/* The first values of one weight, by which the model is known again. */
#define SAMPLE_NAME_KEY "tensorpress.statistics.sample_name"
#define SAMPLE_KEY "tensorpress.statistics.sample"

#define SUMS TP_SUMS_SUFFIX
#define COUNTS TP_COUNTS_SUFFIX
#define CORRELATIONS ".corr"
#define DIAGONAL ".diag"
#define SENSITIVITY ".kl"

enum {
    CORRELATION_ONE = 32767,
    SAMPLE_VALUES = 1024,
    MIRROR_TILE = 32,
};

static uint64_t below_diagonal(uint64_t rows)
{
    return rows * (rows - 1) / 2;
}

static tp_label part_name(const char *weight, const char *suffix)
{
    tp_label name;
    (void)snprintf(name.text, sizeof name.text, "%s%s", weight, suffix);
    return name;
}

static const tp_tensor *find_part(const tp_model *file, const char *weight, const char *suffix)
{
    return tp_model_find(file, part_name(weight, suffix).text);
}

static int add_covariance(tp_arena *arena, tp_statistics_file *statistics, const char *name, tp_error *err)
{
    const tp_model *file = statistics->model;
    const tp_tensor *diagonal = find_part(file, name, DIAGONAL);
    tp_covariance found = {.name = name,
                           .sums = diagonal ? diagonal : find_part(file, name, SUMS),
                           .counts = find_part(file, name, COUNTS),
                           .correlations = find_part(file, name, CORRELATIONS)};
    if (!found.sums || !found.counts || !found.correlations)
        return tp_fail_input(err, "damaged: a part of the covariance of '%s' is missing", name);
    found.length = tp_tensor_row_length(found.sums);
    found.experts = found.counts->count;
    if (found.length < 2 || found.length > UINT32_MAX || found.experts == 0 ||
        found.sums->count / found.length != found.experts || found.correlations->type != TP_TYPE_I16 ||
        found.correlations->count % found.experts ||
        found.correlations->count / found.experts != below_diagonal(found.length))
        return tp_fail_input(err, "damaged: the parts of the covariance of '%s' do not fit together", name);
    const tp_covariance *covariance = tp_arena_copy(arena, &found, sizeof found);
    if (!covariance)
        return tp_fail_memory(err);
    TP_TRY(tp_map_put(arena, &statistics->by_weight, tp_string_of(name), statistics->covariances.count, err));
    return TP_PUSH(arena, &statistics->covariances, err, covariance);
}

int tp_statistics_file_open(tp_arena *arena, const tp_model *file, tp_statistics_file *statistics,
                            tp_error *err)
{
    *statistics = (tp_statistics_file){.model = file};
    uint64_t version = 0;
    (void)tp_value_u64(tp_metadata_find(&file->metadata, VERSION_KEY), 0, &version);
    if (version > TP_STATISTICS_VERSION)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "a statistics file of version %" PRIu64 ", which needs a newer tensorpress", version);
    const tp_value *weights = tp_metadata_find(&file->metadata, WEIGHTS_KEY),
                   *owners = tp_metadata_find(&file->metadata, OWNERS_KEY);
    if (!weights && !owners)
        return 0;
    if (!weights || !owners || weights->type != TP_VALUE_STRING || owners->type != TP_VALUE_STRING ||
        weights->count != owners->count)
        return tp_fail_input(err, "damaged: " WEIGHTS_KEY " does not go with " OWNERS_KEY);
    for (size_t i = 0; i < weights->count; i++) {
        tp_string owner = ((const tp_string *)owners->data)[i];
        size_t index = statistics->covariances.count;
        if (!tp_map_find(&statistics->by_weight, owner, &index))
            TP_TRY(add_covariance(arena, statistics, owner.data, err));
        TP_TRY(tp_map_put(arena, &statistics->by_weight, ((const tp_string *)weights->data)[i], index, err));
    }
    return 0;
}

static bool is_rescaled(const tp_model *model)
{
    return tp_metadata_find(&model->metadata, TP_RESCALED_KEY) != NULL;
}

int tp_statistics_file_check_model(const tp_statistics_file *statistics, const tp_model *gguf, tp_error *err)
{
    const tp_metadata *metadata = &statistics->model->metadata;
    tp_string name = tp_value_string(tp_metadata_find(metadata, SAMPLE_NAME_KEY));
    const tp_value *sample = tp_metadata_find(metadata, SAMPLE_KEY);
    const tp_tensor *weight = name.size && sample ? tp_model_find(gguf, name.data) : NULL;
    if (!weight)
        return 0;
    if (is_rescaled(gguf) != is_rescaled(statistics->model))
        return tp_fail_input(err,
                             "%s: measured %s --rescale, so it does not fit %s; make new statistics with "
                             "'tensorpress calibrate'",
                             statistics->model->location, is_rescaled(gguf) ? "before" : "after",
                             gguf->location);
    float values[SAMPLE_VALUES];
    size_t count = tp_min(SAMPLE_VALUES, tp_min(sample->count, weight->count));
    TP_TRY(tp_tensor_get_floats(weight, 0, count, values, err));
    double product = 0, ours = 0, theirs = 0;
    for (size_t i = 0; i < count; i++) {
        double stored = 0;
        (void)tp_value_double(sample, i, &stored);
        product += stored * values[i];
        ours += (double)values[i] * values[i];
        theirs += stored * stored;
    }
    /* The cosine is above 0.9 for a copy at two bits, and near 0 for a model that was trained apart. */
    if (product < 0.5 * sqrt(ours * theirs))
        return tp_fail_input(err,
                             "%s: measured on another model: %s has other values in '%s'; make new "
                             "statistics with 'tensorpress calibrate'",
                             statistics->model->location, gguf->location, name.data);
    return 0;
}

int tp_statistics_file_imatrix(tp_arena *arena, const tp_model *file, tp_model **imatrix, tp_error *err)
{
    TP_TRY(tp_model_derive(arena, file, imatrix, err));
    for (const tp_metadata_item *item = file->metadata.items.items; item < TP_END(&file->metadata.items);
         item++)
        if (!tp_starts_with(item->key, "tensorpress."))
            TP_TRY(tp_metadata_set(&(*imatrix)->metadata, item->key, item->value, err));
    for (size_t i = 0; i < file->tensors.count; i++) {
        const tp_tensor *tensor = file->tensors.items[i];
        if (tp_ends_with(tensor->name, SUMS) || tp_ends_with(tensor->name, COUNTS))
            TP_TRY(tp_model_add(*imatrix, tensor, err));
    }
    return 0;
}

const tp_covariance *tp_statistics_file_covariance(const tp_statistics_file *statistics, const char *weight)
{
    size_t index;
    bool found = tp_map_find(&statistics->by_weight, tp_string_of(weight), &index);
    return found ? statistics->covariances.items[index] : NULL;
}

int tp_statistics_file_sensitivity(const tp_statistics_file *statistics, const char *weight,
                                   float *sensitivity, tp_error *err)
{
    const tp_tensor *stored = statistics->model ? find_part(statistics->model, weight, SENSITIVITY) : NULL;
    *sensitivity = 0;
    if (!stored)
        return 0;
    if (stored->count == 1)
        TP_TRY(tp_tensor_get_floats(stored, 0, 1, sensitivity, err));
    if (stored->count != 1 || !isfinite(*sensitivity) || *sensitivity < 0)
        return tp_tensor_fail(stored, err, TP_ERR_INPUT, "damaged: not one finite number of 0 or more");
    return 0;
}

int tp_covariance_tokens(const tp_covariance *covariance, uint64_t expert, float *tokens, tp_worker *worker,
                         tp_error *err)
{
    const tp_tensor *counts = covariance->counts;
    return tp_tensor_blame(counts, tp_tensor_read_floats(counts, expert, 1, tokens, worker, err), err);
}

static void mirror_lower_triangle(float *matrix, size_t length, size_t stride)
{
    for (size_t top = 0; top < length; top += MIRROR_TILE) {
        const size_t end = tp_min(length, top + MIRROR_TILE);
        tp_kernels_get()->transpose[2](matrix + top * stride, stride, matrix + top, stride, end - top, top);
        for (size_t i = top; i < end; i++)
            for (size_t j = top; j < i; j++)
                matrix[j * stride + i] = matrix[i * stride + j];
    }
}

static void decode_row(const int16_t *restrict codes, size_t count, float scale, const float *restrict roots,
                       float *restrict row)
{
    /* Compilers use vectors at -O2 only for a loop that leaves no remainder. */
    const size_t whole = count / MIRROR_TILE * MIRROR_TILE;
    for (size_t j = 0; j < whole; j++)
        row[j] = (float)codes[j] * scale * roots[j];
    for (size_t j = whole; j < count; j++)
        row[j] = (float)codes[j] * scale * roots[j];
}

static int read_matrix(const tp_covariance *covariance, uint64_t expert, float *matrix, size_t stride,
                       tp_worker *worker, tp_error *err)
{
    size_t length = covariance->length;
    float tokens, *roots = tp_worker_scratch(worker, length * sizeof *roots);
    int16_t *codes = tp_worker_scratch(worker, length * sizeof *codes);
    if (!roots || !codes)
        return tp_fail_memory(err);
    TP_TRY(tp_covariance_tokens(covariance, expert, &tokens, worker, err));
    TP_TRY(tp_tensor_read_floats(covariance->sums, expert * length, length, roots, worker, err));
    for (size_t i = 0; i < length; i++) {
        float *row = matrix + i * stride;
        row[i] = tokens == 0 ? 0 : roots[i] / tokens;
        roots[i] = sqrtf(row[i]);
        if (i > 0)
            TP_TRY(tp_tensor_read(covariance->correlations,
                                  expert * below_diagonal(length) + below_diagonal(i), i, codes, worker,
                                  err));
        decode_row(codes, i, roots[i] / CORRELATION_ONE, roots, row);
    }
    mirror_lower_triangle(matrix, length, stride);
    return 0;
}

int tp_covariance_read(const tp_covariance *covariance, uint64_t expert, float *matrix, size_t stride,
                       tp_worker *worker, tp_error *err)
{
    unsigned depth = worker->depth;
    int status = read_matrix(covariance, expert, matrix, stride, worker, err);
    worker->depth = depth;
    return tp_tensor_blame(covariance->correlations, status, err);
}

struct tp_statistics_writer {
    tp_model *file;
    const tp_stream_entry *places; /* one for each of its tensors */
    float *row;                    /* these have room for the longest input */
    int16_t *codes;
};

typedef TP_VECTOR(tp_string) string_list;

static int plan_part(tp_model *file, const char *weight, const char *suffix, tp_type type, tp_shape shape,
                     tp_error *err)
{
    const char *name = tp_arena_printf(file->arena, "%s%s", weight, suffix);
    tp_tensor *tensor;
    TP_TRY(name ? tp_tensor_new(file->arena, name, type, &shape, &tensor, err) : tp_fail_memory(err));
    return tp_model_add(file, tensor, err);
}

static int plan_input(tp_model *file, const tp_statistics_input *input, bool has_sensitivities, tp_error *err)
{
    for (size_t i = 0; i < input->weights.count; i++) {
        const char *weight = input->weights.items[i];
        TP_TRY(
            plan_part(file, weight, SUMS, TP_TYPE_F32, (tp_shape){2, {input->experts, input->length}}, err));
        TP_TRY(plan_part(file, weight, COUNTS, TP_TYPE_F32, (tp_shape){2, {input->experts, 1}}, err));
        if (has_sensitivities)
            TP_TRY(plan_part(file, weight, SENSITIVITY, TP_TYPE_F32, (tp_shape){1, {1}}, err));
    }
    if (!input->has_covariance)
        return 0;
    if (input->repeats_first_token)
        TP_TRY(plan_part(file, input->weights.items[0], DIAGONAL, TP_TYPE_F32,
                         (tp_shape){2, {1, input->length}}, err));
    return plan_part(file, input->weights.items[0], CORRELATIONS, TP_TYPE_I16,
                     (tp_shape){2, {input->experts, below_diagonal(input->length)}}, err);
}

static int set_strings(tp_model *file, const char *key, const string_list *strings, tp_error *err)
{
    return tp_metadata_set(&file->metadata, key,
                           (tp_value){TP_VALUE_STRING, true, strings->count, strings->items}, err);
}

static int set_imatrix_keys(tp_model *file, const tp_statistics_plan *plan, tp_error *err)
{
    string_list datasets = {0};
    for (size_t i = 0; i < plan->datasets.count; i++)
        TP_TRY(TP_PUSH(file->arena, &datasets, err, tp_string_of(plan->datasets.items[i])));
    TP_TRY(tp_metadata_set_text(&file->metadata, "general.type", "imatrix", err));
    TP_TRY(set_strings(file, "imatrix.datasets", &datasets, err));
    TP_TRY(tp_metadata_set_u32(&file->metadata, "imatrix.chunk_count", plan->chunk_count, err));
    return tp_metadata_set_u32(&file->metadata, "imatrix.chunk_size", plan->chunk_size, err);
}

static int set_owners(tp_model *file, const tp_statistics_plan *plan, tp_error *err)
{
    string_list weights = {0}, owners = {0};
    for (const tp_statistics_input *input = plan->inputs; input < plan->inputs + plan->input_count; input++)
        for (size_t i = 0; input->has_covariance && i < input->weights.count; i++) {
            TP_TRY(TP_PUSH(file->arena, &weights, err, tp_string_of(input->weights.items[i])));
            TP_TRY(TP_PUSH(file->arena, &owners, err, tp_string_of(input->weights.items[0])));
        }
    if (weights.count == 0)
        return 0;
    TP_TRY(set_strings(file, WEIGHTS_KEY, &weights, err));
    return set_strings(file, OWNERS_KEY, &owners, err);
}

static int set_sample(tp_model *file, const tp_statistics_plan *plan, tp_error *err)
{
    const tp_tensor *weight = tp_model_find(plan->gguf, plan->inputs[plan->input_count / 2].weights.items[0]);
    if (!weight)
        return 0;
    size_t count = tp_min(SAMPLE_VALUES, weight->count);
    float *values = TP_NEW_ARRAY(file->arena, float, count);
    TP_TRY(values ? tp_tensor_get_floats(weight, 0, count, values, err) : tp_fail_memory(err));
    TP_TRY(tp_metadata_set_text(&file->metadata, SAMPLE_NAME_KEY, weight->name, err));
    return tp_metadata_set(&file->metadata, SAMPLE_KEY, (tp_value){TP_VALUE_F32, true, count, values}, err);
}

int tp_statistics_writer_new(tp_writer *writer, const char *path, const tp_statistics_plan *plan,
                             tp_statistics_writer **statistics, tp_error *err)
{
    tp_arena *arena = writer->arena;
    tp_model *file;
    uint64_t longest = 0;
    TP_TRY(tp_model_new(arena, &file, err));
    TP_TRY(set_imatrix_keys(file, plan, err));
    TP_TRY(tp_metadata_set_u32(&file->metadata, VERSION_KEY, TP_STATISTICS_VERSION, err));
    TP_TRY(set_owners(file, plan, err));
    TP_TRY(set_sample(file, plan, err));
    if (is_rescaled(plan->gguf))
        TP_TRY(tp_metadata_set_bool(&file->metadata, TP_RESCALED_KEY, true, err));
    for (size_t i = 0; i < plan->input_count; i++) {
        TP_TRY(plan_input(file, &plan->inputs[i], plan->has_sensitivities, err));
        longest = tp_max(longest, plan->inputs[i].length);
    }

    /* The format writes the header. Its stream is never run, and only tells where each tensor goes. */
    tp_writer layout = *writer;
    tp_gguf_split split;
    layout.stream = (tp_stream){.arena = arena};
    TP_TRY(tp_gguf_split_by_size(arena, file, 0, &split, err));
    TP_TRY(tp_gguf_write_split(&layout, file, path, &split, false, err));

    tp_statistics_writer made = {file, layout.stream.entries.items, TP_NEW_ARRAY(arena, float, longest),
                                 TP_NEW_ARRAY(arena, int16_t, longest)};
    *statistics = made.row && made.codes ? tp_arena_copy(arena, &made, sizeof made) : NULL;
    return *statistics ? 0 : tp_fail_memory(err);
}

static int write_part(const tp_statistics_writer *statistics, const char *weight, const char *suffix,
                      uint64_t first, const void *values, size_t count, tp_error *err)
{
    size_t index;
    if (!tp_map_find(&statistics->file->tensor_index, tp_string_of(part_name(weight, suffix).text), &index))
        return tp_fail(err, TP_ERR_ARGUMENT, "'%s%s' was not planned", weight, suffix);
    const tp_stream_entry *place = &statistics->places[index];
    tp_type type = place->tensor->type;
    return tp_output_write(place->output, place->offset + tp_type_bytes(type, first), values,
                           tp_type_bytes(type, count), err);
}

static double diagonal_at(const tp_statistics_input *input, const tp_input_sums *sums, size_t i)
{
    return sums->squares[i] + (input->repeats_first_token ? sums->repeated_squares[i] : 0);
}

static int write_diagonal(tp_statistics_writer *statistics, const tp_statistics_input *input,
                          const tp_input_sums *sums, tp_error *err)
{
    for (size_t i = 0; i < input->length; i++)
        statistics->row[i] = (float)diagonal_at(input, sums, i);
    return write_part(statistics, input->weights.items[0], DIAGONAL, 0, statistics->row, input->length, err);
}

static int write_correlations(tp_statistics_writer *statistics, const tp_statistics_input *input,
                              uint64_t expert, const tp_input_sums *sums, tp_error *err)
{
    float *inverse_roots = statistics->row;
    for (size_t i = 0; i < input->length; i++) {
        double square = diagonal_at(input, sums, i);
        inverse_roots[i] = square > 1e-30 ? (float)(1 / sqrt(square)) : 0;
    }
    for (size_t i = 1; i < input->length; i++) {
        const float *products = sums->products[i];
        for (size_t j = 0; j < i; j++) {
            float correlation = products[j] * inverse_roots[i] * inverse_roots[j];
            correlation = correlation > 1 ? 1 : correlation > -1 ? correlation : -1;
            statistics->codes[j] = (int16_t)(correlation * CORRELATION_ONE + copysignf(0.5F, correlation));
        }
        TP_TRY(write_part(statistics, input->weights.items[0], CORRELATIONS,
                          expert * below_diagonal(input->length) + below_diagonal(i), statistics->codes, i,
                          err));
    }
    return 0;
}

int tp_statistics_write_input(tp_statistics_writer *statistics, const tp_statistics_input *input,
                              uint64_t expert, const tp_input_sums *sums, tp_error *err)
{
    float tokens = (float)sums->tokens;
    for (size_t i = 0; i < input->length; i++)
        statistics->row[i] = (float)sums->squares[i];
    for (size_t i = 0; i < input->weights.count; i++) {
        const char *weight = input->weights.items[i];
        TP_TRY(write_part(statistics, weight, SUMS, expert * input->length, statistics->row, input->length,
                          err));
        TP_TRY(write_part(statistics, weight, COUNTS, expert, &tokens, 1, err));
    }
    if (input->repeats_first_token)
        TP_TRY(write_diagonal(statistics, input, sums, err));
    return input->has_covariance ? write_correlations(statistics, input, expert, sums, err) : 0;
}

int tp_statistics_write_sensitivity(tp_statistics_writer *statistics, const char *weight, float sensitivity,
                                    tp_error *err)
{
    return write_part(statistics, weight, SENSITIVITY, 0, &sensitivity, 1, err);
}
