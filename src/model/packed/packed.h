/* Checkpoints whose weights are packed for a server: compressed-tensors, GPTQ, AWQ, bitsandbytes and MLX. */
#ifndef TP_MODEL_PACKED_PACKED_H
#define TP_MODEL_PACKED_PACKED_H

#include "tensor/model.h"

/* The name of the layout that the tensors' names give away, or NULL. */
const char *tp_packed_layout(const tp_model *model);

/* The object of config.json that describes the quantization, or NULL. `config` may be NULL. */
const tp_json *tp_packed_settings(const tp_json *config);

/* Its quant_method, or "": MLX names none. */
const char *tp_packed_method(const tp_json *config);

typedef struct tp_unpacking {
    const tp_json *config;
    bool keeps_codes; /* a weight whose codes fit a block type of ggml gets that type */
    bool has_decoded; /* the result: some weight is F32, and so no longer shows that it was rounded */
    /* The result too, for a model whose original has a row for each input: those weights that are packed that
     * way round as well, in F32. To transpose those of `real` back would take a read for every few codes. */
    tp_model *turned;
} tp_unpacking;

/* A lazy model with a real weight for each packed layer, under the name that transformers gives it. */
int tp_model_unpack(tp_arena *arena, const tp_model *packed, tp_unpacking *unpacking, tp_model **real,
                    tp_error *err);

#endif
