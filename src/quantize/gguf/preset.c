#include "quantize/gguf/preset.h"

#include "kernel/kernels.h"
#include "tensorpress/quantize.h"

int tp_quantize_preset_name(const char *word, const char **name, tp_error *err)
{
    const tp_preset *preset;
    const char *spelling;
    TP_TRY(tp_preset_find(word, &preset, &spelling, err));
    *name = preset->name;
    return 0;
}

/* The first and the last eighth of the layers, and every third one between. */
static bool gets_more_bits(uint64_t index, uint64_t count)
{
    return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
}

/* Each of the next functions gives TP_TYPE_NONE where the preset's base type stands. */

static tp_type value_type(tp_file_type preset, const tp_network *network, uint64_t index)
{
    switch (preset) {
    case TP_FILE_Q2_K:
        return network->shares_values ? TP_TYPE_Q4_K : TP_TYPE_Q3_K;
    case TP_FILE_Q2_K_S:
    case TP_FILE_IQ3_XS:
    case TP_FILE_IQ3_S:
        return network->shares_values ? TP_TYPE_Q4_K : TP_TYPE_NONE;
    case TP_FILE_IQ3_XXS:
        if (network->shares_values)
            return TP_TYPE_Q4_K;
        return network->has_importance ? TP_TYPE_NONE : TP_TYPE_IQ3_S;
    case TP_FILE_IQ3_M:
        return TP_TYPE_Q4_K;
    case TP_FILE_Q3_K_M:
        return index < 2 ? TP_TYPE_Q5_K : TP_TYPE_Q4_K;
    case TP_FILE_Q3_K_L:
        return TP_TYPE_Q5_K;
    case TP_FILE_Q4_K_S:
        return index < 4 ? TP_TYPE_Q5_K : TP_TYPE_NONE;
    case TP_FILE_Q4_K_M:
    case TP_FILE_Q5_K_M:
        return gets_more_bits(index, network->value_count) ? TP_TYPE_Q6_K : TP_TYPE_NONE;
    case TP_FILE_IQ4_NL:
    case TP_FILE_IQ4_XS:
        return network->shares_values ? TP_TYPE_Q5_K : TP_TYPE_NONE;
    default:
        return TP_TYPE_NONE;
    }
}

static tp_type early_down_type(tp_file_type preset, bool has_importance)
{
    switch (preset) {
    case TP_FILE_Q4_0:
        return has_importance ? TP_TYPE_Q4_1 : TP_TYPE_NONE;
    case TP_FILE_Q5_0:
        return has_importance ? TP_TYPE_Q5_1 : TP_TYPE_NONE;
    case TP_FILE_Q2_K_S:
    case TP_FILE_IQ3_M:
        return TP_TYPE_Q4_K;
    case TP_FILE_Q4_K_S:
        return TP_TYPE_Q5_K;
    case TP_FILE_IQ4_NL:
    case TP_FILE_IQ4_XS:
        return has_importance ? TP_TYPE_NONE : TP_TYPE_Q5_K;
    default:
        return TP_TYPE_NONE;
    }
}

static tp_type down_type(tp_file_type preset, const tp_network *network, uint64_t layer)
{
    bool earliest = layer < network->layer_count / 16, more = gets_more_bits(layer, network->layer_count);
    bool lean = network->is_falcon;
    if (preset == TP_FILE_Q2_K)
        return TP_TYPE_Q3_K;
    if (preset == TP_FILE_Q3_K_M && earliest)
        return TP_TYPE_Q5_K;
    if (preset == TP_FILE_Q3_K_M)
        return more || !lean ? TP_TYPE_Q4_K : TP_TYPE_NONE;
    if (preset == TP_FILE_Q3_K_L)
        return lean ? TP_TYPE_Q4_K : TP_TYPE_Q5_K;
    if (preset == TP_FILE_Q4_K_M && more)
        return earliest || !lean ? TP_TYPE_Q6_K : TP_TYPE_Q5_K;
    if (preset == TP_FILE_Q5_K_M && more)
        return TP_TYPE_Q6_K;
    if (preset == TP_FILE_IQ3_M && more && network->expert_count == 8)
        return TP_TYPE_Q4_K;
    if (preset == TP_FILE_IQ3_XXS && !network->has_importance)
        return layer < network->layer_count / 8 ? TP_TYPE_Q4_K : TP_TYPE_Q3_K;
    if (layer >= network->layer_count / 8 || (preset == TP_FILE_Q4_K_S && lean))
        return TP_TYPE_NONE;
    return early_down_type(preset, network->has_importance);
}

