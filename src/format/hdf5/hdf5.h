/* HDF5 files as models.
 *
 * A dataset is a tensor named by its path without the first slash, as in "value/0/1". An attribute is
 * metadata under the key "PATH@NAME", as in "value@rawData", or "NAME" if it belongs to the root. Writing
 * makes the groups that the names imply. */
#ifndef TP_FORMAT_HDF5_HDF5_H
#define TP_FORMAT_HDF5_HDF5_H

#include "format/hdf5/datasets.h"

extern const tp_format tp_format_hdf5, tp_format_keras;

/* Whether the model came from an HDF5 file, and so has attributes and perhaps a tp_hdf5_index. */
static inline bool tp_is_from_hdf5(const tp_model *model)
{
    return model->format == &tp_format_hdf5 || model->format == &tp_format_keras;
}

/* tp_model_load() for a file that has to be HDF5. `index` may be NULL. */
int tp_hdf5_load(tp_arena *arena, const char *path, const tp_context *context, tp_model **model,
                 const tp_hdf5_index **index, tp_error *err);

/* tp_writer_add_model() for an HDF5 file of any name, which also gets `groups` even if they stay empty.
 * `groups` may be NULL. */
int tp_hdf5_add_model(tp_writer *writer, const tp_model *model, const tp_names *groups, const char *path,
                      tp_error *err);

#endif
