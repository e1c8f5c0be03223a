#ifndef TP_FORMAT_TFLITE_OPEN_H
#define TP_FORMAT_TFLITE_OPEN_H

#include "format/tflite/tflite.h"

/* Opens a model that must be circle or TFLite, and starts a writer that will not replace it. */
int tp_circle_open(tp_arena *arena, const char *location, const tp_context *context, const tp_circle **circle,
                   tp_writer *writer, tp_error *err);

#endif
