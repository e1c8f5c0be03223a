/* Boxes of a dataset, and a plain copy of one whose chunks do not suit the order of reading. */
#ifndef TP_FORMAT_HDF5_HELPER_COPY_H
#define TP_FORMAT_HDF5_HELPER_COPY_H

#include <limits.h>

#include "format/hdf5/helper/library.h"

#define TP_H5_NO_ROOM "cannot write a temporary copy of its values; set TMPDIR to a folder with room"

/* A new file in $TMPDIR, for the caller to unlink. */
int tp_h5_make_temporary(char path[PATH_MAX], int *descriptor, tp_error *err);

typedef struct tp_h5_dataset {
    hid_t id;
    tp_type type;
    tp_shape shape;
    uint64_t chunk[TP_MAX_RANK];
    uint64_t chunk_bytes; /* 0 unless it is chunked */
} tp_h5_dataset;

typedef struct tp_h5_box {
    unsigned rank;
    hsize_t start[TP_MAX_RANK];
    hsize_t lengths[TP_MAX_RANK];
} tp_h5_box;

/* Reads or writes a box, whose values are contiguous in memory. */
int tp_h5_move_box(hid_t dataset, tp_type type, const tp_h5_box *box, void *values, bool writes,
                   tp_error *err);

/* Inflates each chunk once, into a contiguous dataset of a nameless file in $TMPDIR. Closing it frees its
 * room. */
int tp_h5_copy(const tp_h5_dataset *dataset, hid_t *copy, tp_error *err);

#endif
