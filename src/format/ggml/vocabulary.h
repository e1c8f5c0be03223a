#ifndef TP_FORMAT_GGML_VOCABULARY_H
#define TP_FORMAT_GGML_VOCABULARY_H

#include "format/ggml/ggml.h"

/* Sets the tokenizer.ggml keys from a legacy file's tokens. */
int tp_ggml_set_vocabulary(tp_metadata *metadata, const tp_ggml_header *header, const tp_context *context,
                           tp_error *err);

#endif
