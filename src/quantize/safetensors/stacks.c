/* mlx-lm holds the experts X.experts.N.up_proj as one tensor X.switch_mlp.up_proj, and for some models stacks
 * only float ones by itself. */
#include <inttypes.h>

#include "base/words.h"
#include "quantize/safetensors/job.h"
#include "tensor/layout.h"

/* For others it has other names, or takes stacked experts as a sign that the norms are converted too. */
static const char *const known_models[] = {"deepseek_v2", "deepseek_v3", "glm4_moe", "kimi_k2",
                                           "mixtral",     "olmoe",       "phimoe",   "qwen2_moe",
                                           "qwen3_5_moe", "qwen3_moe"};

static const struct {
    const char *from, *to;
} renamed[] = {{"w1", "gate_proj"}, {"w2", "down_proj"}, {"w3", "up_proj"}};

static int check_model_type(const tp_serving_job *job, tp_error *err)
{
    tp_string type = tp_serving_model_type(job);
    if (tp_string_is_among(type, TP_WORDS(known_models)))
        return 0;
    return tp_mismatch(job->context, err,
                       "%s: we do not know how mlx-lm names the experts of a '%s' model; use mlx_lm.convert, "
                       "or quantize to GGUF",
                       job->checkpoint.stored->location, type.data);
}

/* The place of an expert's matrix among the layers, or SIZE_MAX. */
static int find_sibling(const tp_serving_job *job, const char *prefix, uint64_t expert, const char *rest,
                        size_t *place, tp_error *err)
{
    const char *name = tp_arena_printf(job->arena, "%sexperts.%" PRIu64 ".%s.weight", prefix, expert, rest);
    if (name && !tp_map_find(&job->matrices->tensor_index, tp_string_of(name), place))
        *place = SIZE_MAX;
    return name ? 0 : tp_fail_memory(err);
}

/* Turns a copy of the first expert's layer, which is at `place`, into that of all, and counts them. */
static int stack(const tp_serving_job *job, tp_layer *layer, size_t place, const char *prefix,
                 const char *rest, size_t *count, tp_error *err)
{
    tp_arena *arena = job->arena;
    TP_VECTOR(tp_input_statistics) statistics = {0};
    TP_VECTOR(const tp_tensor *) parts = {0};
    while (place != SIZE_MAX) {
        const tp_layer *part = &job->layers.items[place];
        if (!tp_shape_equal(&part->tensor->shape, &layer->tensor->shape))
            return tp_tensor_fail(part->tensor, err, TP_ERR_INPUT, "has another shape than the first expert");
        if (part->statistics)
            TP_TRY(TP_PUSH(arena, &statistics, err, *part->statistics));
        TP_TRY(TP_PUSH(arena, &parts, err, part->tensor));
        TP_TRY(find_sibling(job, prefix, parts.count, rest, &place, err));
    }
    for (size_t i = 0; i < TP_COUNT_OF(renamed); i++)
        rest = strcmp(rest, renamed[i].from) == 0 ? renamed[i].to : rest;
    const char *name = tp_arena_printf(arena, "%sswitch_mlp.%s.weight", prefix, rest);
    const tp_shape shape = {3, {parts.count, tp_layer_outputs(layer), tp_tensor_row_length(layer->tensor)}};
    *count += parts.count;
    layer->statistics = statistics.count == parts.count ? statistics.items : NULL;
    layer->module = tp_arena_printf(arena, "%sswitch_mlp.%s", prefix, rest);
    if (!name || !layer->module)
        return tp_fail_memory(err);
    TP_TRY(tp_tensor_concat(arena, parts.items, parts.count, 0, &layer->tensor, err));
    TP_TRY(tp_tensor_reshape(arena, layer->tensor, &shape, &layer->tensor, err));
    return tp_tensor_rename(arena, layer->tensor, name, &layer->tensor, err);
}

int tp_serving_stack_experts(tp_serving_job *job, tp_error *err)
{
    size_t kept = 0, found = 0, stacked = 0;
    tp_layer *layers = TP_NEW_ARRAY(job->arena, tp_layer, job->layers.count);
    if (!layers)
        return tp_fail_memory(err);
    for (size_t i = 0; i < job->layers.count; i++) {
        tp_layer layer = job->layers.items[i];
        uint64_t expert = 0;
        const char *rest, *experts = layer.module ? tp_expert_of_name(layer.module, &expert, &rest) : NULL;
        if (experts && found++ == 0)
            TP_TRY(check_model_type(job, err));
        if (experts && expert > 0)
            continue;
        if (experts) {
            const char *prefix = tp_arena_copy(job->arena, layer.module, (size_t)(experts - layer.module));
            TP_TRY(prefix ? stack(job, &layer, i, prefix, rest, &stacked, err) : tp_fail_memory(err));
        }
        layers[kept++] = layer;
    }
    memcpy(job->layers.items, layers, kept * sizeof *layers);
    job->layers.count = kept;
    return stacked == found ? 0
                            : tp_fail_input(err, "%s: an expert is missing: their numbers have a gap",
                                            job->checkpoint.stored->location);
}
