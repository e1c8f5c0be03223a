/* Samples in one HDF5 or numpy file. */
#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "format/hdf5/hdf5.h"
#include "run/samples.h"

enum {
    NAMES_SHOWN = 8
};

static int check_type(const tp_tensor *tensor, const tp_port *input, tp_error *err)
{
    if (tensor->problem)
        return tp_fail_input(err, "%s", tensor->problem);
    if (tensor->type != input->type)
        return tp_fail_input(err, "the type is %s, but the model takes %s; convert the samples with astype()",
                             tp_array_type_name(tensor->type), tp_array_type_name(input->type));
    return 0;
}

int tp_samples_check_tensor(const tp_tensor *tensor, const tp_port *input, tp_error *err)
{
    TP_TRY(check_type(tensor, input, err));
    if (!tp_port_takes(input, &tensor->shape))
        return tp_fail_input(err, "its shape is %s, but the model takes %s",
                             tp_shape_text(&tensor->shape).text, tp_port_shape_text(input).text);
    return 0;
}

int tp_samples_shape_of_bytes(const tp_port *input, uint64_t bytes, tp_shape *shape, tp_error *err)
{
    unsigned free_axes = 0, axis = 0;
    *shape = tp_port_shape(input, 1);
    for (unsigned i = input->rank > 1; i < input->rank; i++)
        if (input->dims[i] == TP_DYNAMIC)
            free_axes++, axis = i;
    if (free_axes > 1 || !input->has_rank)
        return tp_fail_input(err,
                             "plain bytes do not tell their shape, and the model takes %s; save the samples "
                             "with numpy.save or numpy.savez",
                             tp_port_shape_text(input).text);
    uint64_t unit = tp_type_bytes(input->type, tp_shape_product(shape, 0, shape->rank));
    if (free_axes && unit && bytes % unit == 0)
        shape->dims[axis] = bytes / unit;
    else if (bytes != unit)
        return tp_fail_input(err, "its size is %" PRIu64 " bytes, but %s %s takes %s%" PRIu64, bytes,
                             tp_array_type_name(input->type), tp_port_shape_text(input).text,
                             free_axes ? "a multiple of " : "", unit);
    return 0;
}

int tp_samples_read_tensor(tp_arena *arena, const tp_tensor *tensor, uint64_t first, tp_type type,
                           const tp_shape *shape, tp_array *array, tp_worker *worker, tp_error *err)
{
    void *data;
    TP_TRY(tp_array_new(arena, type, shape, array, &data, err));
    return tp_tensor_read(tensor, first, tensor->type == type ? array->count : tensor->count, data, worker,
                          err);
}

static const tp_tensor *find_dataset(const tp_model *file, uint64_t sample, size_t input)
{
    char name[64];
    (void)snprintf(name, sizeof name, "value/%" PRIu64 "/%zu", sample, input);
    return tp_model_find(file, name);
}

static int shape_of_dataset(const tp_model *file, const tp_tensor *dataset, const tp_port *input,
                            tp_shape *shape, tp_error *err)
{
    if (!dataset)
        return tp_fail_input(err, "its dataset is missing; /value/N/M must hold input M of sample N");
    *shape = dataset->shape;
    bool is_raw = !dataset->problem && tp_metadata_find(&file->metadata, "value@rawData");
    return is_raw ? tp_samples_shape_of_bytes(input, dataset->bytes, shape, err)
                  : tp_samples_check_tensor(dataset, input, err);
}

static int read_hdf5(const tp_samples *samples, uint64_t sample, tp_arena *arena, tp_array *inputs,
                     tp_worker *worker, tp_error *err)
{
    for (size_t i = 0; i < samples->inputs.count; i++) {
        const tp_tensor *dataset = find_dataset(samples->state, sample, i);
        const tp_port *input = &samples->inputs.items[i];
        tp_shape shape;
        TP_TRY(shape_of_dataset(samples->state, dataset, input, &shape, err));
        TP_TRY(tp_samples_read_tensor(arena, dataset, 0, input->type, &shape, &inputs[i], worker, err));
    }
    return 0;
}

int tp_samples_open_hdf5(const tp_model *file, tp_samples *samples, tp_error *err)
{
    const tp_names *groups = &((const tp_hdf5_index *)file->native)->groups;
    for (size_t i = 0; i < groups->count; i++)
        samples->count +=
            tp_starts_with(groups->items[i], "value/") && !strchr(groups->items[i] + strlen("value/"), '/');
    if (samples->count == 0)
        return tp_fail_input(err,
                             "there are no samples; the dataset /value/N/M must hold input M of sample N");
    for (uint64_t n = 0; n < samples->count; n++) {
        for (size_t m = 0; m < samples->inputs.count; m++) {
            const tp_port *input = &samples->inputs.items[m];
            tp_shape shape;
            int status = shape_of_dataset(file, find_dataset(file, n, m), input, &shape, err);
            TP_TRY(tp_error_at(err, status, "sample %" PRIu64 ", input %zu '%s'", n, m, input->name));
        }
        if (find_dataset(file, n, samples->inputs.count))
            return tp_fail_input(err, "sample %" PRIu64 " has more inputs than the model's %zu", n,
                                 samples->inputs.count);
    }
    samples->read = read_hdf5;
    samples->state = file;
    return 0;
}

