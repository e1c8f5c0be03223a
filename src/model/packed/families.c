#include "model/packed/families.h"

#include "base/checked.h"
#include "base/words.h"

/* clang-format off */
#define GEMMA "experts.switch_glu", TP_MISSES_EXPERTS, .fails_in_gptqmodel = true
#define GRANITE TP_MISSES_EXPERTS, .has_granite_names = true, .fails_in_gptqmodel = true
#define LIKE_QWEN2 "switch_mlp", TP_JOINS_EXPERTS, .is_published_apart = true

static const tp_mixture mixtures[] = {
    {"gemma4", GEMMA},
    {"gemma4_text", GEMMA},
    {"gpt_oss", "experts", TP_MISSES_EXPERTS, .is_transposed = true, .is_interleaved = true, .is_served_whole = true},
    {"granitemoe", "switch_mlp", GRANITE},
    {"granitemoehybrid", "switch_mlp", GRANITE},
    {"granitemoeshared", NULL, GRANITE},
    {"llama4", "experts", TP_KEEPS_EXPERTS_APART, .is_transposed = true},
    {"llama4_text", NULL, TP_KEEPS_EXPERTS_APART, .is_transposed = true},
    {"qwen3_5_moe", "switch_mlp", .loading = TP_JOINS_EXPERTS},
    {"qwen3_5_moe_text", NULL, .loading = TP_JOINS_EXPERTS},
    {"qwen3_vl_moe", "switch_mlp", TP_MISSES_EXPERTS, .is_transposed = true},
    {"deepseek_v2", LIKE_QWEN2},
    {"deepseek_v3", LIKE_QWEN2},
    {"glm4_moe", LIKE_QWEN2},
    {"olmoe", LIKE_QWEN2},
    {"qwen2_moe", LIKE_QWEN2},
    {"qwen3_moe", LIKE_QWEN2},
    {"qwen3_next", NULL, TP_JOINS_EXPERTS, .is_published_apart = true},
};
/* clang-format on */

const tp_mixture *tp_mixture_of(tp_string model_type)
{
    for (size_t i = 0; i < TP_COUNT_OF(mixtures); i++)
        if (tp_string_is(model_type, mixtures[i].model_type))
            return &mixtures[i];
    return NULL;
}

bool tp_has_conv1d_layers(tp_string model_type)
{
    static const char *const models[] = {"gpt2", "gpt-sw3", "openai-gpt", "imagegpt", "decision_transformer"};
    return tp_string_is_among(model_type, TP_WORDS(models));
}

bool tp_names_conv1d_weight(const char *name)
{
    return (strstr(name, ".c_") || strstr(name, ".q_attn.")) && tp_ends_with(name, ".weight");
}
