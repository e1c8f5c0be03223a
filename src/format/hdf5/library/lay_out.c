/* Writing all of a file but the values of its datasets. */
#include "format/hdf5/library/library.h"

#if TP_WITH_HDF5

#define CANNOT_WRITE "cannot write"

typedef struct layout {
    const tp_hdf5_plan *plan;
    hid_t file;
    hid_t link;
    hid_t group;
    hid_t dataset;
    tp_arena arena;
    tp_map groups; /* made so far */
} layout;

/* Makes the groups along the first `length` bytes of a path. The library's own way would stamp them with the
 * time. */
static int make_groups(layout *l, const char *path, size_t length, tp_error *err)
{
    for (size_t end = 1; end <= length; end++) {
        tp_string above = {path, end};
        if ((end < length && path[end] != '/') || tp_map_find(&l->groups, above, NULL))
            continue;
        const char *name = tp_arena_copy(&l->arena, path, end);
        TP_TRY(name ? tp_map_put(&l->arena, &l->groups, above, 0, err) : tp_fail_memory(err));
        hid_t group = H5Gcreate2(l->file, name, l->link, l->group, H5P_DEFAULT);
        TP_TRY(tp_h5_check(group, CANNOT_WRITE, err));
        H5Gclose(group);
    }
    return 0;
}

static int make_dataset(layout *l, const tp_tensor *tensor, uint64_t *offset, tp_error *err)
{
    const char *path = tensor->name + (*tensor->name == '/'), *slash = strrchr(path, '/');
    TP_TRY(make_groups(l, path, slash ? (size_t)(slash - path) : 0, err));
    hsize_t dims[TP_MAX_RANK];
    for (unsigned axis = 0; axis < tensor->shape.rank; axis++)
        dims[axis] = tensor->shape.dims[axis];
    hid_t space = H5Screate_simple((int)tensor->shape.rank, dims, NULL);
    hid_t dataset =
        H5Dcreate2(l->file, path, tp_h5_type(tensor->type), space, l->link, l->dataset, H5P_DEFAULT);
    TP_TRY(tp_h5_check(dataset, CANNOT_WRITE, err));
    *offset = H5Dget_offset(dataset);
    H5Sclose(space);
    return tp_h5_check(H5Dclose(dataset), CANNOT_WRITE, err);
}

/* The length of the object's path that `key` starts with; 0 for an attribute of the root. */
static size_t find_owner(const layout *l, const char *key)
{
    for (size_t at = strlen(key); at-- > 1;)
        if (key[at] == '@' && key[at + 1] && tp_map_find(l->plan->objects, (tp_string){key, at}, NULL))
            return at;
    return 0;
}

static int make_attribute(layout *l, const tp_metadata_item *item, hid_t text_type, tp_error *err)
{
    const tp_value *value = &item->value;
    bool is_text = value->type == TP_VALUE_STRING;
    size_t length = find_owner(l, item->key);
    const char *owner = length ? tp_arena_copy(&l->arena, item->key, length) : "/";
    const char **texts = TP_NEW_ARRAY(&l->arena, const char *, is_text ? value->count : 0);
    if (!owner || !texts)
        return tp_fail_memory(err);
    for (size_t i = 0; is_text && i < value->count; i++)
        texts[i] = ((const tp_string *)value->data)[i].data;
    hid_t type = is_text ? text_type : tp_h5_type(tp_h5_type_of_value(value->type));
    hid_t space = H5Screate_simple(value->is_array, &(hsize_t){value->count}, NULL);
    hid_t object = H5Oopen(l->file, owner, H5P_DEFAULT);
    hid_t attribute =
        H5Acreate2(object, item->key + (length ? length + 1 : 0), type, space, H5P_DEFAULT, H5P_DEFAULT);
    TP_TRY(tp_h5_check(attribute, CANNOT_WRITE, err));
    if (value->count)
        TP_TRY(tp_h5_check(H5Awrite(attribute, type, is_text ? (const void *)texts : value->data),
                           CANNOT_WRITE, err));
    H5Aclose(attribute);
    H5Oclose(object);
    H5Sclose(space);
    return 0;
}

static int create_file(layout *l, tp_error *err)
{
    hid_t access = tp_h5_start(), creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18); /* the oldest with attributes of any size */
    l->link = H5Pcreate(H5P_LINK_CREATE);
    l->group = H5Pcreate(H5P_GROUP_CREATE);
    l->dataset = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_char_encoding(l->link, H5T_CSET_UTF8);
    H5Pset_obj_track_times(creation, false);
    H5Pset_obj_track_times(l->group, false);
    H5Pset_obj_track_times(l->dataset, false);
    H5Pset_alloc_time(l->dataset, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(l->dataset, H5D_FILL_TIME_NEVER);
    l->file = H5Fcreate(l->plan->path, H5F_ACC_TRUNC, creation, access);
    return tp_h5_check(l->file, CANNOT_WRITE, err);
}

static int make_attributes(layout *l, const tp_metadata *metadata, tp_error *err)
{
    hid_t text_type = H5Tcopy(H5T_C_S1);
    H5Tset_size(text_type, H5T_VARIABLE);
    H5Tset_cset(text_type, H5T_CSET_UTF8);
    for (size_t i = 0; i < metadata->items.count; i++) {
        tp_hdf5_expect_progress(0);
        int status = make_attribute(l, &metadata->items.items[i], text_type, err);
        TP_TRY(tp_error_at(err, status, "attribute '%s'", metadata->items.items[i].key));
    }
    return 0;
}

static int lay_out(int socket, layout *l, tp_error *err)
{
    const tp_hdf5_plan *plan = l->plan;
    TP_TRY(create_file(l, err));
    for (size_t i = 0; i < plan->groups->count; i++) {
        const char *path = plan->groups->items[i] + (*plan->groups->items[i] == '/');
        tp_hdf5_expect_progress(0);
        TP_TRY(make_groups(l, path, strlen(path), err));
    }
    for (size_t i = 0; i < plan->model->tensors.count; i++) {
        tp_hdf5_record record = {.kind = TP_HDF5_DATASET};
        tp_hdf5_expect_progress(0);
        TP_TRY(make_dataset(l, plan->model->tensors.items[i], &record.offset, err));
        TP_TRY(tp_hdf5_send(socket, record, NULL, (tp_string){0}, err));
    }
    if (plan->with_metadata)
        TP_TRY(make_attributes(l, &plan->model->metadata, err));
    return tp_h5_check(H5Fclose(l->file), CANNOT_WRITE, err);
}

int tp_hdf5_lay_out(int socket, const void *plan, tp_error *err)
{
    layout l = {.plan = plan};
    int status = lay_out(socket, &l, err);
    tp_arena_free(&l.arena);
    if (status < 0)
        return err->status = TP_ERR_IO;
    return tp_hdf5_send(socket, (tp_hdf5_record){.kind = TP_HDF5_END}, NULL, (tp_string){0}, err);
}
#endif
