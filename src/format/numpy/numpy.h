/* .npy is "\x93NUMPY", two bytes of version, the header's length (16 bits in version 1, then 32), a Python
 * dict such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }, and the data. .npz is a zip of
 * those. */
#ifndef TP_FORMAT_NUMPY_NUMPY_H
#define TP_FORMAT_NUMPY_NUMPY_H

#include "format/format.h"

#define TP_NPY_MAGIC "\x93NUMPY"
#define TP_NPY_SUFFIX ".npy"

/* Adds the array that fills `source`. One of text, objects or records is listed, but cannot be read. */
int tp_npy_add_array(tp_model *model, const tp_source *source, const char *name, tp_error *err);

/* All that comes before the tensor's bytes. Refuses a type that numpy lacks. */
int tp_npy_make_header(tp_arena *arena, const tp_tensor *tensor, tp_string *text, tp_error *err);

#endif
