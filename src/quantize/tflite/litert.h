/* Integer models by LiteRT's rules. */
#ifndef TP_QUANTIZE_TFLITE_LITERT_H
#define TP_QUANTIZE_TFLITE_LITERT_H

#include "quantize/tflite/config.h"
#include "quantize/tflite/edit.h"

/* Sets a layer's type in `config` to F32 where it has to stay float. `needs` is as in tp_fitted_ranges. */
int tp_litert_quantize(tp_edit *edit, const tp_calibration *calibration, tp_edge_config *config,
                       const tp_range **needs, tp_error *err);

#endif
