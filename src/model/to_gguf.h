/* Any language model under GGUF's names. */
#ifndef TP_MODEL_TO_GGUF_H
#define TP_MODEL_TO_GGUF_H

#include "model/checkpoint.h"

#define TP_LLM_FILE_TYPE_KEY "general.file_type"
#define TP_LLM_QUANTIZATION_VERSION_KEY "general.quantization_version"

enum {
    TP_LLM_QUANTIZATION_VERSION = 2
};

/* A GGUF is returned as it is. A legacy ggml file or a Hugging Face model becomes a lazy model that llama.cpp
 * can run: matrices keep their types where GGUF has them, and the tensors that tp_llm_is_matrix() leaves out
 * are F32. */
int tp_checkpoint_to_gguf(tp_checkpoint *checkpoint, tp_model **gguf, tp_error *err);

/* Whether llama.cpp can use this tensor in any type. Norms, biases, routers and the like must stay. */
bool tp_llm_is_matrix(const tp_tensor *tensor);

/* The N of a name that starts "blk.N.", and what follows that. NULL for any other name. */
const char *tp_layer_of_name(const char *name, uint64_t *layer);

/* How many matrices are stacked in a tensor. */
static inline uint64_t tp_expert_count(const tp_tensor *tensor)
{
    return tensor->shape.rank > 2 ? tensor->shape.dims[tensor->shape.rank - 3] : 1;
}

/* Sets the two keys above, with the preset that is named after the type of most of the model's weights. */
int tp_llm_set_file_type(tp_model *gguf, tp_error *err);

#endif
