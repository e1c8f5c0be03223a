/* The files of this folder make the program tensorpress-hdf5, and are the only ones that call libhdf5. It
 * ends with its first failure or soon after, so error paths close nothing. */
#ifndef TP_FORMAT_HDF5_HELPER_LIBRARY_H
#define TP_FORMAT_HDF5_HELPER_LIBRARY_H

#include <hdf5.h>

#include "format/hdf5/protocol.h"
#include "tensor/model.h"

#define TP_H5_DAMAGED "the HDF5 file is damaged"

/* The two jobs. */
int tp_h5_serve(const char *path, bool is_archive, tp_error *err);
int tp_h5_lay_out(const char *path, tp_error *err);

/* The weights inside a .keras file. `*file` is as from H5Fopen. */
int tp_h5_open_in_archive(const char *path, hid_t *file, tp_error *err);

/* The program is ended if it now computes for much longer than `bytes` of data can need. */
void tp_h5_expect_progress(uint64_t bytes);

int tp_h5_send_error(const tp_error *cause);

/* Silences the library, keeps it from loading plug-ins, and returns the settings for opening a file. */
hid_t tp_h5_start(void);

/* Fails with "WHAT: " and the innermost entry of the library's error stack, if `result` is negative. Any
 * other call of the library clears that stack. */
int tp_h5_check(int64_t result, const char *what, tp_error *err);

/* Our type in HDF5, little-endian and as h5py spells it; negative if there is none. Never close it. */
hid_t tp_h5_type(tp_type type);

/* Our type that holds the values of `stored`, or TP_TYPE_NONE. */
tp_type tp_h5_classify(hid_t stored);

/* The type of tensors with the same elements. */
tp_type tp_h5_type_of_value(tp_value_type type);

/* Adds h5py's own compression filter, for reading. */
void tp_h5_register_lzf(void);

/* Sends a record for every group, dataset and attribute. */
int tp_h5_send_index(hid_t file, hid_t access, tp_error *err);

#endif
