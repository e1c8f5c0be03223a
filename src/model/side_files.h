/* What makes a folder of weights loadable: its config, tokenizer and code. */
#ifndef TP_MODEL_SIDE_FILES_H
#define TP_MODEL_SIDE_FILES_H

#include "format/format.h"
#include "model/checkpoint.h"

/* Adds copies in `folder` to the writer, if the source is a model's folder. config.json is kept true to the
 * checkpoint's values, and to their new `type` unless that is TP_TYPE_NONE. */
int tp_copy_side_files(tp_writer *writer, const tp_checkpoint *checkpoint, const char *folder, tp_type type,
                       tp_error *err);

#endif
