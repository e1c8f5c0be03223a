/* Where quantized models go. */
#ifndef TP_QUANTIZE_NAMING_H
#define TP_QUANTIZE_NAMING_H

#include "tensor/model.h"

/* The file for the output called `label`, where `out` is as in tp_quantize(). With `several`, `out` is a
 * folder whether it exists or not. */
int tp_quantize_output_path(tp_arena *arena, const tp_model *source, const char *out, const char *label,
                            bool several, const char **path, tp_error *err);

#endif
