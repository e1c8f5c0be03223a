/* Reading values without loss, also from the types that a float cannot hold. */
#ifndef TP_COMPARE_NUMBERS_H
#define TP_COMPARE_NUMBERS_H

#include "metric/tally.h"
#include "tensor/tensor.h"

bool tp_type_fits_float(tp_type type);
bool tp_type_is_decodable(tp_type type);

/* At most TP_TALLY_CHUNK values, in whole blocks of a decodable type. */
void tp_numbers_decode(tp_type type, const void *stored, tp_number *numbers, size_t count);

/* At most TP_TALLY_CHUNK values of a decodable tensor. `first` starts a block. */
int tp_numbers_read(const tp_tensor *tensor, uint64_t first, size_t count, tp_number *numbers,
                    tp_worker *worker, tp_error *err);

/* The shortest text that tells a value of this type from every other. */
tp_label tp_number_text(tp_type type, tp_number number);

/* The coordinates of the value at `index`, as in "[3, 0, 17]". */
tp_shape tp_shape_locate(const tp_shape *shape, uint64_t index);

#endif