static int fail_for_name(const tp_model *file, size_t input, tp_error *err)
{
    tp_error_set(err, TP_ERR_INPUT, "no array has its name or is called arr_%zu; the file has", input);
    for (size_t i = 0; i < tp_min(file->tensors.count, NAMES_SHOWN); i++)
        tp_error_append(err, "%s '%s'", i ? "," : "", file->tensors.items[i]->name);
    tp_error_append(err, "%s, and an npz needs one for each input",
                    file->tensors.count > NAMES_SHOWN ? " and more"
                    : file->tensors.count             ? ""
                                                      : " none");
    return TP_ERR_INPUT;
}

/* By the input's name, its name in the signature, or as numpy.savez names an array by its place. */
static const tp_tensor *find_by_name(const tp_model *file, const tp_ports *inputs, size_t input)
{
    char by_place[32];
    (void)snprintf(by_place, sizeof by_place, "arr_%zu", input);
    const char *names[] = {inputs->items[input].name, inputs->items[input].alias, by_place};
    for (size_t i = 0; i < TP_COUNT_OF(names); i++)
        if (names[i] && tp_model_find(file, names[i]))
            return tp_model_find(file, names[i]);
    return NULL;
}

int tp_samples_find_array(const tp_model *file, const tp_ports *inputs, size_t input, const tp_tensor **array,
                          tp_error *err)
{
    if ((*array = find_by_name(file, inputs, input)))
        return 0;
    if (inputs->count != 1 || file->tensors.count != 1)
        return fail_for_name(file, input, err);
    *array = file->tensors.items[0];
    return 0;
}

/* All samples of one input. */
typedef struct stack {
    const tp_tensor *array;
    tp_shape shape; /* of one */
    uint64_t count;
} stack;

static int read_stacks(const tp_samples *samples, uint64_t sample, tp_arena *arena, tp_array *inputs,
                       tp_worker *worker, tp_error *err)
{
    const stack *stacks = samples->state;
    for (size_t i = 0; i < samples->inputs.count; i++) {
        const stack *s = &stacks[i];
        TP_TRY(tp_samples_read_tensor(arena, s->array, sample * tp_shape_product(&s->shape, 0, s->shape.rank),
                                      s->array->type, &s->shape, &inputs[i], worker, err));
    }
    return 0;
}

/* The samples are stacked on a new first axis, or joined along the batch, which is 1 where it is dynamic. */
static int divide_stack(const tp_port *input, stack *s, tp_error *err)
{
    const tp_shape *all = &s->array->shape;
    bool is_joined = input->has_rank && all->rank == input->rank;
    uint64_t batch = is_joined && input->rank && input->dims[0] > 0 ? (uint64_t)input->dims[0] : 1;
    TP_TRY(check_type(s->array, input, err));
    s->shape = *all;
    s->count = all->rank ? all->dims[0] / batch : 1;
    if (is_joined)
        s->shape.dims[0] = batch;
    else if (all->rank)
        memcpy(s->shape.dims, all->dims + 1, --s->shape.rank * sizeof *all->dims);
    if (!tp_port_takes(input, &s->shape) || (all->rank && all->dims[0] % batch))
        return tp_fail_input(err, "the shape %s is no stack of samples of shape %s", tp_shape_text(all).text,
                             tp_port_shape_text(input).text);
    return 0;
}

int tp_samples_open_stacks(const tp_model *file, tp_samples *samples, tp_error *err)
{
    stack *stacks = TP_NEW_ARRAY(file->arena, stack, samples->inputs.count);
    uint64_t bytes = 0;
    if (!stacks)
        return tp_fail_memory(err);
    for (size_t m = 0; m < samples->inputs.count; m++) {
        const tp_port *input = &samples->inputs.items[m];
        int status = tp_samples_find_array(file, &samples->inputs, m, &stacks[m].array, err);
        if (status == 0)
            status = divide_stack(input, &stacks[m], err);
        if (status == 0 && stacks[m].count != stacks[0].count)
            status = tp_fail_input(err, "it has %" PRIu64 " samples, but input 0 has %" PRIu64,
                                   stacks[m].count, stacks[0].count);
        TP_TRY(tp_error_at(err, status, "input %zu '%s'", m, input->name));
        if (strcmp(file->format->name, "npz") == 0 && !find_by_name(file, &samples->inputs, m))
            tp_info(samples->context,
                    "%s: no array is called '%s', so its only one, '%s', is taken for that input",
                    samples->name, input->name, stacks[m].array->name);
        bytes += stacks[m].array->bytes;
    }
    samples->count = bytes ? stacks[0].count : 0;
    samples->read = read_stacks;
    samples->state = stacks;
    return 0;
}
