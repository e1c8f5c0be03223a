/* Writing all of a file but the values of its datasets. */
#include "format/hdf5/helper/library.h"

#define CANNOT_WRITE "cannot write"

typedef struct layout {
    hid_t file;
    hid_t link;
    hid_t group;
    hid_t dataset;
    hid_t text_type;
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
        TP_TRY(name ? tp_map_put(&l->arena, &l->groups, (tp_string){name, end}, 0, err)
                    : tp_fail_memory(err));
        hid_t group = H5Gcreate2(l->file, name, l->link, l->group, H5P_DEFAULT);
        TP_TRY(tp_h5_check(group, CANNOT_WRITE, err));
        H5Gclose(group);
    }
    return 0;
}

static int make_dataset(layout *l, const char *path, tp_hdf5_record *record, tp_error *err)
{
    const char *slash = strrchr(path, '/');
    TP_TRY(make_groups(l, path, slash ? (size_t)(slash - path) : 0, err));
    hsize_t dims[TP_MAX_RANK];
    for (unsigned axis = 0; axis < record->rank; axis++)
        dims[axis] = record->dims[axis];
    hid_t space = H5Screate_simple((int)record->rank, dims, NULL);
    hid_t dataset =
        H5Dcreate2(l->file, path, tp_h5_type((tp_type)record->type), space, l->link, l->dataset, H5P_DEFAULT);
    TP_TRY(tp_h5_check(dataset, CANNOT_WRITE, err));
    record->offset = H5Dget_offset(dataset);
    H5Sclose(space);
    return tp_h5_check(H5Dclose(dataset), CANNOT_WRITE, err);
}

static int make_attribute(layout *l, tp_arena *arena, const tp_hdf5_record *record, const char *key,
                          const char *payload, tp_error *err)
{
    bool is_text = record->type == TP_VALUE_STRING;
    size_t length = record->offset;
    const char *owner = length ? tp_arena_copy(arena, key, length) : "/";
    const char **texts = TP_NEW_ARRAY(arena, const char *, is_text ? record->count : 0);
    if (!owner || !texts)
        return tp_fail_memory(err);
    for (size_t i = 0; is_text && i < record->count; i++, payload += strlen(payload) + 1)
        texts[i] = payload;
    hid_t type = is_text ? l->text_type : tp_h5_type(tp_h5_type_of_value((tp_value_type)record->type));
    hid_t space = H5Screate_simple((int)record->rank, &(hsize_t){record->count}, NULL);
    hid_t object = H5Oopen(l->file, owner, H5P_DEFAULT);
    hid_t attribute =
        H5Acreate2(object, key + (length ? length + 1 : 0), type, space, H5P_DEFAULT, H5P_DEFAULT);
    TP_TRY(tp_h5_check(attribute, CANNOT_WRITE, err));
    if (record->count)
        TP_TRY(tp_h5_check(H5Awrite(attribute, type, is_text ? (const void *)texts : payload), CANNOT_WRITE,
                           err));
    H5Aclose(attribute);
    H5Oclose(object);
    H5Sclose(space);
    return 0;
}

static int create_file(layout *l, const char *path, tp_error *err)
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
    l->text_type = H5Tcopy(H5T_C_S1);
    H5Tset_size(l->text_type, H5T_VARIABLE);
    H5Tset_cset(l->text_type, H5T_CSET_UTF8);
    l->file = H5Fcreate(path, H5F_ACC_TRUNC, creation, access);
    return tp_h5_check(l->file, CANNOT_WRITE, err);
}

static int make_object(layout *l, tp_arena *arena, tp_hdf5_record *record, tp_error *err)
{
    const char *name, *payload;
    TP_TRY(tp_hdf5_receive(TP_HELPER_SOCKET, record, err));
    TP_TRY(tp_hdf5_receive_text(TP_HELPER_SOCKET, arena, record->name_size, &name, err));
    TP_TRY(tp_hdf5_receive_text(TP_HELPER_SOCKET, arena, record->payload_size, &payload, err));
    tp_h5_expect_progress(0);
    const char *path = name + (*name == '/');
    if (record->kind == TP_HDF5_GROUP)
        return make_groups(l, path, strlen(path), err);
    if (record->kind == TP_HDF5_DATASET)
        return make_dataset(l, path, record, err);
    if (record->kind == TP_HDF5_ATTRIBUTE)
        return make_attribute(l, arena, record, name, payload, err);
    return tp_h5_check(H5Fclose(l->file), CANNOT_WRITE, err);
}

int tp_h5_lay_out(const char *path, tp_error *err)
{
    layout l = {0};
    tp_hdf5_record record = {.kind = TP_HDF5_GROUP};
    TP_TRY(create_file(&l, path, err));
    for (;;) {
        TP_TRY(tp_hdf5_send(TP_HELPER_SOCKET, record, NULL, (tp_string){0}, err));
        if (record.kind == TP_HDF5_END)
            return 0;
        tp_arena arena = {0};
        TP_TRY(make_object(&l, &arena, &record, err));
        tp_arena_free(&arena);
    }
}
