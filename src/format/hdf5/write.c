/* libhdf5 lays the file out with contiguous, unfilled datasets; the values then stream in as for any format.
 */
#include "format/hdf5/child.h"

#include "base/checked.h"

enum {
    IS_GROUP,
    IS_DATASET
};

static bool can_store(tp_type type)
{
    bool is_whole_bytes = tp_type_is_integer(type) && tp_type_block_length(type) == 1;
    return is_whole_bytes || type == TP_TYPE_F64 || type == TP_TYPE_F32 || type == TP_TYPE_F16 ||
           type == TP_TYPE_BF16 || type == TP_TYPE_C64 || type == TP_TYPE_C128;
}

/* Notes an object and the groups above it, and fails if its name is no path or is taken. */
static int claim_path(tp_arena *arena, tp_map *objects, const char *name, size_t kind, tp_error *err)
{
    const char *path = name + (*name == '/');
    unsigned depth = 0;
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/"), found;
        if (length == 0 || (length == 1 && *part == '.') || ++depth > TP_MAX_NESTING)
            return tp_fail(err, TP_ERR_UNSUPPORTED,
                           "HDF5 cannot store this name, as it takes it for a path; rename it with --recipe");
        part += length;
        tp_string above = {path, (size_t)(part - path)};
        size_t wanted = *part ? IS_GROUP : kind;
        if (tp_map_find(objects, above, &found) && (found == IS_DATASET || wanted == IS_DATASET))
            return tp_fail(err, TP_ERR_UNSUPPORTED,
                           "HDF5 cannot store two objects at the path '%.*s'; rename one with --recipe",
                           (int)above.size, above.data);
        TP_TRY(tp_map_put(arena, objects, above, wanted, err));
        if (!*part)
            return 0;
    }
}

static int check_names_and_types(tp_arena *arena, const tp_hdf5_plan *plan, tp_map *objects, tp_error *err)
{
    for (size_t i = 0; i < plan->groups->count; i++) {
        int status = claim_path(arena, objects, plan->groups->items[i], IS_GROUP, err);
        TP_TRY(tp_error_at(err, status, "group '%s'", plan->groups->items[i]));
    }
    for (size_t i = 0; i < plan->model->tensors.count; i++) {
        const tp_tensor *tensor = plan->model->tensors.items[i];
        if (tensor->problem)
            return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED, "%s", tensor->problem);
        if (!can_store(tensor->type))
            return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                                  "HDF5 cannot store the type %s; give --dtype f32",
                                  tp_type_name(tensor->type));
        TP_TRY(tp_tensor_blame(tensor, claim_path(arena, objects, tensor->name, IS_DATASET, err), err));
    }
    return 0;
}

static int stream_into_layout(tp_writer *writer, const tp_hdf5_plan *plan, tp_output *output, tp_error *err)
{
    tp_hdf5_child *child;
    tp_hdf5_record record;
    TP_TRY(tp_hdf5_child_start(writer->arena, tp_hdf5_lay_out, plan, &child, err));
    for (size_t i = 0; i < plan->model->tensors.count; i++) {
        TP_TRY(tp_hdf5_receive(child->socket, &record, err));
        const tp_tensor *tensor = plan->model->tensors.items[i];
        if (tensor->bytes)
            TP_TRY(
                tp_stream_add(&writer->stream, (tp_stream_entry){tensor, output, record.offset, NULL}, err));
    }
    TP_TRY(tp_hdf5_receive(child->socket, &record, err));
    tp_hdf5_child_stop(child);

    /* The output knows its size from what is written through it, so the last byte is written once more. */
    const tp_source *written;
    char last;
    TP_TRY(tp_source_open(writer->arena, plan->path, &written, err));
    TP_TRY(tp_source_read(written, written->size - 1, &last, 1, err));
    return tp_output_write(output, written->size - 1, &last, 1, err);
}

int tp_hdf5_add_model(tp_writer *writer, const tp_model *model, const tp_names *groups, const char *path,
                      tp_error *err)
{
    static const tp_names none = {0};
    tp_map objects = {0};
    /* Another format's metadata describes that format's file, and stays behind. */
    tp_hdf5_plan plan = {model, groups ? groups : &none, &objects,
                         !model->format || model->format == &tp_format_hdf5, NULL};
    TP_TRY(tp_writer_protect(writer, model, err));
    TP_TRY(check_names_and_types(writer->arena, &plan, &objects, err));
    tp_output *output;
    TP_TRY(tp_outputs_add(writer->outputs, path, tp_model_bytes(model), &output, err));
    plan.path = tp_output_temporary_path(output);
    int status = plan.path ? stream_into_layout(writer, &plan, output, err) : 0;
    return tp_error_at(err, status, "%s", path);
}
