/* Models whose checkpoints are not one matrix, with a row for each output, for each linear layer. Quantized
 * ones are, so those who write them and those who read them go by the same table. */
#ifndef TP_MODEL_PACKED_FAMILIES_H
#define TP_MODEL_PACKED_FAMILIES_H

#include "base/text.h"

/* What transformers makes of a matrix for each expert, in compressed-tensors. */
typedef enum tp_expert_loading {
    TP_JOINS_EXPERTS,
    TP_MISSES_EXPERTS, /* and leaves its own random */
    TP_KEEPS_EXPERTS_APART
} tp_expert_loading;

/* A model that may hold all experts of a block in two tensors: gate and up in one, and down. */
typedef struct tp_mixture {
    const char *model_type;
    const char *mlx_module; /* that holds the stacks; NULL if mlx-lm has no such model */
    tp_expert_loading loading;
    bool is_published_apart; /* only a checkpoint in transformers' own layout has the two tensors */
    bool is_transposed;      /* as published: [experts, inputs, outputs] */
    bool is_interleaved;     /* gate and up take turns; otherwise each is a half */
    bool has_granite_names;  /* input_linear and output_linear */
    bool is_served_whole;    /* vLLM and SGLang pass over a matrix for each expert */
    bool fails_in_gptqmodel; /* which does so too */
} tp_mixture;

/* NULL for other models. */
const tp_mixture *tp_mixture_of(tp_string model_type);

/* Whether the layers are transformers' Conv1D, which is a linear one transposed. */
bool tp_has_conv1d_layers(tp_string model_type);

/* In such a model, whether a matrix of this name belongs to one. */
bool tp_names_conv1d_weight(const char *name);

#endif
