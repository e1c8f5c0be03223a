#include "quantize/gguf/network.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "format/gguf/gguf.h"
#include "quantize/gguf/linear.h"

static tp_role role_of(const tp_tensor *tensor)
{
    static const struct {
        const char *part;
        tp_role role;
    } roles[] = {
        {"attn_qkv.weight", TP_ROLE_QKV}, {"attn_kv_b.weight", TP_ROLE_VALUE},
        {"attn_v.weight", TP_ROLE_VALUE}, {"attn_k.weight", TP_ROLE_KEY},
        {"attn_q.weight", TP_ROLE_QUERY}, {"attn_output.weight", TP_ROLE_ATTENTION_OUTPUT},
        {"ffn_up", TP_ROLE_UP},           {"ffn_gate", TP_ROLE_GATE},
        {"ffn_down", TP_ROLE_DOWN},
    };
    const char *name = tensor->name;
    if (!tp_llm_is_matrix(tensor))
        return TP_ROLE_KEPT;
    if (!tp_is_linear_weight(tensor))
        return TP_ROLE_UNKNOWN;
    if (strcmp(name, "output.weight") == 0)
        return TP_ROLE_OUTPUT;
    if (strcmp(name, "token_embd.weight") == 0 || strcmp(name, "per_layer_token_embd.weight") == 0)
        return TP_ROLE_EMBEDDING;
    for (size_t i = 0; i < TP_COUNT_OF(roles); i++)
        if (strstr(name, roles[i].part))
            return roles[i].role;
    return TP_ROLE_OTHER;
}

static int compare_weights(const void *a, const void *b)
{
    const tp_weight *x = a, *y = b;
    if (x->in_layer != y->in_layer)
        return x->in_layer ? 1 : -1;
    if (x->layer != y->layer)
        return x->layer < y->layer ? -1 : 1;
    return strcmp(x->tensor->name, y->tensor->name);
}

/* Gives the network a model of its own, with the keys of `from` and the tensors that are listed now. */
static int rebuild_model(tp_arena *arena, const tp_model *from, tp_network *network, tp_error *err)
{
    TP_TRY(tp_model_derive(arena, from, &network->model, err));
    for (size_t i = 0; i < network->count; i++)
        TP_TRY(tp_model_add(network->model, network->weights[i].tensor, err));
    return tp_metadata_merge(&network->model->metadata, &from->metadata, err);
}

int tp_network_open(tp_arena *arena, const tp_model *gguf, tp_network *network, tp_error *err)
{
    *network = (tp_network){.count = gguf->tensors.count};
    network->weights = TP_NEW_ARRAY(arena, tp_weight, network->count);
    if (!network->weights)
        return tp_fail_memory(err);
    for (size_t i = 0; i < network->count; i++) {
        const tp_tensor *tensor = gguf->tensors.items[i];
        uint64_t layer = 0;
        bool in_layer = tp_layer_of_name(tensor->name, &layer) != NULL;
        network->weights[i] = (tp_weight){tensor, .role = role_of(tensor), in_layer, in_layer ? layer : 0, i};
    }
    qsort(network->weights, network->count, sizeof *network->weights, compare_weights);
    return rebuild_model(arena, gguf, network, err);
}

uint64_t tp_network_number(const tp_network *network, const char *suffix, uint64_t otherwise)
{
    uint64_t number;
    return tp_value_u64(tp_gguf_setting(network->model, suffix), 0, &number) ? number : otherwise;
}

static uint64_t count_layers(const tp_network *network)
{
    const tp_weight *last = network->count ? &network->weights[network->count - 1] : NULL;
    uint64_t named = last && last->in_layer ? last->layer + 1 : 0;
    return tp_min(tp_network_number(network, "block_count", named), TP_MAX_TENSORS);
}

void tp_network_survey(tp_network *network)
{
    tp_string architecture = tp_gguf_architecture(network->model);
    uint64_t heads = tp_network_number(network, "attention.head_count", 0);
    uint64_t value_heads = tp_network_number(network, "attention.head_count_kv", heads);
    network->layer_count = count_layers(network);
    network->expert_count = tp_network_number(network, "expert_count", 0);
    network->tied = !tp_model_find(network->model, "output.weight");
    network->shares_values = value_heads && heads / value_heads >= 4;
    network->is_falcon = tp_string_is(architecture, "falcon");
    network->is_70b =
        network->layer_count == 80 &&
        (tp_string_is(architecture, "qwen2") || tp_string_is(architecture, "olmo") ||
         tp_string_is(architecture, "deci") || (tp_string_is(architecture, "llama") && heads != value_heads));
    network->value_count = 0;
    for (size_t i = 0; i < network->count; i++)
        network->value_count +=
            network->weights[i].role == TP_ROLE_VALUE || network->weights[i].role == TP_ROLE_QKV;
}

