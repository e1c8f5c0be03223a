/* Reading the datasets that need the library: chunked, compressed, compact or of another byte order.
 *
 * A chunk is inflated whole, so a run of values costs a layer: all the chunks side by side along the first
 * axis. The library's cache serves a reader that goes from layer to layer. Where a layer is too large for it,
 * or a reader keeps coming back, the values are read from a plain temporary copy. So time is linear. */
#include "format/hdf5/helper/library.h"

#include "base/checked.h"
#include "format/hdf5/helper/copy.h"

enum {
    CACHE_BYTES = 64 << 20,
    CACHE_SLOTS = 10007,
    PASSES_BEFORE_COPY = 4
};

/* What reading a dataset has cost. It outlasts the opening of others. */
typedef struct history {
    uint64_t layers; /* that were inflated */
    uint64_t served; /* values, from the copy */
    hid_t copy;      /* 0 for none */
} history;

/* The dataset of the latest request stays open, and with it its cache of chunks. */
typedef struct server {
    hid_t file;
    hid_t access;
    tp_arena arena;
    tp_map paths;
    TP_VECTOR(history) histories;
    history *open;
    tp_h5_dataset dataset;
    uint64_t cached_layer;
    tp_buffer values;
} server;

static herr_t refuse_other_file(const char *parent, const char *group, const char *file, const char *object,
                                unsigned *flags, // NOLINT(readability-non-const-parameter): libhdf5's type
                                hid_t access, void *state)
{
    (void)parent, (void)group, (void)file, (void)object, (void)flags, (void)access, (void)state;
    return -1;
}

static int open_with_cache(server *s, const char *path, uint64_t cache_bytes, tp_error *err)
{
    tp_h5_dataset *d = &s->dataset;
    if (d->id > 0)
        H5Dclose(d->id);
    H5Pset_chunk_cache(s->access, CACHE_SLOTS, cache_bytes, 1);
    *d = (tp_h5_dataset){.id = H5Dopen2(s->file, path, s->access)};
    TP_TRY(tp_h5_check(d->id, TP_H5_DAMAGED, err));
    hid_t space = H5Dget_space(d->id), stored = H5Dget_type(d->id), creation = H5Dget_create_plist(d->id);
    hsize_t dims[H5S_MAX_RANK], chunk[H5S_MAX_RANK];
    int rank = H5Sget_simple_extent_dims(space, dims, NULL);
    bool chunked =
        H5Pget_layout(creation) == H5D_CHUNKED && H5Pget_chunk(creation, H5S_MAX_RANK, chunk) == rank;
    d->type = tp_h5_classify(stored);
    d->chunk_bytes = chunked ? H5Tget_size(stored) : 0;
    H5Pclose(creation);
    H5Tclose(stored);
    H5Sclose(space);
    for (int axis = 0; axis < rank; axis++) {
        TP_TRY(tp_shape_push(&d->shape, dims[axis], err));
        d->chunk[axis] = chunked ? tp_max(chunk[axis], 1) : 1;
        d->chunk_bytes *= d->chunk[axis];
    }
    return 0;
}

static int open_dataset(server *s, const char *path, tp_error *err)
{
    size_t at = s->histories.count;
    if (!tp_map_find(&s->paths, tp_string_of(path), &at)) {
        const char *kept = tp_arena_strdup(&s->arena, path);
        TP_TRY(kept ? TP_PUSH(&s->arena, &s->histories, err, (history){0}) : tp_fail_memory(err));
        TP_TRY(tp_map_put(&s->arena, &s->paths, tp_string_of(kept), at, err));
    }
    if (s->open == &s->histories.items[at])
        return 0;
    s->open = NULL;
    s->cached_layer = UINT64_MAX;
    TP_TRY(open_with_cache(s, path, CACHE_BYTES, err));
    if (s->dataset.chunk_bytes > CACHE_BYTES)
        TP_TRY(open_with_cache(s, path, s->dataset.chunk_bytes, err));
    s->open = &s->histories.items[at];
    return 0;
}

