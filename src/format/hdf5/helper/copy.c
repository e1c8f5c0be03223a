#include "format/hdf5/helper/copy.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/scratch.h"

enum {
    BOX_BYTES = 32 << 20,
    SIEVE_BYTES = 4096 /* that are read and written again around a short run */
};

static int check_written(int64_t result, tp_error *err)
{
    return tp_h5_check(result, TP_H5_NO_ROOM, err) < 0 ? (err->status = TP_ERR_IO) : 0;
}

int tp_h5_move_box(hid_t dataset, tp_type type, const tp_h5_box *box, void *values, bool writes,
                   tp_error *err)
{
    hid_t space = H5Dget_space(dataset), memory = H5Screate_simple((int)box->rank, box->lengths, NULL);
    if (box->rank)
        H5Sselect_hyperslab(space, H5S_SELECT_SET, box->start, NULL, box->lengths, NULL);
    int status =
        writes ? check_written(H5Dwrite(dataset, tp_h5_type(type), memory, space, H5P_DEFAULT, values), err)
               : tp_h5_check(H5Dread(dataset, tp_h5_type(type), memory, space, H5P_DEFAULT, values),
                             TP_H5_DAMAGED, err);
    H5Sclose(memory);
    H5Sclose(space);
    return status;
}

int tp_h5_make_temporary(char path[PATH_MAX], int *descriptor, tp_error *err)
{
    (void)snprintf(path, PATH_MAX, "%s/tensorpress-XXXXXX", tp_scratch_place());
    *descriptor = mkstemp(path);
    return *descriptor < 0 ? tp_fail_errno(err, TP_H5_NO_ROOM) : 0;
}

static int open_temporary(hid_t *file, tp_error *err)
{
    char path[PATH_MAX];
    int descriptor;
    TP_TRY(tp_h5_make_temporary(path, &descriptor, err));
    close(descriptor);
    hid_t access = tp_h5_start();
    H5Pset_sieve_buf_size(access, SIEVE_BYTES);
    *file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    unlink(path);
    return check_written(*file, err);
}

static int create_copy(const tp_h5_dataset *dataset, hid_t *copy, tp_error *err)
{
    static hid_t file;
    TP_TRY(file > 0 ? 0 : open_temporary(&file, err));
    hsize_t dims[TP_MAX_RANK];
    for (unsigned axis = 0; axis < dataset->shape.rank; axis++)
        dims[axis] = dataset->shape.dims[axis];
    hid_t space = H5Screate_simple((int)dataset->shape.rank, dims, NULL);
    *copy = H5Dcreate_anon(file, tp_h5_type(dataset->type), space, H5P_DEFAULT, H5P_DEFAULT);
    TP_TRY(check_written(*copy, err));
    H5Sclose(space);
    return 0;
}

/* Whole chunks, as many as fit along the last axes, so that the runs written are long. Returns the bytes. */
static uint64_t choose_steps(const tp_h5_dataset *dataset, uint64_t steps[TP_MAX_RANK])
{
    enum {
        MOST_CHUNKS = 4096 /* the library spends kilobytes on each chunk of a selection */
    };
    uint64_t room = tp_min(BOX_BYTES / dataset->chunk_bytes, MOST_CHUNKS), values = 1;
    for (unsigned axis = dataset->shape.rank; axis-- > 0;) {
        uint64_t length = dataset->shape.dims[axis];
        uint64_t chunks = tp_max(1, tp_min(room, tp_divide_up(length, dataset->chunk[axis])));
        room /= chunks;
        steps[axis] = tp_min(chunks * dataset->chunk[axis], length);
        values *= steps[axis];
    }
    return tp_type_bytes(dataset->type, values);
}

/* False after the last box. */
static bool advance(tp_h5_box *box, const tp_shape *shape, const uint64_t *steps)
{
    for (unsigned axis = box->rank; axis-- > 0;) {
        box->start[axis] += steps[axis];
        if (box->start[axis] < shape->dims[axis])
            return true;
        box->start[axis] = 0;
    }
    return false;
}

static int fill(const tp_h5_dataset *dataset, hid_t copy, tp_arena *arena, tp_error *err)
{
    uint64_t steps[TP_MAX_RANK], bytes = choose_steps(dataset, steps);
    tp_h5_box box = {.rank = dataset->shape.rank};
    void *values = tp_arena_alloc(arena, bytes, 1);
    if (!values)
        return tp_fail_memory(err);
    do {
        for (unsigned axis = 0; axis < box.rank; axis++)
            box.lengths[axis] = tp_min(steps[axis], dataset->shape.dims[axis] - box.start[axis]);
        tp_h5_expect_progress(4 * (bytes + dataset->chunk_bytes));
        memset(values, 0, bytes); /* what was never written may have no fill value */
        TP_TRY(tp_h5_move_box(dataset->id, dataset->type, &box, values, false, err));
        TP_TRY(tp_h5_move_box(copy, dataset->type, &box, values, true, err));
    } while (advance(&box, &dataset->shape, steps));
    return 0;
}

int tp_h5_copy(const tp_h5_dataset *dataset, hid_t *copy, tp_error *err)
{
    hid_t made;
    tp_arena arena = {0};
    TP_TRY(create_copy(dataset, &made, err));
    int status = fill(dataset, made, &arena, err);
    tp_arena_free(&arena);
    if (status == 0)
        *copy = made;
    else
        H5Dclose(made);
    return status;
}
