/* The model that PEFT's merge_and_unload() would give, as lazy tensors. */
#ifndef TP_MODEL_LORA_MERGE_H
#define TP_MODEL_LORA_MERGE_H

#include "model/checkpoint.h"
#include "model/lora/adapter.h"

/* Replaces the checkpoint's `stored`, and notes what its config must now say. Uses up the adapter. */
int tp_lora_merge(tp_checkpoint *checkpoint, const tp_adapter *adapter, tp_error *err);

#endif
