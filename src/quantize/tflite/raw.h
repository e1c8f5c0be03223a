/* An input that has not met a layer yet may be an id, a year or a price, and so need all its digits. */
#ifndef TP_QUANTIZE_TFLITE_RAW_H
#define TP_QUANTIZE_TFLITE_RAW_H

#include "quantize/tflite/edit.h"

typedef struct tp_raw_use {
    bool is_raw;          /* an input, or one that was only moved, scaled or shifted */
    bool feeds_layer;     /* it goes into a product with weights */
    bool becomes_integer; /* it is raw, and goes into a CAST to an integer: Keras takes ids as floats */
} tp_raw_use;

/* By tensor index. NULL when memory runs out. */
tp_raw_use *tp_raw_trace(const tp_edit *edit);

#endif
