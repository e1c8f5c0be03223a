/* Samples in HDF5 and numpy files, and random ones. */
#include "run/samples.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/path.h"
#include "format/hdf5/hdf5.h"
#include "kernel/kernels.h"

enum {
    RANDOM_SAMPLES = 3
};

uint64_t tp_samples_values(const tp_circle_tensor *input)
{
    return tp_shape_product(&input->shape, 0, input->shape.rank);
}

uint64_t tp_samples_bytes(const tp_circle_tensor *input)
{
    return tp_type_bytes(input->type, tp_samples_values(input));
}

/* SplitMix64's output function. */
static uint64_t scramble(uint64_t x)
{
    x = (x + 1) * 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

/* Floats in [-5, 5), integers in [0, 100]; the same on every run. */
static int read_random(const tp_samples *samples, uint64_t sample, size_t input, float *dst,
                       tp_worker *worker, tp_error *err)
{
    (void)worker, (void)err;
    const tp_circle_tensor *tensor = samples->inputs->items[input];
    uint64_t seed = scramble(sample * samples->inputs->count + input), count = tp_samples_values(tensor);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t bits = scramble(seed + i);
        dst[i] = tensor->type == TP_TYPE_F32 ? (float)((double)(bits >> 44) * 0x1p-20 * 10 - 5)
                                             : (float)(bits % (tensor->type == TP_TYPE_BOOL ? 2 : 101));
    }
    return 0;
}

static const tp_tensor *find_dataset(const tp_model *file, uint64_t sample, size_t input)
{
    char name[64];
    (void)snprintf(name, sizeof name, "value/%" PRIu64 "/%zu", sample, input);
    return tp_model_find(file, name);
}

static bool is_raw(const tp_model *file)
{
    return tp_metadata_find(&file->metadata, "value@rawData") != NULL;
}

static int read_hdf5(const tp_samples *samples, uint64_t sample, size_t input, float *dst, tp_worker *worker,
                     tp_error *err)
{
    const tp_tensor *dataset = find_dataset(samples->state, sample, input);
    const tp_circle_tensor *tensor = samples->inputs->items[input];
    const void *bytes;
    TP_TRY(tp_tensor_borrow(dataset, 0, dataset->count, &bytes, worker, err));
    tp_kernels_get()->decode[tensor->type](bytes, dst, tp_samples_values(tensor));
    return 0;
}

static int check_dataset(const tp_model *file, const tp_tensor *dataset, const tp_circle_tensor *input,
                         tp_error *err)
{
    if (!dataset)
        return tp_fail_input(err, "its dataset is missing; /value/N/M must hold input M of sample N");
    if (dataset->problem)
        return tp_fail_input(err, "%s", dataset->problem);
    if (is_raw(file) && dataset->bytes != tp_samples_bytes(input))
        return tp_fail_input(err, "its size is %" PRIu64 " bytes, but %s %s takes %" PRIu64, dataset->bytes,
                             tp_circle_type_name(input->type), tp_shape_text(&input->shape).text,
                             tp_samples_bytes(input));
    if (!is_raw(file) && dataset->type != input->type)
        return tp_fail_input(err, "its type is %s, but the model takes %s",
                             tp_circle_type_name(dataset->type), tp_circle_type_name(input->type));
    if (!is_raw(file) && !tp_shape_equal(&dataset->shape, &input->shape))
        return tp_fail_input(err, "its shape is %s, but the model takes %s",
                             tp_shape_text(&dataset->shape).text, tp_shape_text(&input->shape).text);
    return 0;
}

static int open_hdf5(const tp_model *file, tp_samples *samples, tp_error *err)
{
    const tp_names *groups = &((const tp_hdf5_index *)file->native)->groups;
    for (size_t i = 0; i < groups->count; i++)
        samples->count +=
            tp_starts_with(groups->items[i], "value/") && !strchr(groups->items[i] + strlen("value/"), '/');
    if (samples->count == 0)
        return tp_fail_input(err,
                             "there are no samples; the dataset /value/N/M must hold input M of sample N");
    for (uint64_t n = 0; n < samples->count; n++) {
        for (size_t m = 0; m < samples->inputs->count; m++) {
            const tp_circle_tensor *input = samples->inputs->items[m];
            int status = check_dataset(file, find_dataset(file, n, m), input, err);
            TP_TRY(tp_error_at(err, status, "sample %" PRIu64 ", input %zu '%s'", n, m, input->name));
        }
        if (find_dataset(file, n, samples->inputs->count))
            return tp_fail_input(err, "sample %" PRIu64 " has more inputs than the model's %zu", n,
                                 samples->inputs->count);
    }
    samples->read = read_hdf5;
    samples->state = file;
    return 0;
}

static int read_array(const tp_samples *samples, uint64_t sample, size_t input, float *dst, tp_worker *worker,
                      tp_error *err)
{
    const tp_tensor *const *arrays = samples->state;
    uint64_t count = tp_samples_values(samples->inputs->items[input]);
    return tp_tensor_read_floats(arrays[input], sample * count, count, dst, worker, err);
}

/* By the input's name, its name in the signature, or as numpy.savez names an array by its place. */
static const tp_tensor *find_array(const tp_model *file, const tp_circle *circle, size_t index)
{
    const tp_circle_tensors *inputs = &circle->graphs->inputs;
    char by_place[32];
    (void)snprintf(by_place, sizeof by_place, "arr_%zu", index);
    const char *names[] = {inputs->items[index]->name, tp_circle_signature_name(circle, inputs->items[index]),
                           by_place};
    for (size_t i = 0; i < TP_COUNT_OF(names); i++)
        if (names[i] && tp_model_find(file, names[i]))
            return tp_model_find(file, names[i]);
    return inputs->count == 1 && file->tensors.count == 1 ? file->tensors.items[0] : NULL;
}

