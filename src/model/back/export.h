/* A GGUF file as a Hugging Face folder: its architecture's recipe, run backward. docs/gguf-to-hf.md has the
 * details. */
#ifndef TP_MODEL_BACK_EXPORT_H
#define TP_MODEL_BACK_EXPORT_H

#include "format/format.h"
#include "model/back/files.h"

int tp_hf_from_gguf(tp_hf_export *export, tp_error *err);

/* Plans the files, in the folder of tp_writer_add_model(). */
int tp_hf_write_files(const tp_hf_export *export, tp_writer *writer, const char *folder, tp_error *err);

#endif
