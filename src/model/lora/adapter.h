/* A LoRA adapter as PEFT saves it: adapter_config.json, and tensors named base_model.model.MODULE.ENDING. */
#ifndef TP_MODEL_LORA_ADAPTER_H
#define TP_MODEL_LORA_ADAPTER_H

#include "tensor/model.h"

#define TP_ADAPTER_CONFIG "adapter_config.json"

/* A matrix or a vector of an adapter, in an eighth of a tensor's memory. An adapter on every expert of a
 * large model has 280,000. */
typedef struct tp_lora_part {
    const tp_source *source; /* NULL unless it is stored as it is */
    union {
        uint64_t offset;         /* in that source */
        const tp_tensor *tensor; /* without one */
    };
    uint64_t rows, columns; /* a vector has one column */
    tp_type type;
} tp_lora_part;

typedef struct tp_lora_module {
    const char *name;          /* in the loaded model, which may differ from the checkpoint's */
    const tp_lora_part *a, *b; /* [rank, in] and [out, rank]; for experts, the rank counts them all */
    bool is_embedding;
    const tp_lora_part *magnitude;  /* of DoRA */
    const tp_lora_part *token_rows; /* of trainable tokens; such a module has nothing else */
} tp_lora_module;

int tp_lora_part_open(tp_arena *arena, const tp_lora_part *part, const tp_tensor **tensor, tp_error *err);

typedef struct tp_adapter {
    tp_model *model;
    const tp_json *config;
    tp_arena *listing; /* holds the modules and their names, but not their parts; a merge empties it */
    TP_VECTOR(tp_lora_module) modules;
    TP_VECTOR(const tp_tensor *) saved; /* whole tensors that replace the base's, named without the prefix */
} tp_adapter;

/* Whether these tensors are an adapter's, with its config beside them. */
bool tp_is_adapter(tp_model *model);

/* Refuses an adapter of another kind, or one that cannot be merged. The model's tensors may be dropped
 * afterwards. */
int tp_adapter_read(tp_arena *arena, tp_model *model, tp_adapter *adapter, tp_error *err);

/* `location` is a folder, the weights in one, or an hf: name. */
int tp_adapter_load(tp_arena *arena, const char *location, const tp_context *context, tp_adapter *adapter,
                    tp_error *err);

/* The factor of B A for the module or parameter with this name. */
int tp_adapter_scale(const tp_adapter *adapter, const char *name, uint64_t rank, float *scale, tp_error *err);

/* Whether `name` ends in one of the config's list `setting`, such as "modules_to_save". */
bool tp_adapter_lists(const tp_adapter *adapter, const char *setting, const char *name);

#endif
