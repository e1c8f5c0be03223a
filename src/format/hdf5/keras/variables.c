#include "format/hdf5/keras/keras.h"

#include <fnmatch.h>

#include "base/checked.h"

typedef struct layout {
    const char *kind; /* a pattern */
    const char *names;
    bool has_optional; /* the last may be missing */
    bool is_quantized; /* the first is int8 */
    const char *needs; /* a flag of the config, where the count cannot tell */
} layout;

#define CELL "kernel recurrent_kernel bias", .has_optional = true
#define LINEAR "kernel bias", .has_optional = true

/* The first that fits counts. */
static const layout layouts[] = {
    {"dense", LINEAR},
    {"einsum_dense", LINEAR},
    {"conv?d", LINEAR},
    {"conv?d_transpose", LINEAR},
    {"depthwise_conv?d", LINEAR},
    {"separable_conv?d", "depthwise_kernel pointwise_kernel bias", .has_optional = true},
    {"*dense", "kernel bias kernel_scale", .is_quantized = true},
    {"*dense", "kernel kernel_scale", .is_quantized = true},
    {"embedding", .names = "embeddings"},
    {"embedding", "embeddings embeddings_scale", .is_quantized = true},
    {"reversible_embedding", "embeddings reverse_embeddings", .has_optional = true},
    {"lstm_cell", CELL},
    {"gru_cell", CELL},
    {"simple_rnn_cell", CELL},
    {"conv_lstm_cell", CELL},
    {"batch_normalization", .names = "gamma beta moving_mean moving_variance"},
    {"batch_normalization", .names = "moving_mean moving_variance"},
    {"batch_normalization", "gamma moving_mean moving_variance", .needs = "scale"},
    {"batch_normalization", "beta moving_mean moving_variance", .needs = "center"},
    {"layer_normalization", .names = "gamma beta"},
    {"layer_normalization", "gamma", .needs = "scale"},
    {"layer_normalization", "gamma", .needs = "rms_scaling"},
    {"layer_normalization", "beta", .needs = "center"},
    {"group_normalization", .names = "gamma beta"},
    {"group_normalization", "gamma", .needs = "scale"},
    {"group_normalization", "beta", .needs = "center"},
    {"rms_normalization", .names = "scale"},
    {"normalization", .names = "mean variance count"},
    {"p_re_lu", .names = "alpha"},
    {"additive_attention", .names = "scale"},
    {"attention", .names = "scale concat_score_weight"},
    {"attention", "scale", .needs = "use_scale"},
};

static const layout *find_layout(const tp_keras_variables *v, const char *kind)
{
    for (const layout *l = layouts; kind && l < layouts + TP_COUNT_OF(layouts); l++) {
        size_t count = 1;
        for (const char *at = l->names; *at; at++)
            count += *at == ' ';
        if (fnmatch(l->kind, kind, 0) == 0 && (v->count == count || v->count + l->has_optional == count) &&
            (l->is_quantized ? v->first->type == TP_TYPE_I8 : tp_type_is_float(v->first->type)) &&
            (!l->needs || tp_json_bool(tp_json_get(v->config, l->needs), false)))
            return l;
    }
    return NULL;
}

/* The file has no class for a layer that an attribute holds, as in attention and recurrent layers. */
static const char *guess_kind(const tp_keras_variables *v)
{
    if (v->first->shape.rank < 2)
        return NULL;
    if (strcmp(v->attribute, "cell") == 0 && v->second && v->second->shape.rank == v->first->shape.rank)
        return "lstm_cell";
    bool has_bias = v->count == 2 && v->second && v->second->shape.rank == 1 &&
                    v->second->count == tp_tensor_row_length(v->first) && v->first->type != TP_TYPE_I8;
    return has_bias || tp_ends_with(v->attribute, "_dense") ? "dense" : NULL;
}

tp_string tp_keras_variable_name(const tp_keras_variables *variables, uint64_t number)
{
    if (!variables->first || number >= variables->count)
        return (tp_string){0};
    /* A layer that the user did not name is named after its class. */
    const layout *found = find_layout(variables, variables->kind ? variables->kind : variables->name);
    if (!found && !variables->kind)
        found = find_layout(variables, guess_kind(variables));
    const char *name = found ? found->names : "";
    for (; found && number; number--)
        name += strcspn(name, " ") + 1;
    return (tp_string){name, strcspn(name, " ")};
}
