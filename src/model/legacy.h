/* The settings that a legacy ggml file does not store: epsilon, context length and the rope's base. */
#ifndef TP_MODEL_LEGACY_H
#define TP_MODEL_LEGACY_H

#include "model/checkpoint.h"

/* Corrects the keys that tp_ggml_to_llama() gave `gguf` by what lies beside the file, or by its name. Refuses
 * a file that may as well be LLaMA 1 as Llama 2. */
int tp_settle_legacy_keys(tp_checkpoint *checkpoint, tp_model *gguf, tp_error *err);

#endif
