/* Reading the datasets that need the library: chunked, compressed, compact or of another byte order. */
#include "format/hdf5/helper/library.h"

#include "base/checked.h"

enum {
    CACHE_BYTES = 64 << 20,
    CACHE_SLOTS = 10007
};

/* The dataset of the latest request stays open, and with it its cache of chunks. */
typedef struct server {
    hid_t file;
    hid_t access;
    tp_arena arena;
    const char *path;
    hid_t dataset;
    hid_t space;
    tp_type type;
    tp_shape shape;
    uint64_t chunk_bytes;
    tp_buffer values;
} server;

static herr_t refuse_other_file(const char *parent, const char *group, const char *file, const char *object,
                                unsigned *flags, // NOLINT(readability-non-const-parameter): libhdf5's type
                                hid_t access, void *state)
{
    (void)parent, (void)group, (void)file, (void)object, (void)flags, (void)access, (void)state;
    return -1;
}

static int open_dataset(server *s, const char *path, tp_error *err)
{
    if (s->path && strcmp(s->path, path) == 0)
        return 0;
    if (s->path) {
        H5Sclose(s->space);
        H5Dclose(s->dataset);
    }
    s->path = NULL;
    tp_arena_free(&s->arena);
    s->dataset = H5Dopen2(s->file, path, s->access);
    TP_TRY(tp_h5_check(s->dataset, "the HDF5 file is damaged", err));
    s->space = H5Dget_space(s->dataset);
    hid_t stored = H5Dget_type(s->dataset), creation = H5Dget_create_plist(s->dataset);
    hsize_t dims[H5S_MAX_RANK], chunk[H5S_MAX_RANK];
    int rank = H5Sget_simple_extent_dims(s->space, dims, NULL);
    bool chunked =
        H5Pget_layout(creation) == H5D_CHUNKED && H5Pget_chunk(creation, H5S_MAX_RANK, chunk) == rank;
    s->type = tp_h5_classify(stored);
    s->shape.rank = 0;
    s->chunk_bytes = H5Tget_size(stored);
    H5Pclose(creation);
    H5Tclose(stored);
    for (int axis = 0; axis < rank; axis++) {
        TP_TRY(tp_shape_push(&s->shape, dims[axis], err));
        s->chunk_bytes *= chunked ? chunk[axis] : 1;
    }
    s->path = tp_arena_strdup(&s->arena, path);
    return s->path ? 0 : tp_fail_memory(err);
}

/* Selects the largest box that starts at value `first` and is a run of at most `count` values. */
static hid_t select_box(const server *s, uint64_t first, uint64_t count, uint64_t *taken)
{
    *taken = 1;
    if (s->shape.rank == 0)
        return H5Screate(H5S_SCALAR);
    uint64_t strides[TP_MAX_RANK];
    hsize_t start[TP_MAX_RANK], lengths[TP_MAX_RANK];
    tp_shape_strides(&s->shape, strides);
    for (unsigned axis = 0; axis < s->shape.rank; axis++) {
        start[axis] = first / strides[axis] % s->shape.dims[axis];
        uint64_t whole = first % strides[axis] ? 0 : count / strides[axis];
        lengths[axis] = tp_max(1, tp_min(whole, s->shape.dims[axis] - start[axis]));
        *taken *= lengths[axis];
    }
    H5Sselect_hyperslab(s->space, H5S_SELECT_SET, start, NULL, lengths, NULL);
    return H5Screate_simple((int)s->shape.rank, lengths, NULL);
}

static int read_values(server *s, const char *path, uint64_t first, uint64_t count, tp_error *err)
{
    tp_h5_expect_progress(0);
    TP_TRY(open_dataset(s, path, err));
    s->values.size = 0;
    char *dst = tp_buffer_extend(&s->values, tp_type_bytes(s->type, count));
    if (!dst)
        return tp_fail_memory(err);
    memset(dst, 0, s->values.size); /* what was never written may have no fill value */
    for (uint64_t done = 0, taken; done < count; done += taken) {
        tp_h5_expect_progress(CACHE_BYTES + s->chunk_bytes + s->values.size);
        hid_t memory = select_box(s, first + done, count - done, &taken);
        herr_t result = H5Dread(s->dataset, tp_h5_type(s->type), memory, s->space, H5P_DEFAULT,
                                dst + tp_type_bytes(s->type, done));
        TP_TRY(tp_h5_check(result, "the HDF5 file is damaged", err));
        H5Sclose(memory);
    }
    return 0;
}

/* A dataset that cannot be read does not keep the others from being read. */
static int answer_request(server *s, tp_arena *arena, tp_error *err)
{
    tp_hdf5_record request;
    const char *path;
    TP_TRY(tp_hdf5_receive(TP_HELPER_SOCKET, &request, err));
    TP_TRY(tp_hdf5_receive_text(TP_HELPER_SOCKET, arena, request.name_size, &path, err));
    tp_error cause;
    if (read_values(s, path, request.offset, request.count, &cause) < 0)
        return tp_h5_send_error(&cause);
    return tp_hdf5_send(TP_HELPER_SOCKET, request, NULL, (tp_string){s->values.data, s->values.size}, err);
}

int tp_h5_serve(const char *path, tp_error *err)
{
    server s = {.file = H5Fopen(path, H5F_ACC_RDONLY, tp_h5_start())};
    TP_TRY(tp_h5_check(s.file, "the HDF5 file is truncated or damaged", err));
    tp_h5_register_lzf();
    s.access = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_elink_cb(s.access, refuse_other_file, NULL);
    H5Pset_chunk_cache(s.access, CACHE_SLOTS, CACHE_BYTES, 1);
    int status = tp_h5_send_index(s.file, s.access, err);
    while (status == 0) {
        tp_arena arena = {0};
        status = answer_request(&s, &arena, err);
        tp_arena_free(&arena);
    }
    return status;
}
