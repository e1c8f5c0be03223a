/* Hugging Face models as llama.cpp wants them. Each architecture is a recipe in recipes/gguf/;
 * docs/architectures.md describes them. */
#ifndef TP_MODEL_ARCHITECTURE_MAP_H
#define TP_MODEL_ARCHITECTURE_MAP_H

#include "model/checkpoint.h"

/* Whether the config.json beside the weights names a model type that has a recipe. Looks at no tensor. */
bool tp_hf_is_known(tp_checkpoint *checkpoint);

/* For a model that is not known: refuses to pass its bare tensors off as a GGUF if a config.json says that
 * they are a model. */
int tp_hf_check_bare(tp_checkpoint *checkpoint, tp_error *err);

/* A lazy model with GGUF's tensor names and layouts, general.architecture and the architecture's own keys.
 * It is not for running, so it needs no tokenizer, and no mismatch refuses it. Tensors keep their types, but
 * for those that arithmetic changes (scaled FP8, Gemma's norms) or makes (rope factors), which are F32. */
int tp_hf_map_tensors(tp_checkpoint *checkpoint, tp_model **gguf, tp_error *err);

/* The same with general.name and the tokenizer. */
int tp_hf_to_gguf(tp_checkpoint *checkpoint, tp_model **gguf, tp_error *err);

/* The folder's name, or the repository's for .../models--OWNER--NAME/snapshots/HASH. NULL without memory. */
const char *tp_hf_model_name(tp_arena *arena, const char *folder);

#endif
