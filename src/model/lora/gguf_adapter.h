/* An adapter for llama.cpp's --lora. */
#ifndef TP_MODEL_LORA_GGUF_ADAPTER_H
#define TP_MODEL_LORA_GGUF_ADAPTER_H

#include "model/checkpoint.h"
#include "model/lora/adapter.h"

/* Refuses what only a merge can express. Of the base's weights, it reads only those that the adapter saved
 * too. */
int tp_lora_to_gguf(tp_checkpoint *base, const tp_adapter *adapter, tp_model **gguf, tp_error *err);

#endif
