/* A GGUF-named model as a quantizer sees it: its tensors in layer order, each with its role. */
#ifndef TP_QUANTIZE_GGUF_NETWORK_H
#define TP_QUANTIZE_GGUF_NETWORK_H

#include "model/to_gguf.h"

typedef enum tp_role {
    TP_ROLE_KEPT,    /* not a matrix: keeps its type */
    TP_ROLE_UNKNOWN, /* a matrix, but maybe no linear layer's: keeps its type unless the user names it */
    TP_ROLE_OTHER,
    TP_ROLE_EMBEDDING,
    TP_ROLE_OUTPUT,
    TP_ROLE_QUERY,
    TP_ROLE_KEY,
    TP_ROLE_VALUE,
    TP_ROLE_QKV,
    TP_ROLE_ATTENTION_OUTPUT,
    TP_ROLE_GATE,
    TP_ROLE_UP,
    TP_ROLE_DOWN,
    TP_ROLE_COUNT
} tp_role;

typedef struct tp_weight {
    const tp_tensor *tensor;
    const tp_tensor *importance;            /* [experts, row length], or NULL */
    const struct tp_covariance *covariance; /* of its inputs, or NULL; the importance is its diagonal */
    float sensitivity;                      /* as in run/statistics_file.h; 0 if it was not measured */
    tp_role role;
    bool in_layer;
    uint64_t layer;
    size_t position; /* among the source's tensors */
} tp_weight;

typedef struct tp_network {
    tp_model *model; /* the keys, and the tensors by name */
    tp_weight *weights;
    size_t count;

    uint64_t layer_count;
    uint64_t expert_count;
    uint64_t value_count; /* matrices that make attention's values */
    bool tied;            /* the embedding is the output matrix too */
    bool shares_values;   /* four or more heads have the same keys and values */
    bool is_70b;
    bool is_falcon;
    bool has_importance;
} tp_network;

/* Lists the tensors of `gguf`, and copies its keys. */
int tp_network_open(tp_arena *arena, const tp_model *gguf, tp_network *network, tp_error *err);

/* Drops the layers of a list such as "3,4", and renumbers the rest. */
int tp_network_prune(tp_network *network, const char *layers, tp_error *err);

/* Works out the facts that presets ask about. Comes after every change to the keys or the layers. */
void tp_network_survey(tp_network *network);

/* The number in the key ARCHITECTURE.`suffix`: the first one if each layer has its own, or `otherwise`. */
uint64_t tp_network_number(const tp_network *network, const char *suffix, uint64_t otherwise);

static inline bool tp_weight_is_output(const tp_network *network, const tp_weight *weight)
{
    return weight->role == TP_ROLE_OUTPUT || (weight->role == TP_ROLE_EMBEDDING && network->tied);
}

#endif
