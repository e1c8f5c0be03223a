/* libhdf5 lays the file out with contiguous, unfilled datasets, and the values then stream in. */
#include "format/hdf5/hdf5.h"
#include "format/hdf5/protocol.h"

enum {
    IS_GROUP,
    IS_DATASET
};

typedef struct file_plan {
    const tp_model *model;
    const tp_names *groups;
    tp_map objects; /* the path of every group and dataset */
    tp_helper *helper;
} file_plan;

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

static int check_names_and_types(tp_arena *arena, file_plan *plan, tp_error *err)
{
    for (size_t i = 0; i < plan->groups->count; i++) {
        int status = claim_path(arena, &plan->objects, plan->groups->items[i], IS_GROUP, err);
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
        TP_TRY(
            tp_tensor_blame(tensor, claim_path(arena, &plan->objects, tensor->name, IS_DATASET, err), err));
    }
    return 0;
}

/* Has the helper make an object, and leaves its answer in `record`. */
static int make(const file_plan *plan, tp_hdf5_record *record, const char *name, tp_string payload,
                tp_error *err)
{
    TP_TRY(tp_hdf5_send(plan->helper->socket, *record, name, payload, err));
    return tp_hdf5_receive(plan->helper->socket, record, err);
}

static int make_attribute(const file_plan *plan, const tp_metadata_item *item, tp_error *err)
{
    const tp_value *value = &item->value;
    tp_hdf5_record record = {
        .kind = TP_HDF5_ATTRIBUTE, .type = value->type, .count = value->count, .rank = value->is_array};
    for (size_t at = strlen(item->key); !record.offset && at-- > 1;)
        if (item->key[at] == '@' && item->key[at + 1] &&
            tp_map_find(&plan->objects, (tp_string){item->key, at}, NULL))
            record.offset = at;
    if (value->type != TP_VALUE_STRING)
        return make(plan, &record, item->key,
                    (tp_string){value->data, value->count * tp_value_size(value->type)}, err);
    tp_buffer texts = {0};
    const tp_string *strings = value->data;
    for (size_t i = 0; i < value->count; i++) {
        tp_buffer_printf(&texts, "%.*s", (int)strings[i].size, strings[i].data);
        tp_buffer_add(&texts, "", 1);
    }
    int status = texts.failed ? tp_fail_memory(err)
                              : make(plan, &record, item->key, (tp_string){texts.data, texts.size}, err);
    tp_buffer_free(&texts);
    return status;
}

static int stream_into_layout(tp_writer *writer, file_plan *plan, tp_output *output, tp_error *err)
{
    const tp_model *model = plan->model;
    const char *path = tp_output_temporary_path(output);
    tp_hdf5_record record;
    TP_TRY(tp_hdf5_start(writer->arena, "write", path, &plan->helper, err));
    TP_TRY(tp_hdf5_receive(plan->helper->socket, &record, err)); /* the file is created */
    for (size_t i = 0; i < plan->groups->count; i++)
        TP_TRY(make(plan, &(tp_hdf5_record){.kind = TP_HDF5_GROUP}, plan->groups->items[i], (tp_string){0},
                    err));
    for (size_t i = 0; i < model->tensors.count; i++) {
        const tp_tensor *tensor = model->tensors.items[i];
        record = (tp_hdf5_record){.kind = TP_HDF5_DATASET, .type = tensor->type, .rank = tensor->shape.rank};
        memcpy(record.dims, tensor->shape.dims, record.rank * sizeof *record.dims);
        TP_TRY(make(plan, &record, tensor->name, (tp_string){0}, err));
        if (tensor->bytes)
            TP_TRY(
                tp_stream_add(&writer->stream, (tp_stream_entry){tensor, output, record.offset, NULL}, err));
    }
    /* Another format's metadata describes that format's file, and stays behind. */
    bool with_metadata = !model->format || tp_is_from_hdf5(model);
    for (size_t i = 0; with_metadata && i < model->metadata.items.count; i++) {
        int status = make_attribute(plan, &model->metadata.items.items[i], err);
        TP_TRY(tp_error_at(err, status, "attribute '%s'", model->metadata.items.items[i].key));
    }
    TP_TRY(make(plan, &(tp_hdf5_record){.kind = TP_HDF5_END}, NULL, (tp_string){0}, err));
    tp_helper_stop(plan->helper);

    /* The output knows its size from what is written through it, so the last byte is written once more. */
    const tp_source *written;
    char last;
    TP_TRY(tp_source_open(writer->arena, path, &written, err));
    TP_TRY(tp_source_read(written, written->size - 1, &last, 1, err));
    return tp_output_write(output, written->size - 1, &last, 1, err);
}

int tp_hdf5_add_model(tp_writer *writer, const tp_model *model, const tp_names *groups, const char *path,
                      tp_error *err)
{
    static const tp_names none = {0};
    file_plan plan = {.model = model, .groups = groups ? groups : &none};
    TP_TRY(tp_writer_protect(writer, model, err));
    TP_TRY(check_names_and_types(writer->arena, &plan, err));
    tp_output *output;
    TP_TRY(tp_outputs_add(writer->outputs, path, tp_model_bytes(model), &output, err));
    int status = tp_output_temporary_path(output) ? stream_into_layout(writer, &plan, output, err) : 0;
    return tp_error_at(err, status, "%s", path);
}
