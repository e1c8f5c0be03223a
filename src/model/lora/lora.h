/* The step of the model stage that brings adapters and their base together. */
#ifndef TP_MODEL_LORA_LORA_H
#define TP_MODEL_LORA_LORA_H

#include "model/checkpoint.h"

/* Comes before the other steps, and replaces `stored` if there is anything to merge: the adapter that
 * lies beside the base, the one that `stored` itself is, and then those of `loras`. */
int tp_checkpoint_merge_adapters(tp_checkpoint *checkpoint, tp_error *err);

/* If `stored` is an adapter, gives it as one for llama.cpp; else leaves `gguf` NULL. */
int tp_checkpoint_to_gguf_adapter(tp_checkpoint *checkpoint, tp_model **gguf, tp_error *err);

#endif
