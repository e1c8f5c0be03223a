/* A packed layer's own codes and scales in the blocks of ggml, so that a GGUF rounds nothing again. */
#ifndef TP_MODEL_PACKED_BLOCKS_H
#define TP_MODEL_PACKED_BLOCKS_H

#include "model/packed/layer.h"

/* Leaves `tensor` NULL if no type of ggml can hold them. */
int tp_packed_to_blocks(const tp_packed_layer *layer, const tp_tensor **tensor);

#endif
