/* The refusals that the writers of checkpoint formats share. */
#ifndef TP_FORMAT_REFUSE_H
#define TP_FORMAT_REFUSE_H

#include "tensor/tensor.h"

/* Fails, with the way out, unless the tensor can be read, its name is UTF-8 and `has_type` is true. */
int tp_check_storable(const tp_tensor *tensor, const char *container, bool has_type, tp_error *err);

/* The shape for a format that counts packed pairs of 4-bit values as one element. */
int tp_shape_in_blocks(const tp_tensor *tensor, tp_shape *shape, tp_error *err);

#endif
