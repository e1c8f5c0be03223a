/* Which tensors of a GGUF are known to be the matrices of linear layers, or tables of embeddings. llama.cpp
 * can run only those in a quantized type: a table that it adds or multiplies by value for value, or a
 * convolution's kernel, makes it abort. */
#ifndef TP_QUANTIZE_GGUF_LINEAR_H
#define TP_QUANTIZE_GGUF_LINEAR_H

#include "tensor/tensor.h"

/* For a tensor that tp_llm_is_matrix() accepts. */
bool tp_is_linear_weight(const tp_tensor *tensor);

#endif