static tp_type attention_output_type(tp_file_type preset, const tp_network *network)
{
    if (network->is_falcon)
        return preset == TP_FILE_Q3_K_L ? TP_TYPE_Q4_K : TP_TYPE_NONE;
    bool eight = network->expert_count == 8;
    switch (preset) {
    case TP_FILE_Q2_K:
        return eight ? TP_TYPE_Q5_K : TP_TYPE_Q3_K;
    case TP_FILE_IQ3_XXS:
        return eight ? TP_TYPE_Q5_K : TP_TYPE_IQ3_S;
    case TP_FILE_IQ3_M:
    case TP_FILE_Q3_K_M:
        return eight ? TP_TYPE_Q5_K : TP_TYPE_Q4_K;
    case TP_FILE_Q3_K_L:
        return eight ? TP_TYPE_NONE : TP_TYPE_Q5_K;
    case TP_FILE_IQ3_XS:
    case TP_FILE_IQ3_S:
    case TP_FILE_Q3_K_S:
    case TP_FILE_Q4_K_S:
    case TP_FILE_Q4_K_M:
    case TP_FILE_IQ4_NL:
    case TP_FILE_IQ4_XS:
        return eight ? TP_TYPE_Q5_K : TP_TYPE_NONE;
    default:
        return TP_TYPE_NONE;
    }
}

static tp_type query_or_key_type(tp_file_type preset)
{
    if (preset == TP_FILE_IQ3_XS)
        return TP_TYPE_IQ3_XXS;
    return preset == TP_FILE_IQ3_XXS ? TP_TYPE_IQ2_S : TP_TYPE_NONE;
}

static tp_type gate_or_up_type(tp_file_type preset, const tp_network *network, uint64_t layer)
{
    bool in_the_middle = layer >= network->layer_count / 8 && layer < 7 * network->layer_count / 8;
    return preset == TP_FILE_IQ3_XS && in_the_middle ? TP_TYPE_IQ3_XXS : TP_TYPE_NONE;
}

/* The presets of IQ1 and IQ2 have rules of their own, which give this type to what matters more. */
static tp_type raised_type(tp_file_type preset)
{
    switch (preset) {
    case TP_FILE_IQ1_S:
    case TP_FILE_IQ1_M:
    case TP_FILE_IQ2_XXS:
    case TP_FILE_IQ2_XS:
        return TP_TYPE_Q2_K;
    case TP_FILE_IQ2_S:
    case TP_FILE_IQ2_M:
        return TP_TYPE_IQ3_S;
    default:
        return TP_TYPE_NONE;
    }
}

static tp_type embedding_type(tp_file_type preset)
{
    if (preset == TP_FILE_TQ1_0 || preset == TP_FILE_TQ2_0)
        return TP_TYPE_Q4_K;
    return preset == TP_FILE_IQ3_XXS ? TP_TYPE_IQ3_S : raised_type(preset);
}

static tp_type output_type(const tp_preset *preset, const tp_network *network, const tp_tensor *tensor)
{
    bool odd_rows = tp_tensor_row_length(tensor) % tp_type_block_length(preset->base) != 0;
    if (preset->base == TP_TYPE_Q8_0 || network->is_falcon || odd_rows)
        return TP_TYPE_Q8_0;
    return raised_type(preset->file_type) || preset->file_type == TP_FILE_IQ3_XXS ? TP_TYPE_Q5_K
                                                                                  : TP_TYPE_Q6_K;
}

static tp_type layer_type_below_3_bits(tp_preset_walk *walk, tp_role role)
{
    const tp_network *network = walk->network;
    tp_file_type preset = walk->preset->file_type;
    tp_type raised = raised_type(preset);
    switch (role) {
    case TP_ROLE_QKV:
    case TP_ROLE_VALUE:
        return network->shares_values || network->expert_count >= 4 ? TP_TYPE_Q4_K : raised;
    case TP_ROLE_KEY:
        return network->expert_count == 8 ? TP_TYPE_Q4_K : TP_TYPE_NONE;
    case TP_ROLE_DOWN:
        return walk->downs_seen++ < network->layer_count / 8 ? raised : TP_TYPE_NONE;
    case TP_ROLE_ATTENTION_OUTPUT:
        if (network->expert_count == 8)
            return TP_TYPE_Q5_K;
        if (preset == TP_FILE_IQ1_S || preset == TP_FILE_IQ1_M)
            return TP_TYPE_IQ2_XXS;
        return raised == TP_TYPE_IQ3_S ? raised : TP_TYPE_NONE;
    default:
        return TP_TYPE_NONE;
    }
}

