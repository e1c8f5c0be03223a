/* Walking a file and describing what it holds. */
#include "format/hdf5/helper/library.h"

#include <stdio.h>

#include "base/checked.h"

typedef struct walk {
    hid_t access;
    const char *path; /* of the object at hand; "" for the root */
    tp_error *err;
    int status;
} walk;

static int leave_out(const walk *w, const char *name, const char *reason)
{
    return tp_hdf5_send(TP_HELPER_SOCKET, (tp_hdf5_record){.kind = TP_HDF5_WARNING}, name,
                        tp_string_of(reason), w->err);
}

static int read_strings(hid_t attribute, hid_t stored, size_t count, tp_arena *arena, tp_buffer *out,
                        tp_error *err)
{
    bool variable = H5Tis_variable_str(stored) > 0;
    size_t size = variable ? sizeof(char *) : H5Tget_size(stored);
    char *raw = tp_arena_alloc(arena, count, size);
    if (!raw)
        return tp_fail_memory(err);
    TP_TRY(tp_h5_check(H5Aread(attribute, stored, raw), TP_H5_DAMAGED, err));
    for (size_t i = 0; i < count; i++) {
        char *text = raw + i * size;
        if (variable)
            memcpy((void *)&text, raw + i * size, sizeof text);
        if (text)
            tp_buffer_add(out, text, variable ? strlen(text) : strnlen(text, size));
        tp_buffer_add(out, "", 1);
        if (variable)
            H5free_memory(text);
    }
    return 0;
}

/* Metadata has no half floats, and no dimensions beyond the first. */
static int send_attribute(const walk *w, hid_t attribute, const char *key, tp_arena *arena,
                          tp_buffer *payload)
{
    hid_t stored = H5Aget_type(attribute), space = H5Aget_space(attribute);
    hssize_t count = H5Sget_simple_extent_npoints(space);
    TP_TRY(tp_h5_check(stored < 0 ? stored : count, TP_H5_DAMAGED, w->err));
    tp_type type = tp_h5_classify(stored);
    type = type == TP_TYPE_F16 || type == TP_TYPE_BF16 ? TP_TYPE_F32 : type;
    tp_hdf5_record record = {.kind = TP_HDF5_ATTRIBUTE,
                             .count = (uint64_t)count,
                             .rank = H5Sget_simple_extent_type(space) != H5S_SCALAR};
    while (record.type <= TP_VALUE_STRING && tp_h5_type_of_value((tp_value_type)record.type) != type)
        record.type++;
    uint64_t bytes;
    if (record.type > TP_VALUE_STRING) {
        TP_TRY(leave_out(w, key, "the attribute is neither numbers nor text"));
    } else if (!tp_multiply(record.count, H5Tget_size(stored), &bytes) || bytes > TP_MAX_TEXT_BYTES) {
        TP_TRY(leave_out(w, key, "the attribute is too large"));
    } else {
        if (count && type == TP_TYPE_STRING)
            TP_TRY(read_strings(attribute, stored, record.count, arena, payload, w->err));
        else if (count && tp_buffer_extend(payload, tp_type_bytes(type, record.count)))
            TP_TRY(tp_h5_check(H5Aread(attribute, tp_h5_type(type), payload->data), TP_H5_DAMAGED, w->err));
        TP_TRY(tp_buffer_check(payload, w->err));
        TP_TRY(
            tp_hdf5_send(TP_HELPER_SOCKET, record, key, (tp_string){payload->data, payload->size}, w->err));
    }
    H5Sclose(space);
    H5Tclose(stored);
    return 0;
}

static herr_t visit_attribute(hid_t object, const char *name, const H5A_info_t *info, void *state)
{
    (void)info;
    walk *w = state;
    tp_arena arena = {0};
    tp_buffer payload = {0};
    tp_h5_expect_progress(0);
    const char *key = tp_arena_printf(&arena, "%s%s%s", w->path, *w->path ? "@" : "", name);
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT);
    w->status = key ? tp_h5_check(attribute, TP_H5_DAMAGED, w->err) : tp_fail_memory(w->err);
    if (w->status == 0)
        w->status = send_attribute(w, attribute, key, &arena, &payload);
    H5Aclose(attribute);
    tp_buffer_free(&payload);
    tp_arena_free(&arena);
    return w->status;
}

