#include "quantize/gguf/linear.h"

#include "base/checked.h"
#include "base/text.h"
#include "base/words.h"

/* clang-format off */
/* Between them, these lists have every such tensor of every architecture of llama.cpp b9222. */
static const char *const matrices[] = {
    "token_embd", "per_layer_token_embd", "embed_tokens", "output", "shared_head_head", "cls", "dense_2", "dense_3",
    "attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output", "attn_o", "attn_out", "attn_gate",
    "attn_q_a", "attn_q_b", "attn_kv_a_mqa", "attn_kv_b",
    "cross_attn_q", "cross_attn_k", "cross_attn_v", "cross_attn_o",
    "ffn_gate", "ffn_up", "ffn_down", "ffn_latent_up", "ffn_latent_down", "inp_gate", "proj",
    "ssm_in", "ssm_out", "ssm_x", "ssm_dt", "ssm_ba", "ssm_alpha", "ssm_beta",
    "ssm_f_a", "ssm_f_b", "ssm_g_a", "ssm_g_b",
    "time_mix_key", "time_mix_value", "time_mix_receptance", "time_mix_gate", "time_mix_output",
    "channel_mix_key", "channel_mix_value", "channel_mix_receptance",
    "vis_attn_qkv", "vis_attn_output", "vis_gate", "vis_up", "vis_down", "pw1", "pw2",
    /* Other programs keep torch's names in their GGUFs. */
    "lm_head", "fc", "fc1", "fc2", "c_fc", "c_attn", "dense", "linear", "linear1", "linear2", "linear_1", "linear_2",
    "qkv", "query", "key", "value", "to_q", "to_k", "to_v", "to_out", "wq", "wk", "wv", "wo",
};
/* clang-format on */
static const char *const matrix_endings[] = {"_proj", "_shexp"};

/* A matrix for each expert or head. Any other tensor with three axes may be a convolution's. */
static const char *const stack_endings[] = {"_exps", "_chexps", "attn_k_b", "attn_v_b"};

/* The last part of "blk.3.ffn_up.7.weight" that says something: "ffn_up". */
static tp_string module_of(const char *name)
{
    const char *end = strrchr(name, '.');
    while (end) {
        const char *start = end;
        while (start > name && start[-1] != '.')
            start--;
        if (start == name || start + strspn(start, "0123456789") < end)
            return (tp_string){start, (size_t)(end - start)};
        end = start - 1;
    }
    return tp_string_of("");
}

static bool ends_with_any(tp_string word, const char *const *endings, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t size = strlen(endings[i]);
        if (word.size >= size && memcmp(word.data + word.size - size, endings[i], size) == 0)
            return true;
    }
    return false;
}

bool tp_is_linear_weight(const tp_tensor *tensor)
{
    tp_string module = module_of(tensor->name);
    if (ends_with_any(module, stack_endings, TP_COUNT_OF(stack_endings)))
        return true;
    const tp_shape *shape = &tensor->shape;
    if (tensor->count != shape->dims[shape->rank - 2] * shape->dims[shape->rank - 1])
        return false;
    if (tp_string_is_among(module, TP_WORDS(matrices)))
        return true;
    return ends_with_any(module, matrix_endings, TP_COUNT_OF(matrix_endings));
}
