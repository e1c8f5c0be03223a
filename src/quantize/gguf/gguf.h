/* tp_quantize() for a job that has the model open already. */
#ifndef TP_QUANTIZE_GGUF_GGUF_H
#define TP_QUANTIZE_GGUF_GGUF_H

#include "tensor/model.h"
#include "tensorpress/quantize.h"

/* `source` is as tp_model_load() gave it, in any format that tp_checkpoint_to_gguf() takes. */
int tp_quantize_model(tp_model *source, const char *out, const tp_quantize_options *options,
                      const tp_context *context, tp_quantize_result **result, tp_error *err);

#endif
