#include "model/to_gguf.h"

#include "base/checked.h"
#include "format/ggml/ggml.h"
#include "format/gguf/file_type.h"
#include "format/gguf/gguf.h"
#include "model/architecture/map.h"
#include "model/card.h"
#include "model/legacy.h"
#include "model/lora/lora.h"
#include "model/tokenizer/tokenizer.h"
#include "tensor/cast.h"

/* Matrices that are tiny, or that llama.cpp uses in something other than a matrix product. */
static const char *const kept_parts[] = {
    "_norm.weight",
    "_norm_exps.weight",
    ".norm.weight",
    ".norm1.weight",
    ".norm2.weight",
    "ffn_gate_inp.weight",
    "indexer.k_proj.weight",
    "indexer.q_proj.weight",
    "ssm_conv1d",
    "shortconv.conv.weight",
    "attn_rel_b.weight",
    "altup",
    "laurel",
    "per_layer_model_proj",
    ".position_embd",
    ".patch_embd",
    ".patch_merger",
    ".rel_pos",
    "sam.pos_embd",
    "sam.neck.",
    "sam.net_",
    "time_mix_first.weight",
    "time_mix_w0.weight",
    "time_mix_w1.weight",
    "time_mix_w2.weight",
    "time_mix_v0.weight",
    "time_mix_v1.weight",
    "time_mix_v2.weight",
    "time_mix_a0.weight",
    "time_mix_a1.weight",
    "time_mix_a2.weight",
    "time_mix_g1.weight",
    "time_mix_g2.weight",
    "time_mix_decay_w1.weight",
    "time_mix_decay_w2.weight",
    "time_mix_lerp_fused.weight",
};

bool tp_llm_is_matrix(const tp_tensor *tensor)
{
    const char *name = tensor->name;
    bool has_rows = tensor->count > tp_tensor_row_length(tensor);
    if (!has_rows || tp_type_is_integer(tensor->type) || !tp_ends_with(name, "weight") ||
        strcmp(name, "position_embd.weight") == 0 || strcmp(name, "token_types.weight") == 0)
        return false;
    for (size_t i = 0; i < TP_COUNT_OF(kept_parts); i++)
        if (strstr(name, kept_parts[i]))
            return false;
    return true;
}

const char *tp_layer_of_name(const char *name, uint64_t *layer)
{
    if (!tp_starts_with(name, "blk."))
        return NULL;
    tp_string digits = {name + strlen("blk."), 0};
    digits.size = strspn(digits.data, "0123456789");
    bool numbered = digits.data[digits.size] == '.' && tp_parse_u64(digits, layer) && *layer < TP_MAX_TENSORS;
    return numbered ? digits.data + digits.size + 1 : NULL;
}

int tp_llm_set_file_type(tp_model *gguf, tp_error *err)
{
    uint64_t values[TP_TYPE_COUNT] = {0};
    tp_type commonest = TP_TYPE_F32;
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        const tp_tensor *tensor = gguf->tensors.items[i];
        if (tp_llm_is_matrix(tensor) && tp_preset_of_type(tensor->type))
            values[tensor->type] += tensor->count;
        if (values[tensor->type] > values[commonest])
            commonest = tensor->type;
    }
    TP_TRY(tp_metadata_set_u32(&gguf->metadata, TP_LLM_QUANTIZATION_VERSION_KEY, TP_LLM_QUANTIZATION_VERSION,
                               err));
    return tp_metadata_set_u32(&gguf->metadata, TP_LLM_FILE_TYPE_KEY, tp_preset_of_type(commonest)->file_type,
                               err);
}

static tp_type stored_type(const tp_tensor *tensor)
{
    bool runs_as_it_is = tensor->type == TP_TYPE_F16 || tensor->type == TP_TYPE_BF16;
    if (tp_type_is_quantized(tensor->type) && !tp_llm_is_matrix(tensor))
        return TP_TYPE_F32;
    if (!tp_type_is_float(tensor->type) || (runs_as_it_is && tp_llm_is_matrix(tensor)))
        return tensor->type;
    return TP_TYPE_F32;
}

static int from_hugging_face(tp_checkpoint *checkpoint, tp_model **gguf, tp_error *err)
{
    tp_arena *arena = checkpoint->arena;
    tp_model *named;
    checkpoint->keeps_codes = true;
    TP_TRY(tp_hf_to_gguf(checkpoint, &named, err));
    TP_TRY(tp_card_to_gguf(named, checkpoint->context, err));
    TP_TRY(tp_model_derive(arena, named, gguf, err));
    TP_TRY(tp_metadata_merge(&(*gguf)->metadata, &named->metadata, err));
    for (size_t i = 0; i < named->tensors.count; i++) {
        const tp_tensor *tensor = named->tensors.items[i];
        TP_TRY(tp_tensor_cast(arena, tensor, stored_type(tensor), NULL, &tensor, err));
        TP_TRY(tp_model_add(*gguf, tensor, err));
    }
    return tp_llm_set_file_type(*gguf, err);
}

int tp_checkpoint_to_gguf(tp_checkpoint *checkpoint, tp_model **gguf, tp_error *err)
{
    const char *pre = checkpoint->pre;
    TP_TRY(tp_checkpoint_merge_adapters(checkpoint, err));
    *gguf = checkpoint->stored;
    if (tp_ggml_is_legacy(*gguf)) {
        TP_TRY(tp_ggml_to_llama(checkpoint->arena, checkpoint->stored, checkpoint->context, gguf, err));
        TP_TRY(tp_settle_legacy_keys(checkpoint, *gguf, err));
    } else if ((*gguf)->format != &tp_format_gguf) {
        return from_hugging_face(checkpoint, gguf, err);
    }
    if (checkpoint->recipe || checkpoint->writes_projector)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s is for a Hugging Face model, but %s is %s",
                       checkpoint->recipe ? "--recipe" : "--mmproj", checkpoint->stored->location,
                       checkpoint->stored->format->name);
    if (!pre)
        return 0;
    TP_TRY(tp_tokenizer_check_pre(pre, err));
    return tp_metadata_set_text(&(*gguf)->metadata, "tokenizer.ggml.pre", pre, err);
}
