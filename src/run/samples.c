/* Finding the form of the samples, and random ones. */
#include "run/samples.h"

#include "base/checked.h"
#include "base/path.h"
#include "format/hdf5/hdf5.h"
#include "kernel/kernels.h"

enum {
    RANDOM_SAMPLES = 3,
    LARGEST_RANDOM_INTEGER = 100
};

/* SplitMix64's output function. */
static uint64_t scramble(uint64_t x)
{
    x = (x + 1) * 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

int tp_array_random(tp_arena *arena, tp_type type, const tp_shape *shape, uint64_t seed, unsigned most,
                    tp_array *array, tp_error *err)
{
    bool is_integer = tp_type_is_integer(type);
    size_t size = tp_type_block_bytes(type);
    void *data;
    TP_TRY(tp_array_new(arena, is_integer ? type : TP_TYPE_F32, shape, array, &data, err));
    seed = scramble(seed);
    for (size_t i = 0; i < array->count / tp_type_block_length(array->type); i++) {
        uint64_t bits = scramble(seed + i), integer = bits % (type == TP_TYPE_BOOL ? 2 : most + 1);
        if (is_integer)
            memcpy((char *)data + i * size, &integer, size);
        else
            ((float *)data)[i] = (float)((double)(bits >> 44) * 0x1p-20 * 10 - 5);
    }
    return array->type == type ? 0 : tp_array_cast(arena, array, type, array, err);
}

static int read_random(const tp_samples *samples, uint64_t sample, tp_arena *arena, tp_array *inputs,
                       tp_worker *worker, tp_error *err)
{
    (void)worker;
    for (size_t i = 0; i < samples->inputs.count; i++) {
        tp_shape shape = tp_port_shape(&samples->inputs.items[i], 1);
        TP_TRY(tp_array_random(arena, samples->inputs.items[i].type, &shape,
                               sample * samples->inputs.count + i, LARGEST_RANDOM_INTEGER, &inputs[i], err));
    }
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

static int open_file(tp_arena *arena, tp_sample_format format, tp_outputs *outputs, tp_samples *samples,
                     tp_error *err)
{
    tp_model *file;
    if (format == TP_SAMPLES_DETECT)
        TP_TRY(detect_format(arena, samples->name, &format, err));
    if (format == TP_SAMPLES_LIST)
        return tp_samples_open_list(arena, outputs, samples, err);
    if (format == TP_SAMPLES_DIRECTORY)
        return tp_samples_open_folder(arena, outputs, samples, err);
    if (format == TP_SAMPLES_HDF5)
        TP_TRY(tp_hdf5_load(arena, samples->name, samples->context, &file, NULL, err));
    else
        TP_TRY(tp_model_load(arena, samples->name, NULL, samples->context, &file, err));
    return file->format == &tp_format_hdf5 ? tp_samples_open_hdf5(file, samples, err)
                                           : tp_samples_open_stacks(file, samples, err);
}

static int check_inputs(tp_samples *samples, tp_error *err)
{
    if (samples->inputs.count == 0)
        return tp_fail_input(err, "the model has no inputs to feed samples to");
    for (const tp_port *input = samples->inputs.items; input != TP_END(&samples->inputs); input++) {
        tp_shape shape = tp_port_shape(input, 1);
        tp_tensor smallest;
        if (!tp_kernels_get()->decode[input->type])
            return tp_fail(
                err, TP_ERR_UNSUPPORTED,
                "the model's input '%s' is no tensor of real numbers, and samples are nothing else",
                input->name);
        TP_TRY(tp_tensor_describe(&smallest, input->name, input->type, &shape, err));
        samples->bytes += smallest.bytes;
    }
    return 0;
}

int tp_samples_open(tp_arena *arena, const tp_calibration_options *options, const tp_ports *inputs,
                    tp_outputs *outputs, const tp_context *context, tp_samples *samples, tp_error *err)
{
    *samples = (tp_samples){.name = options->data, .inputs = *inputs, .context = context};
    TP_TRY(check_inputs(samples, err));
    if (!options->data) {
        tp_warn(context,
                "NO CALIBRATION DATA: the ranges come from %d RANDOM samples, so the model will be good for "
                "timing only, and its ANSWERS WILL BE WRONG; give real samples with --input_data",
                RANDOM_SAMPLES);
        samples->name = "random data";
        samples->count = RANDOM_SAMPLES;
        samples->is_random = true;
        samples->read = read_random;
        return 0;
    }
    int status = open_file(arena, options->format, outputs, samples, err);
    if (status == 0 && samples->count == 0)
        status = tp_fail_input(err, "there are no samples");
    TP_TRY(tp_error_at(err, status, "%s", options->data));
    return tp_outputs_protect(outputs, options->data, err);
}

int tp_samples_read(const tp_samples *samples, uint64_t sample, tp_arena *arena, const tp_array **inputs,
                    tp_worker *worker, tp_error *err)
{
    tp_array *arrays = TP_NEW_ARRAY(arena, tp_array, samples->inputs.count);
    *inputs = arrays;
    return arrays ? samples->read(samples, sample, arena, arrays, worker, err) : tp_fail_memory(err);
}
