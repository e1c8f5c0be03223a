/* Lazy tensors that get at the codes of a packed weight. */
#ifndef TP_MODEL_PACKED_CODES_H
#define TP_MODEL_PACKED_CODES_H

#include "tensor/scaled.h"

/* Each row of bytes is a bit stream: code i is in bits i * bits and up, the lowest first. */
typedef struct tp_bit_fields {
    unsigned bits;         /* 1 to 8 */
    const uint8_t *places; /* where each of eight neighbouring codes lies among them; NULL: in order */
    bool adds_one;         /* GPTQ's first version stores each zero point less one */
} tp_bit_fields;

/* U8 codes of `shape`, whose rows divide the bytes of `packed` evenly, whatever its type. */
int tp_tensor_bit_fields(tp_arena *arena, const tp_tensor *packed, tp_bit_fields fields,
                         const tp_shape *shape, const tp_tensor **codes, tp_error *err);

/* The F32 value that `table` has for each U8 code. The caller makes sure that it has one for all. */
int tp_tensor_look_up(tp_arena *arena, const tp_tensor *codes, const tp_tensor *table,
                      const tp_tensor **values, tp_error *err);

/* The same bytes as another type of their size. */
int tp_tensor_reinterpret(tp_arena *arena, const tp_tensor *input, tp_type type, const tp_tensor **tensor,
                          tp_error *err);

/* tp_tensor_scaled() for a matrix whose columns are in any groups: `groups` has that of each column. */
int tp_tensor_regrouped(tp_arena *arena, const tp_scaled *scaled, const tp_tensor *groups,
                        const tp_tensor **tensor, tp_error *err);

#endif
