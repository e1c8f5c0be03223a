/* A group for each tensor, named like it with `_` for `/`, with its values and parameters as datasets. */
#include "tensorpress/edge.h"

#include "format/hdf5/hdf5.h"
#include "format/tflite/open.h"

typedef struct dump {
    tp_arena arena;
    tp_model *model;
    tp_names groups;
    tp_names tensor_names; /* of each group */
    tp_map group_index;
    tp_error *err;
} dump;

static int add_dataset(dump *d, const char *member, const tp_tensor *values)
{
    const char *name = tp_arena_printf(&d->arena, "%s/%s", d->groups.items[d->groups.count - 1], member);
    TP_TRY(name ? tp_tensor_rename(&d->arena, values, name, &values, d->err) : tp_fail_memory(d->err));
    return tp_model_add(d->model, values, d->err);
}

static int add_numbers(dump *d, const char *member, tp_type type, const void *data, tp_shape shape)
{
    const tp_tensor *values;
    if (!data)
        return 0;
    TP_TRY(tp_tensor_of_memory(&d->arena, member, type, &shape, data, &values, d->err));
    return add_dataset(d, member, values);
}

static int add_group(dump *d, const tp_circle_tensor *tensor)
{
    char *group = tp_arena_strdup(&d->arena, tensor->name);
    size_t other;
    if (!group)
        return tp_fail_memory(d->err);
    for (char *slash = group; (slash = strchr(slash, '/'));)
        *slash = '_';
    if (!*group || strcmp(group, ".") == 0)
        return tp_fail(d->err, TP_ERR_UNSUPPORTED,
                       "tensor %zu has no name that an HDF5 group can have; list the tensors with --tensors",
                       tensor->index);
    if (tp_map_find(&d->group_index, tp_string_of(group), &other))
        return tp_fail(d->err, TP_ERR_UNSUPPORTED,
                       "the tensors '%s' and '%s' would both be the group '%s'; list them with --tensors",
                       d->tensor_names.items[other], tensor->name, group);
    TP_TRY(tp_map_put(&d->arena, &d->group_index, tp_string_of(group), d->groups.count, d->err));
    TP_TRY(TP_PUSH(&d->arena, &d->tensor_names, d->err, tensor->name));
    return TP_PUSH(&d->arena, &d->groups, d->err, group);
}

static int add_tensor(dump *d, const tp_circle_tensor *tensor)
{
    const tp_circle_quantization *q = &tensor->quantization;
    const tp_tensor *values = tensor->data;
    TP_TRY(add_group(d, tensor));
    if (values && (values->type == TP_TYPE_I4 || values->type == TP_TYPE_U4))
        TP_TRY(tp_circle_unpack(&d->arena, tensor, values, &values, d->err));
    if (values)
        TP_TRY(add_dataset(d, "weights", values));
    TP_TRY(add_numbers(d, "min", TP_TYPE_F32, q->min.items, (tp_shape){1, {q->min.count}}));
    TP_TRY(add_numbers(d, "max", TP_TYPE_F32, q->max.items, (tp_shape){1, {q->max.count}}));
    TP_TRY(add_numbers(d, "scale", TP_TYPE_F32, q->scale.items, (tp_shape){1, {q->scale.count}}));
    TP_TRY(add_numbers(d, "zero_point", TP_TYPE_I64, q->zero_points, (tp_shape){1, {q->zero_point_count}}));
    return add_numbers(d, "quantized_dimension", TP_TYPE_I32, q->present ? &q->axis : NULL, (tp_shape){0});
}

static int write_dump(dump *d, const char *model, const char *out, const tp_context *context)
{
    const tp_circle *circle;
    tp_writer writer;
    TP_TRY(tp_circle_open(&d->arena, model, context, &circle, &writer, d->err));
    TP_TRY(tp_model_new(&d->arena, &d->model, d->err));
    for (const tp_circle_graph *graph = circle->graphs; graph < circle->graphs + circle->graph_count; graph++)
        for (size_t i = 0; i < graph->tensors.count; i++) {
            int status = add_tensor(d, graph->tensors.items[i]);
            TP_TRY(tp_error_at(d->err, status, "%s", model));
        }
    TP_TRY(tp_hdf5_add_model(&writer, d->model, &d->groups, out, d->err));
    return tp_writer_commit(&writer, d->err);
}

int tp_edge_dump(const char *model, const char *out, const tp_context *context, tp_error *err)
{
    dump d = {.err = err};
    int status = write_dump(&d, model, out, context);
    tp_arena_free(&d.arena);
    return status;
}
