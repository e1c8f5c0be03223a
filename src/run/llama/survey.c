#include "run/llama/survey.h"

#include <stdio.h>

#include "model/to_gguf.h"

enum {
    TOKENS = 2,
    /* The statistics file appends ".in_sum2" to a name, within GGUF's 63 bytes. */
    LONGEST_NAME = 55
};

typedef struct traced_weight {
    const tp_tensor *tensor;
    uint32_t events;
    uint64_t rows;
    uint64_t signature; /* of the inputs of all its products */
} traced_weight;

typedef struct tracing {
    tp_arena *arena;
    TP_VECTOR(traced_weight) weights;
    TP_VECTOR(tp_llama_tap) taps;
    TP_VECTOR(size_t) order; /* of each weight's first product */
} tracing;

tp_llama_tap tp_tap_of(const char *weight)
{
    tp_llama_tap tap = {0};
    (void)snprintf(tap.weight, sizeof tap.weight, "%s", weight);
    return tap;
}

static bool makes_values(const char *weight)
{
    return strstr(weight, ".attn_v.") || strstr(weight, ".attn_qkv.") || strstr(weight, ".attn_kv_");
}

static int on_product(void *user, const tp_llama_input *input, tp_error *err)
{
    tracing *trace = user;
    const tp_llama_event *event = &input->event;
    traced_weight *weight = &trace->weights.items[event->tap];
    if (event->length != tp_tensor_row_length(weight->tensor))
        return tp_tensor_fail(weight->tensor, err, TP_ERR_UNSUPPORTED, "llama.cpp gives it %u inputs",
                              event->length);
    weight->rows += event->use_count ? event->use_count : event->row_count;
    weight->signature = weight->signature * 0x9E3779B97F4A7C15ULL + event->identity;
    return weight->events++ ? 0 : TP_PUSH(trace->arena, &trace->order, err, event->tap);
}

static int trace_products(tp_llama *llama, tracing *trace, tp_error *err)
{
    const tp_model *gguf = llama->model->gguf;
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        const tp_tensor *tensor = gguf->tensors.items[i];
        if (!tp_llm_is_matrix(tensor) || tensor->shape.rank > 3 || tp_tensor_row_length(tensor) < 2 ||
            strlen(tensor->name) > LONGEST_NAME)
            continue;
        TP_TRY(TP_PUSH(trace->arena, &trace->weights, err, (traced_weight){.tensor = tensor}));
        TP_TRY(TP_PUSH(trace->arena, &trace->taps, err, tp_tap_of(tensor->name)));
    }
    tp_llama_slot slots[TOKENS];
    tp_llama_fill_slots(slots, (const int32_t[TOKENS]){0}, TOKENS, 0, 0);
    tp_llama_batch batch = {.decoding = {TOKENS, (uint32_t)trace->taps.count, .action = TP_LLAMA_TRACE},
                            .slots = slots,
                            .taps = trace->taps.items,
                            .on_event = on_product,
                            .user = trace};
    return tp_llama_decode(llama, &batch, err);
}

static int add_idle(const tracing *trace, tp_survey *survey, tp_error *err)
{
    for (const traced_weight *weight = trace->weights.items; weight < TP_END(&trace->weights); weight++) {
        const tp_tensor *tensor = weight->tensor;
        if (weight->events || !tp_starts_with(tensor->name, "blk."))
            continue;
        tp_statistics_input *input = &survey->inputs[survey->count + survey->idle_count++];
        *input =
            (tp_statistics_input){.length = tp_tensor_row_length(tensor), .experts = tp_expert_count(tensor)};
        TP_TRY(TP_PUSH(trace->arena, &input->weights, err, tensor->name));
    }
    return 0;
}

int tp_survey_take(tp_llama *llama, tp_arena *arena, tp_survey *survey, tp_error *err)
{
    tracing trace = {.arena = arena};
    TP_TRY(trace_products(llama, &trace, err));
    size_t count = trace.order.count;
    if (count == 0)
        return tp_fail_input(err, "%s: llama.cpp multiplies by none of its matrices",
                             llama->model->gguf->location);
    *survey = (tp_survey){0, TP_NEW_ARRAY(arena, tp_statistics_input, trace.weights.count),
                          TP_NEW_ARRAY(arena, tp_input_use, count), count, 0};
    if (!survey->inputs || !survey->uses)
        return tp_fail_memory(err);

    tp_map seen = {0};
    for (size_t i = 0; i < count; i++) {
        traced_weight *weight = &trace.weights.items[trace.order.items[i]];
        const tp_tensor *tensor = weight->tensor;
        uint64_t experts = tp_expert_count(tensor);
        weight->signature += experts;
        tp_string key = {(const char *)&weight->signature, sizeof weight->signature};
        size_t index = survey->count;
        if (!tp_map_find(&seen, key, &index)) {
            TP_TRY(tp_map_put(arena, &seen, key, survey->count++, err));
            survey->inputs[index] =
                (tp_statistics_input){.length = tp_tensor_row_length(tensor), .experts = experts};
            survey->uses[index] = (tp_input_use){weight->events, (double)weight->rows / TOKENS, 0, false};
        }
        tp_input_use *use = &survey->uses[index];
        use->work += use->per_token * (double)tensor->count / (double)experts;
        survey->inputs[index].repeats_first_token |= experts == 1 && makes_values(tensor->name);
        use->is_output = i == count - 1 && tensor->shape.dims[0] == llama->facts.vocabulary;
        TP_TRY(TP_PUSH(arena, &survey->inputs[index].weights, err, tensor->name));
    }
    return add_idle(&trace, survey, err);
}
