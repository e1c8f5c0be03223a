/* How constants are stored, as against what they hold: as float16, or sparsely. */
#ifndef TP_QUANTIZE_TFLITE_CONSTANTS_H
#define TP_QUANTIZE_TFLITE_CONSTANTS_H

#include "quantize/tflite/config.h"
#include "quantize/tflite/edit.h"

/* Makes plain float32 constants of those that a DENSIFY or a DEQUANTIZE of float16 unpacks. */
int tp_constants_unpack(tp_edit *edit, tp_error *err);

/* Stores each float constant as float16 behind a DEQUANTIZE, unless that would harm it or a reader's layer is
 * to stay F32. `layers` has an entry for each operator, or is NULL. */
int tp_constants_halve(tp_edit *edit, const tp_precision *layers, tp_error *err);

/* Floats that came sparse go so again, behind a DENSIFY, where that is smaller. */
int tp_constants_keep_sparse(tp_edit *edit, tp_error *err);

#endif