/* With experts a layer may have several matrices of one role. Without, they are counted. */
static uint64_t layer_of(const tp_network *network, const tp_weight *weight, uint64_t *seen)
{
    return network->expert_count > 1 ? weight->layer : (*seen)++;
}

static tp_type type_by_role(tp_preset_walk *walk, const tp_weight *weight)
{
    const tp_network *network = walk->network;
    tp_file_type preset = walk->preset->file_type;
    tp_type base = walk->preset->base;
    if (walk->preset->wide_ends && (weight->role == TP_ROLE_EMBEDDING || weight->role == TP_ROLE_OUTPUT))
        return TP_TYPE_Q8_0;
    if (tp_weight_is_output(network, weight))
        return output_type(walk->preset, network, weight->tensor);
    if (weight->role == TP_ROLE_EMBEDDING)
        return embedding_type(preset);
    if (raised_type(preset))
        return layer_type_below_3_bits(walk, weight->role);
    switch (weight->role) {
    case TP_ROLE_QKV:
    case TP_ROLE_VALUE: {
        tp_type type = value_type(preset, network, walk->values_seen++);
        type = type ? type : base;
        if (network->expert_count == 8)
            return TP_TYPE_Q8_0;
        return network->is_70b && (type == TP_TYPE_Q3_K || type == TP_TYPE_Q4_K) ? TP_TYPE_Q5_K : type;
    }
    case TP_ROLE_KEY:
        return network->expert_count == 8 ? TP_TYPE_Q8_0 : query_or_key_type(preset);
    case TP_ROLE_QUERY:
        return query_or_key_type(preset);
    case TP_ROLE_GATE:
        return gate_or_up_type(preset, network, layer_of(network, weight, &walk->gates_seen));
    case TP_ROLE_UP:
        return gate_or_up_type(preset, network, layer_of(network, weight, &walk->ups_seen));
    case TP_ROLE_DOWN:
        return down_type(preset, network, layer_of(network, weight, &walk->downs_seen));
    case TP_ROLE_ATTENTION_OUTPUT:
        return attention_output_type(preset, network);
    default:
        return TP_TYPE_NONE;
    }
}

tp_type tp_preset_next_type(tp_preset_walk *walk, const tp_weight *weight)
{
    tp_type base = walk->preset->base;
    if (!tp_type_is_quantized(base))
        return base;
    if (walk->preset->experts_only)
        return tp_expert_count(weight->tensor) > 1 ? base : TP_TYPE_Q8_0;
    tp_type type = type_by_role(walk, weight);
    return type ? type : base;
}

tp_type tp_type_for_rows(tp_type type, uint64_t row_length)
{
    static const tp_type short_blocks[TP_TYPE_COUNT] = {
        [TP_TYPE_TQ1_0] = TP_TYPE_Q4_0, [TP_TYPE_TQ2_0] = TP_TYPE_Q4_0, [TP_TYPE_Q2_K] = TP_TYPE_Q4_0,
        [TP_TYPE_Q3_K] = TP_TYPE_Q4_0,  [TP_TYPE_Q4_K] = TP_TYPE_Q5_0,  [TP_TYPE_Q5_K] = TP_TYPE_Q5_1,
        [TP_TYPE_Q6_K] = TP_TYPE_Q8_0,
    };
    if (row_length % tp_type_block_length(type) == 0)
        return type;
    tp_type shorter = short_blocks[type] ? short_blocks[type] : TP_TYPE_IQ4_NL;
    return row_length % tp_type_block_length(shorter) == 0 ? shorter : TP_TYPE_F16;
}

bool tp_type_needs_importance(tp_type type)
{
    return type == TP_TYPE_IQ1_S || type == TP_TYPE_IQ1_M || type == TP_TYPE_IQ2_XXS ||
           type == TP_TYPE_IQ2_XS || type == TP_TYPE_IQ2_S || type == TP_TYPE_IQ3_XXS;
}

bool tp_weight_needs_importance(const tp_weight *weight, tp_type type, const tp_preset *preset)
{
    if (weight->role == TP_ROLE_EMBEDDING || weight->role == TP_ROLE_OUTPUT)
        return false;
    return tp_type_needs_importance(type) ||
           (type == TP_TYPE_Q2_K && preset && preset->file_type == TP_FILE_Q2_K_S);
}

/* Q8_0 loses too little to be worth the time, except where a large common input multiplies the errors into
 * the logits. */
bool tp_takes_feedback(const tp_weight *weight, tp_type type)
{
    if (type == TP_TYPE_Q8_0 && weight->role != TP_ROLE_OUTPUT && weight->role != TP_ROLE_EMBEDDING)
        return false;
    return type != weight->tensor->type && tp_kernels_get()->rounders[type].lanes;
}
