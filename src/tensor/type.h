/* What the library needs to know about types, beyond the public header. */
#ifndef TP_TENSOR_TYPE_H
#define TP_TENSOR_TYPE_H

#include "base/error.h"
#include "tensorpress/type.h"

/* Every block length divides this, so a range cut at its multiples is whole blocks of any type. */
#define TP_BLOCK_MULTIPLE 256

/* The size of `count` values, which fill whole blocks. */
static inline uint64_t tp_type_bytes(tp_type type, uint64_t count)
{
    return count / tp_type_block_length(type) * tp_type_block_bytes(type);
}

/* The smallest magnitude that no longer rounds to a finite value; infinity if every float32 fits. */
float tp_type_overflow_threshold(tp_type type);

/* tp_type_from_name(), with an error that suggests a spelling. */
int tp_type_parse(const char *name, tp_type *type, tp_error *err);

#endif