static int send_attributes(walk *w, hid_t object)
{
    herr_t result = H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, NULL, visit_attribute, w);
    return w->status < 0 ? w->status : tp_h5_check(result, TP_H5_DAMAGED, w->err);
}

/* Why the values cannot be read, or nothing. */
static tp_label find_problem(tp_type type, hid_t creation)
{
    if (type == TP_TYPE_STRING)
        return (tp_label){"the dataset holds text, not numbers"};
    if (type == TP_TYPE_NONE)
        return (tp_label){
            "the dataset holds records, references or another HDF5 type that is not plain numbers"};
    if (H5Pget_layout(creation) == H5D_VIRTUAL || H5Pget_external_count(creation) > 0)
        return (tp_label){"the dataset keeps its values in other files; copy them in with h5repack"};
    tp_label problem = {""};
    for (int i = 0; i < H5Pget_nfilters(creation); i++) {
        H5Z_filter_t filter = H5Pget_filter2(creation, (unsigned)i, NULL, NULL, NULL, 0, NULL, NULL);
        if (H5Zfilter_avail(filter) <= 0)
            (void)snprintf(
                problem.text, sizeof problem.text,
                "the dataset needs the HDF5 filter plug-in %d; save it with gzip, lzf or no compression",
                filter);
    }
    return problem;
}

/* Finds out whether the parent can read the bytes itself, and if not, which reads are cheap. */
static void describe_storage(hid_t dataset, hid_t stored, hid_t creation, tp_hdf5_record *record)
{
    H5D_layout_t layout = H5Pget_layout(creation);
    hsize_t chunk[H5S_MAX_RANK];
    record->big_endian = H5Tget_size(stored) > 1 && H5Tget_order(stored) == H5T_ORDER_BE;
    if (layout == H5D_CONTIGUOUS && H5Dget_storage_size(dataset) > 0 &&
        H5Tequal(stored, tp_h5_type((tp_type)record->type)) > 0)
        record->offset = H5Dget_offset(dataset);
    if (layout == H5D_CHUNKED && H5Pget_chunk(creation, H5S_MAX_RANK, chunk) > 0) {
        record->count = chunk[0];
        for (unsigned axis = 1; axis < record->rank; axis++)
            record->count *= record->dims[axis];
    }
}

/* Keras stores it as two opaque bytes, in one piece, and says what they are in an attribute. */
static bool is_keras_bfloat16(hid_t dataset, hid_t stored)
{
    if (H5Tget_class(stored) != H5T_OPAQUE || H5Tget_size(stored) != 2 ||
        H5Dget_offset(dataset) == HADDR_UNDEF || H5Aexists(dataset, "dtype") <= 0)
        return false;
    hid_t attribute = H5Aopen(dataset, "dtype", H5P_DEFAULT), type = H5Aget_type(attribute),
          space = H5Aget_space(attribute);
    tp_arena arena = {0};
    tp_buffer text = {0};
    tp_error ignored;
    bool says_so = H5Tget_class(type) == H5T_STRING && H5Sget_simple_extent_npoints(space) == 1 &&
                   read_strings(attribute, type, 1, &arena, &text, &ignored) == 0 && !text.failed &&
                   strcmp(text.data, "bfloat16") == 0;
    tp_buffer_free(&text);
    tp_arena_free(&arena);
    H5Sclose(space);
    H5Tclose(type);
    H5Aclose(attribute);
    return says_so;
}