/* The samples are stacked on a new first axis, or joined along the batch. */
static int count_in_array(const tp_tensor *array, const tp_circle_tensor *input, uint64_t *count,
                          tp_error *err)
{
    const tp_shape *got = &array->shape, *wanted = &input->shape;
    if (array->problem)
        return tp_fail_input(err, "%s", array->problem);
    if (array->type != input->type)
        return tp_fail_input(err,
                             "the samples' type is %s, but the model takes %s; convert them with astype()",
                             tp_circle_type_name(array->type), tp_circle_type_name(input->type));
    unsigned same = got->rank == wanted->rank && got->rank ? got->rank - 1 : wanted->rank;
    if ((got->rank != wanted->rank && got->rank != wanted->rank + 1) ||
        array->count % tp_samples_values(input) ||
        memcmp(got->dims + got->rank - same, wanted->dims + wanted->rank - same, same * sizeof *got->dims) !=
            0)
        return tp_fail_input(err, "the shape %s is no stack of samples of shape %s", tp_shape_text(got).text,
                             tp_shape_text(wanted).text);
    *count = array->count / tp_samples_values(input);
    return 0;
}

static int open_arrays(const tp_model *file, const tp_circle *circle, tp_samples *samples, tp_error *err)
{
    const tp_tensor **arrays = TP_NEW_ARRAY(file->arena, const tp_tensor *, samples->inputs->count);
    if (!arrays)
        return tp_fail_memory(err);
    for (size_t m = 0; m < samples->inputs->count; m++) {
        const tp_circle_tensor *input = samples->inputs->items[m];
        uint64_t count = 0;
        arrays[m] = find_array(file, circle, m);
        int status =
            arrays[m]
                ? count_in_array(arrays[m], input, &count, err)
                : tp_fail_input(
                      err, "no array has its name or is called arr_%zu; an npz needs one for each input", m);
        if (status == 0 && m > 0 && count != samples->count)
            status = tp_fail_input(err, "it has %" PRIu64 " samples, but input 0 has %" PRIu64, count,
                                   samples->count);
        TP_TRY(tp_error_at(err, status, "input %zu '%s'", m, input->name));
        samples->count = count;
    }
    samples->read = read_array;
    samples->state = (const void *)arrays;
    return 0;
}

/* HDF5 and numpy files are known by their bytes, and a list by its being text. */
static int detect_format(tp_arena *arena, const char *path, tp_sample_format *format, tp_error *err)
{
    const tp_source *source;
    char head[64] = {0};
    if (tp_path_is_folder(path)) {
        *format = TP_SAMPLES_DIRECTORY;
        return 0;
    }
    TP_TRY(tp_source_open(arena, path, &source, err));
    size_t size = tp_min(source->size, sizeof head);
    TP_TRY(tp_source_read(source, 0, head, size, err));
    if (size)
        TP_TRY(tp_source_refuse_impostor(source, err));
    *format = tp_bom_of(head, size).size || !memchr(head, 0, size) ? TP_SAMPLES_LIST : TP_SAMPLES_DETECT;
    return 0;
}

static int open_file(tp_arena *arena, tp_sample_format format, const tp_circle *circle,
                     const tp_context *context, tp_samples *samples, tp_error *err)
{
    tp_model *file;
    if (format == TP_SAMPLES_DETECT)
        TP_TRY(detect_format(arena, samples->name, &format, err));
    if (format == TP_SAMPLES_LIST)
        return tp_samples_open_list(arena, samples, err);
    if (format == TP_SAMPLES_DIRECTORY)
        return tp_samples_open_folder(arena, samples, err);
    if (format == TP_SAMPLES_HDF5)
        TP_TRY(tp_hdf5_load(arena, samples->name, context, &file, NULL, err));
    else
        TP_TRY(tp_model_load(arena, samples->name, NULL, context, &file, err));
    return file->format == &tp_format_hdf5 ? open_hdf5(file, samples, err)
                                           : open_arrays(file, circle, samples, err);
}

int tp_samples_open(tp_arena *arena, const tp_calibration_options *options, const tp_circle *circle,
                    tp_outputs *outputs, const tp_context *context, tp_samples *samples, tp_error *err)
{
    *samples = (tp_samples){.name = options->data, .inputs = &circle->graphs->inputs, .outputs = outputs};
    if (samples->inputs->count == 0)
        return tp_fail_input(err, "%s: the model has no inputs to feed samples to", circle->source->name);
    if (!options->data) {
        tp_warn(context,
                "NO CALIBRATION DATA: the ranges come from %d RANDOM samples, so the model will be good for "
                "timing only, and its ANSWERS WILL BE WRONG; give real samples with --input_data",
                RANDOM_SAMPLES);
        *samples =
            (tp_samples){"random data", samples->inputs, RANDOM_SAMPLES, true, read_random, NULL, outputs};
        return 0;
    }
    int status = open_file(arena, options->format, circle, context, samples, err);
    if (status == 0 && samples->count == 0)
        status = tp_fail_input(err, "there are no samples");
    TP_TRY(tp_error_at(err, status, "%s", options->data));
    return tp_outputs_protect(outputs, options->data, err);
}

int tp_samples_load(const tp_samples *samples, uint64_t sample, const tp_net *net, tp_worker *worker,
                    tp_net_session *session, tp_error *err)
{
    TP_TRY(tp_net_session_init(session, net, worker, err));
    unsigned depth = worker->depth;
    for (size_t i = 0; i < net->graph->inputs.count; i++) {
        float *dst = tp_net_data(session, &net->values[net->graph->inputs.items[i]->index]);
        TP_TRY(samples->read(samples, sample, i, dst, worker, err));
        worker->depth = depth;
    }
    return 0;
}
