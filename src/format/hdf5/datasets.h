/* Reading what an HDF5 file holds, through the helper. */
#ifndef TP_FORMAT_HDF5_DATASETS_H
#define TP_FORMAT_HDF5_DATASETS_H

#include "format/format.h"

/* What the tensors do not tell. It is the `native` of a model that was read. */
typedef struct tp_hdf5_index {
    tp_names groups;   /* the path of every group but the root, empty ones too */
    tp_map big_endian; /* the names of the tensors that are stored so */
} tp_hdf5_index;

/* Adds all that the file holds to the model, and to the index that it has from earlier shards. `job_name` is
 * the helper's; for "read-keras" the source is the zip's member. */
int tp_hdf5_read_datasets(const tp_read_request *request, const char *job_name, tp_hdf5_index **index,
                          tp_error *err);

#endif