static int send_dataset(const walk *w, hid_t dataset)
{
    hid_t stored = H5Dget_type(dataset), space = H5Dget_space(dataset),
          creation = H5Dget_create_plist(dataset);
    hsize_t dims[H5S_MAX_RANK];
    int rank = H5Sget_simple_extent_dims(space, dims, NULL);
    TP_TRY(tp_h5_check(stored < 0 || creation < 0 ? -1 : rank, TP_H5_DAMAGED, w->err));
    if (rank > TP_MAX_RANK)
        return tp_fail_input(w->err, "%d dimensions are over the limit of %d", rank, TP_MAX_RANK);
    bool is_opaque = is_keras_bfloat16(dataset, stored);
    tp_type type = is_opaque ? TP_TYPE_BF16 : tp_h5_classify(stored);
    tp_hdf5_record record = {.kind = TP_HDF5_DATASET,
                             .type = type ? type : TP_TYPE_STRING,
                             .offset = TP_HDF5_NO_OFFSET,
                             .rank = (uint64_t)rank};
    for (int axis = 0; axis < rank; axis++)
        record.dims[axis] = dims[axis];
    if (H5Sget_simple_extent_type(space) == H5S_NULL)
        record.rank = 1; /* no values at all: the shape [0] */
    tp_label problem = find_problem(type, creation);
    if (is_opaque)
        record.offset = H5Dget_offset(dataset);
    else if (!*problem.text)
        describe_storage(dataset, stored, creation, &record);
    H5Pclose(creation);
    H5Sclose(space);
    H5Tclose(stored);
    return tp_hdf5_send(TP_HELPER_SOCKET, record, w->path, tp_string_of(problem.text), w->err);
}

static int send_object(walk *w, hid_t root, H5L_type_t link)
{
    if (link != H5L_TYPE_HARD && link != H5L_TYPE_SOFT)
        return tp_hdf5_send(TP_HELPER_SOCKET, (tp_hdf5_record){.kind = TP_HDF5_LINK}, w->path, (tp_string){0},
                            w->err);
    hid_t object = H5Oopen(root, w->path, w->access);
    if (object < 0 && link == H5L_TYPE_SOFT)
        return leave_out(w, w->path, "it is a link to nothing in this file");
    TP_TRY(tp_h5_check(object, TP_H5_DAMAGED, w->err));
    H5I_type_t kind = H5Iget_type(object);
    if (kind == H5I_DATASET)
        TP_TRY(send_dataset(w, object));
    else if (kind == H5I_GROUP && link == H5L_TYPE_SOFT)
        TP_TRY(leave_out(w, w->path, "it is a second name of a group"));
    else if (kind == H5I_GROUP)
        TP_TRY(tp_hdf5_send(TP_HELPER_SOCKET, (tp_hdf5_record){.kind = TP_HDF5_GROUP}, w->path,
                            (tp_string){0}, w->err));
    if (link == H5L_TYPE_HARD)
        TP_TRY(send_attributes(w, object));
    H5Oclose(object);
    return 0;
}

static herr_t visit_link(hid_t root, const char *path, const H5L_info_t *link, void *state)
{
    walk *w = state;
    unsigned depth = 1;
    for (const char *c = path; *c; c++)
        depth += *c == '/';
    tp_h5_expect_progress(0);
    w->path = path;
    if (depth > TP_MAX_NESTING)
        return w->status =
                   tp_fail_input(w->err, "groups are nested deeper than the limit of %d", TP_MAX_NESTING);
    int status = send_object(w, root, link->type);
    return w->status = tp_error_at(w->err, status, "'%s'", path);
}

int tp_h5_send_index(hid_t file, hid_t access, tp_error *err)
{
    walk w = {.access = access, .path = "", .err = err};
    hid_t root = H5Gopen2(file, "/", H5P_DEFAULT);
    TP_TRY(tp_h5_check(root, TP_H5_DAMAGED, err));
    TP_TRY(send_attributes(&w, root));
    herr_t result = H5Lvisit(root, H5_INDEX_NAME, H5_ITER_INC, visit_link, &w);
    TP_TRY(w.status < 0 ? w.status : tp_h5_check(result, TP_H5_DAMAGED, err));
    return tp_hdf5_send(TP_HELPER_SOCKET, (tp_hdf5_record){.kind = TP_HDF5_END}, NULL, (tp_string){0}, err);
}
