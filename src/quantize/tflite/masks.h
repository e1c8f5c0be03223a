/* A graph hides a value from a softmax or a maximum by making it hugely negative, and from a minimum by the
 * opposite. A grid that covered such a mask would have no levels left for the real values. */
#ifndef TP_QUANTIZE_TFLITE_MASKS_H
#define TP_QUANTIZE_TFLITE_MASKS_H

#include "quantize/tflite/edit.h"

/* The calibration's ranges, but that of each masked tensor is narrowed to what matters, so that the mask
 * saturates. Where that cannot be done the range is infinite. NULL when memory runs out. */
tp_range *tp_masks_fit_ranges(const tp_edit *edit, const tp_calibration *calibration);

/* For rules that know no masks: a mismatch if the graph has one, other than padding with the lowest float. */
int tp_masks_refuse(const tp_edit *edit, const tp_calibration *calibration, tp_error *err);

#endif
