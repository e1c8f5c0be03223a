/* numpy's way of describing an array, which .npy files and pickles share. */
#ifndef TP_FORMAT_NUMPY_ARRAY_H
#define TP_FORMAT_NUMPY_ARRAY_H

#include "tensor/tensor.h"

typedef struct tp_numpy_array {
    tp_type type;
    tp_shape shape;
    bool big_endian;
    bool fortran_order;
} tp_numpy_array;

/* From a code with no byte order, such as "f4". TP_TYPE_NONE if it is not a type of ours. */
tp_type tp_numpy_type(const char *code);
/* NULL if numpy lacks the type. */
const char *tp_numpy_code(tp_type type);

/* The array whose data starts at `offset`. */
int tp_numpy_tensor(tp_arena *arena, const char *name, const tp_numpy_array *array, const tp_source *source,
                    uint64_t offset, const tp_tensor **tensor, tp_error *err);

/* The name of a tensor that is alone in its file and has none. */
#define TP_LONE_TENSOR_NAME "tensor"

#endif
