/* A graph hides a value from a softmax or a maximum by making it hugely negative, and from a minimum by the
 * opposite. A grid that covered such a mask would have no levels left for the real values. More generally, a
 * grid need only cover what the tensor's readers tell apart: RELU makes the same of all that is below 0. */
#ifndef TP_QUANTIZE_TFLITE_MASKS_H
#define TP_QUANTIZE_TFLITE_MASKS_H

#include "quantize/tflite/edit.h"

/* Each by tensor index. */
typedef struct tp_fitted_ranges {
    tp_range *ranges; /* what a grid must cover; infinite where none will do. A constant's is otherwise 0 */
    tp_range *needs;  /* beyond these limits, values are as good as the limits themselves */
    bool *saturates;  /* it holds a mask, which its range leaves out */
} tp_fitted_ranges;

/* For activations of so many levels. */
int tp_masks_fit_ranges(const tp_edit *edit, const tp_calibration *calibration, double levels,
                        tp_fitted_ranges *fitted, tp_error *err);

/* For rules that know no masks: a mismatch if the graph has one, other than padding with the lowest float. */
int tp_masks_refuse(const tp_edit *edit, const tp_calibration *calibration, tp_error *err);

#endif