/* Counts the layers that a request inflates. */
static bool needs_copy(server *s, uint64_t first, uint64_t count)
{
    const tp_h5_dataset *d = &s->dataset;
    uint64_t values = d->chunk[0], chunks = 1; /* of a layer */
    for (unsigned axis = 1; axis < d->shape.rank; axis++) {
        values *= d->shape.dims[axis];
        chunks *= tp_divide_up(d->shape.dims[axis], d->chunk[axis]);
    }
    bool fits_cache = chunks == 1 || (chunks <= CACHE_SLOTS / 2 && chunks * d->chunk_bytes <= CACHE_BYTES);
    if (!fits_cache && count < values)
        return true;
    uint64_t from = first / values, to = (first + count - 1) / values;
    s->open->layers += to - from + (from != s->cached_layer);
    s->cached_layer = to;
    return s->open->layers > PASSES_BEFORE_COPY * tp_divide_up(d->shape.dims[0], d->chunk[0]);
}

/* Reads the largest box that starts at value `first` and is a run of at most `count` values. */
static int read_run(const tp_h5_dataset *d, hid_t from, uint64_t first, uint64_t count, void *dst,
                    uint64_t *taken, tp_error *err)
{
    uint64_t strides[TP_MAX_RANK];
    tp_h5_box box = {.rank = d->shape.rank};
    tp_shape_strides(&d->shape, strides);
    *taken = 1;
    for (unsigned axis = 0; axis < box.rank; axis++) {
        box.start[axis] = first / strides[axis] % d->shape.dims[axis];
        uint64_t whole = first % strides[axis] ? 0 : count / strides[axis];
        box.lengths[axis] = tp_max(1, tp_min(whole, d->shape.dims[axis] - box.start[axis]));
        *taken *= box.lengths[axis];
    }
    return tp_h5_move_box(from, d->type, &box, dst, false, err);
}

static int read_values(server *s, const char *path, uint64_t first, uint64_t count, tp_error *err)
{
    const tp_h5_dataset *d = &s->dataset;
    tp_h5_expect_progress(0);
    TP_TRY(open_dataset(s, path, err));
    history *past = s->open;
    if (!past->copy && d->chunk_bytes && needs_copy(s, first, count))
        TP_TRY(tp_h5_copy(d, &past->copy, err));
    s->values.size = 0;
    char *dst = tp_buffer_extend(&s->values, tp_type_bytes(d->type, count));
    if (!dst)
        return tp_fail_memory(err);
    memset(dst, 0, s->values.size); /* what was never written may have no fill value */
    for (uint64_t done = 0, taken; done < count; done += taken) {
        tp_h5_expect_progress(CACHE_BYTES + d->chunk_bytes + s->values.size);
        TP_TRY(read_run(d, past->copy ? past->copy : d->id, first + done, count - done,
                        dst + tp_type_bytes(d->type, done), &taken, err));
    }
    /* A copy that has served as many values as it holds has paid for itself, and makes room for the next. */
    past->served += past->copy ? count : 0;
    if (past->copy && tp_type_bytes(d->type, past->served) >= H5Dget_storage_size(past->copy)) {
        H5Dclose(past->copy);
        *past = (history){0};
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

int tp_h5_serve(const char *path, bool is_archive, tp_error *err)
{
    server s = {.file = is_archive ? H5I_INVALID_HID : H5Fopen(path, H5F_ACC_RDONLY, tp_h5_start())};
    TP_TRY(is_archive ? tp_h5_open_in_archive(path, &s.file, err) : 0);
    TP_TRY(tp_h5_check(s.file, "the HDF5 file is truncated or damaged", err));
    tp_h5_register_lzf();
    s.access = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_elink_cb(s.access, refuse_other_file, NULL);
    int status = tp_h5_send_index(s.file, s.access, err);
    while (status == 0) {
        tp_arena arena = {0};
        status = answer_request(&s, &arena, err);
        tp_arena_free(&arena);
    }
    return status;
}
