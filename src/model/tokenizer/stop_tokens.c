/* Tokens other than EOS at which transformers ends an answer. llama.cpp knows some by their names, and a GGUF
 * has keys for two more. */
#include "model/tokenizer/vocabulary.h"

#include "base/words.h"

/* As of llama.cpp b9222. */
static const char *const known_names[] = {
    "<|eot_id|>",
    "<|im_end|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|flush|>",
    "<|calls|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "</s>",
    "<|eom_id|>",
    "<EOT>",
    "_<EOT>",
    "[EOT]",
    "[EOS]",
    "<|end_of_text|>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
};

static const char *const stop_keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                        "tokenizer.ggml.eom_token_id"};

bool tp_is_stop_name(tp_string token)
{
    return tp_string_is_among(token, TP_WORDS(known_names));
}

bool tp_is_stop_id(const tp_metadata *keys, uint64_t id)
{
    for (size_t i = 0; i < TP_COUNT_OF(stop_keys); i++) {
        uint64_t stored;
        if (tp_value_u64(tp_metadata_find(keys, stop_keys[i]), 0, &stored) && stored == id)
            return true;
    }
    return false;
}

static int add_stop(tp_vocabulary *vocabulary, uint64_t id, tp_error *err)
{
    for (size_t i = 0; i < TP_COUNT_OF(stop_keys); i++)
        if (!tp_metadata_find(vocabulary->metadata, stop_keys[i]))
            return tp_metadata_set_u32(vocabulary->metadata, stop_keys[i], (uint32_t)id, err);
    tp_string text = vocabulary->texts[id];
    return tp_mismatch(vocabulary->run->context, err,
                       "%s: eos_token_id lists more stop tokens than a GGUF can hold, so llama.cpp would not "
                       "stop at '%.*s' (%zu); shorten the list",
                       vocabulary->run->source->location, (int)tp_min(text.size, 80), text.data, (size_t)id);
}

int tp_store_stop_tokens(tp_vocabulary *vocabulary, const tp_json *generation, tp_error *err)
{
    const tp_json *config = vocabulary->run->config, *stated = tp_json_get(generation, "eos_token_id");
    const tp_json *ids = stated ? stated : tp_json_get(config, "eos_token_id");
    if (!ids)
        ids = tp_json_get(tp_json_get(config, "text_config"), "eos_token_id");
    bool is_list = tp_json_is(ids, TP_JSON_ARRAY);
    for (size_t i = 0; i < (is_list ? tp_json_count(ids) : 1); i++) {
        uint64_t id;
        if (!tp_json_u64(is_list ? tp_json_at(ids, i) : ids, &id) || id >= vocabulary->run->rows ||
            vocabulary->types[id] == TP_TOKEN_ABSENT || tp_is_stop_name(vocabulary->texts[id]) ||
            tp_is_stop_id(vocabulary->metadata, id))
            continue;
        /* An ordinary word in config.json alone is its class's default, left in by mistake. */
        if (stated || is_list || vocabulary->types[id] != TP_TOKEN_NORMAL)
            TP_TRY(add_stop(vocabulary, id, err));
    }
    return 0;
}