/* Where each layer goes. */
typedef struct pruning {
    uint64_t before;
    uint64_t after;
    bool *dropped;
    uint64_t *new_number;
} pruning;

static int plan_pruning(const tp_network *network, const char *layers, pruning *plan, tp_error *err)
{
    tp_arena *arena = network->model->arena;
    *plan = (pruning){.before = count_layers(network)};
    plan->dropped = TP_NEW_ARRAY(arena, bool, plan->before);
    plan->new_number = TP_NEW_ARRAY(arena, uint64_t, plan->before);
    if (!plan->dropped || !plan->new_number)
        return tp_fail_memory(err);
    for (const char *at = layers, *end = at; end == layers || *end; at = end + 1) {
        uint64_t layer;
        at += strspn(at, " ");
        end = at + strcspn(at, ",");
        if (!tp_parse_u64((tp_string){at, (size_t)(end - at)}, &layer))
            return tp_fail(err, TP_ERR_ARGUMENT, "--prune-layers takes layer numbers such as 3,4, not '%s'",
                           layers);
        if (layer >= plan->before)
            return tp_fail_input(err,
                                 "%s: cannot prune layer %" PRIu64 ": there are %" PRIu64 ", numbered from 0",
                                 network->model->location, layer, plan->before);
        plan->dropped[layer] = true;
    }
    for (uint64_t layer = 0; layer < plan->before; layer++)
        plan->new_number[layer] = plan->dropped[layer] ? 0 : plan->after++;
    return plan->after ? 0 : tp_fail_input(err, "%s: cannot prune every layer", network->model->location);
}

/* Some architectures have a head count or a width for each layer, and llama.cpp checks the arrays' length. */
static int prune_keys(tp_network *network, const pruning *plan, tp_error *err)
{
    tp_metadata *metadata = &network->model->metadata;
    tp_label prefix = tp_gguf_setting_key(network->model, "");
    for (size_t i = 0; i < metadata->items.count; i++) {
        tp_metadata_item *item = &metadata->items.items[i];
        if (!item->value.is_array || item->value.count != plan->before ||
            !tp_starts_with(item->key, prefix.text) || tp_ends_with(item->key, "dimension_sections"))
            continue;
        size_t size = tp_value_size(item->value.type);
        char *kept = tp_arena_alloc(metadata->arena, plan->after, size);
        if (!kept)
            return tp_fail_memory(err);
        for (uint64_t layer = 0; layer < plan->before; layer++)
            if (!plan->dropped[layer])
                memcpy(kept + plan->new_number[layer] * size, (const char *)item->value.data + layer * size,
                       size);
        item->value.data = kept;
        item->value.count = plan->after;
    }
    return tp_metadata_set_u32(metadata, tp_gguf_setting_key(network->model, "block_count").text,
                               (uint32_t)plan->after, err);
}

int tp_network_prune(tp_network *network, const char *layers, tp_error *err)
{
    tp_arena *arena = network->model->arena;
    pruning plan;
    TP_TRY(plan_pruning(network, layers, &plan, err));
    size_t kept = 0;
    for (size_t i = 0; i < network->count; i++) {
        tp_weight weight = network->weights[i];
        if (weight.in_layer && weight.layer < plan.before) {
            if (plan.dropped[weight.layer])
                continue;
            const char *rest = tp_layer_of_name(weight.tensor->name, &weight.layer);
            weight.layer = plan.new_number[weight.layer];
            const char *name = tp_arena_printf(arena, "blk.%" PRIu64 ".%s", weight.layer, rest);
            TP_TRY(name ? tp_tensor_rename(arena, weight.tensor, name, &weight.tensor, err)
                        : tp_fail_memory(err));
        }
        network->weights[kept++] = weight;
    }
    network->count = kept;
    TP_TRY(rebuild_model(arena, network->model, network, err));
    return prune_keys(network, &plan, err);
}
