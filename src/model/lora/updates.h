/* Which tensors of a checkpoint an adapter's modules mean, and what each adds to them. */
#ifndef TP_MODEL_LORA_UPDATES_H
#define TP_MODEL_LORA_UPDATES_H

#include "model/lora/adapter.h"
#include "model/lora/low_rank.h"

/* A checkpoint's tensors, found by the names that a loaded model has. The list can be changed. */
typedef struct tp_lora_base {
    tp_arena *arena;
    const tp_model *model;
    const tp_json *config; /* may be NULL */
    TP_VECTOR(const tp_tensor *) tensors;
    tp_map index;
} tp_lora_base;

int tp_lora_base_open(tp_arena *arena, const tp_model *model, const tp_json *config, tp_lora_base *base,
                      tp_error *err);
int tp_lora_base_add(tp_lora_base *base, const tp_tensor *tensor, tp_error *err);

/* The place of MODULE.ENDING in the list, or SIZE_MAX. `ending` starts with its dot, or is "". */
int tp_lora_base_find(const tp_lora_base *base, const char *module, const char *ending, size_t *place,
                      tp_error *err);

/* The token embedding and the output layer; SIZE_MAX where there is none, as of a tied output. */
size_t tp_lora_base_embedding(const tp_lora_base *base);
size_t tp_lora_base_head(const tp_lora_base *base);

/* A model of the list as it is now. */
int tp_lora_base_model(const tp_lora_base *base, tp_model **model, tp_error *err);

typedef struct tp_lora_update {
    size_t place; /* in the base's list */
    tp_low_rank low_rank;
} tp_lora_update;

typedef TP_VECTOR(tp_lora_update) tp_lora_updates;

/* Fails if a module has no tensor in the base, or one of another shape. */
int tp_lora_find_updates(const tp_lora_base *base, const tp_adapter *adapter, tp_lora_updates *updates,
                         tp_error *err);

#define TP_LORA_OTHER_BASE "the adapter was made for another base model"

#endif
