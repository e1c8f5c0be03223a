/* What makes a folder of weights loadable: its config, tokenizer and code. */
#ifndef TP_MODEL_SIDE_FILES_H
#define TP_MODEL_SIDE_FILES_H

#include "format/format.h"

/* How config.json must change to stay true. */
typedef struct tp_config_changes {
    tp_type type;     /* of the weights, or TP_TYPE_NONE */
    bool dequantized; /* FP8 scales were applied */
} tp_config_changes;

/* Adds copies in `folder` to the writer, if the source is a model's folder. */
int tp_copy_side_files(tp_writer *writer, const tp_model *source, const char *folder,
                       tp_config_changes changes, tp_error *err);

#endif
