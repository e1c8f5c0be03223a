/* Which tensors of a checkpoint an adapter's modules mean, and what each adds to them. */
#ifndef TP_MODEL_LORA_UPDATES_H
#define TP_MODEL_LORA_UPDATES_H

#include "model/lora/adapter.h"

enum {
    TP_LORA_LONGEST_NAME = 1024
};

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
int tp_lora_base_model(tp_arena *arena, const tp_lora_base *base, tp_model **model, tp_error *err);

/* What one module adds to one weight. It holds no tensors, as there may be 140,000 of these. */
typedef struct tp_lora_update {
    const tp_lora_part *a, *b, *magnitude; /* as in the module */
    size_t place;                          /* in the base's list */
    uint64_t experts;                      /* that share the module's rank, or 0 */
    uint64_t expert, first_row, rows;      /* of B, if the weight is one expert's alone; else `rows` is 0 */
    float scale;
    bool is_transposed; /* the weight is stored as [in, out] */
} tp_lora_update;

static inline uint64_t tp_lora_update_rank(const tp_lora_update *update)
{
    return update->a->rows / (update->experts ? update->experts : 1);
}

/* For a weight [rows, columns]. A stack of experts has one more axis in front, and so have both factors. */
typedef struct tp_lora_factors {
    const tp_tensor *left;      /* [rows, rank] */
    const tp_tensor *right;     /* [rank, columns] */
    const tp_tensor *magnitude; /* DoRA: the L2 norm that each output's weights are then given; may be NULL */
} tp_lora_factors;

int tp_lora_update_open(tp_arena *arena, const tp_lora_update *update, tp_lora_factors *factors,
                        tp_error *err);

typedef TP_VECTOR(tp_lora_update) tp_lora_updates;

/* Fails if a module has no tensor in the base, or one of another shape. */
int tp_lora_find_updates(const tp_lora_base *base, const tp_adapter *adapter, tp_lora_updates *updates,
                         tp_error *err);

#define TP_LORA_OTHER_BASE "the adapter was made for another base model"

#endif
