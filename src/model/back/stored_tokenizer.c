/* Reading the tokenizer of a GGUF as llama.cpp does. */
#include "model/back/tokenizer.h"

#include <math.h>

#include "base/checked.h"

#define NONE TP_NO_TOKEN

static const struct {
    const char *name;
    size_t default_ids[TP_SPECIAL_COUNT];
} kinds[] = {
    [TP_VOCABULARY_BYTE_LEVEL] = {"gpt2", {NONE, NONE, NONE, NONE, NONE, NONE}},
    [TP_VOCABULARY_SENTENCEPIECE] = {"llama", {1, 2, 0, NONE, NONE, NONE}},
    [TP_VOCABULARY_WORDPIECE] = {"bert", {101, NONE, 100, 102, 0, 103}},
    [TP_VOCABULARY_UNIGRAM] = {"t5", {NONE, 1, 2, NONE, 0, NONE}},
    [TP_VOCABULARY_GEMMA4] = {"gemma4", {NONE, NONE, NONE, NONE, NONE, NONE}},
};

bool tp_stored_tokenizer_flag(const tp_stored_tokenizer *tokenizer, const char *key, bool fallback)
{
    double number;
    return tp_value_double(tp_metadata_find(tokenizer->keys, key), 0, &number) ? number != 0 : fallback;
}

static int read_kind(tp_stored_tokenizer *tokenizer, tp_error *err)
{
    tp_string name = tp_value_string(tp_metadata_find(tokenizer->keys, "tokenizer.ggml.model"));
    for (size_t i = 0; i < TP_COUNT_OF(kinds); i++)
        if (tp_string_is(name, kinds[i].name)) {
            tokenizer->kind = (tp_vocabulary_kind)i;
            return 0;
        }
    return tp_fail(
        err, TP_ERR_UNSUPPORTED,
        "tokenizer.ggml.model is '%s'; only gpt2, llama, bert, t5 and gemma4 have a tokenizer.json",
        name.data);
}

/* llama.cpp marks the pieces that start a word, and BERT those that continue one. Its converter leaves a
 * token in brackets alone. */
static int respell_wordpiece(tp_arena *arena, tp_string *text, tp_error *err)
{
    size_t mark = strlen(TP_SPACE_MARK);
    if (text->size > mark && tp_starts_with(text->data, TP_SPACE_MARK)) {
        *text = (tp_string){text->data + mark, text->size - mark};
    } else if (text->size < 3 || text->data[0] != '[' || text->data[text->size - 1] != ']') {
        const char *marked = tp_arena_printf(arena, "##%s", text->data);
        if (!marked)
            return tp_fail_memory(err);
        *text = tp_string_of(marked);
    }
    return 0;
}

static int read_token(tp_stored_tokenizer *tokenizer, size_t id, tp_error *err)
{
    tp_string *text = &tokenizer->texts[id];
    size_t twin;
    if (tokenizer->kind == TP_VOCABULARY_WORDPIECE && tokenizer->types[id] == TP_TOKEN_NORMAL)
        TP_TRY(respell_wordpiece(tokenizer->arena, text, err));
    if (text->size == 0 || !tp_utf8_valid(*text))
        return tp_fail_input(err, "token %zu is empty or not UTF-8, so tokenizer.json cannot hold it", id);
    if (tp_map_find(&tokenizer->ids, *text, &twin))
        return tp_fail_input(err, "the tokens %zu and %zu have the same text", twin, id);
    return tp_map_put(tokenizer->arena, &tokenizer->ids, *text, id, err);
}

static int read_tokens(tp_stored_tokenizer *tokenizer, tp_error *err)
{
    const tp_value *texts = tp_metadata_find(tokenizer->keys, "tokenizer.ggml.tokens");
    const tp_value *types = tp_metadata_find(tokenizer->keys, "tokenizer.ggml.token_type");
    const tp_value *scores = tp_metadata_find(tokenizer->keys, "tokenizer.ggml.scores");
    if (!texts || texts->type != TP_VALUE_STRING || texts->count == 0 || texts->count > TP_MAX_TOKENS)
        return tp_fail_input(err, "tokenizer.ggml.tokens is not a list of 1 to %d texts", TP_MAX_TOKENS);
    tokenizer->texts = tp_arena_copy(tokenizer->arena, texts->data, texts->count * sizeof(tp_string));
    tokenizer->types = TP_NEW_ARRAY(tokenizer->arena, int32_t, texts->count);
    tokenizer->scores = TP_NEW_ARRAY(tokenizer->arena, float, texts->count);
    if (!tokenizer->texts || !tokenizer->types || !tokenizer->scores)
        return tp_fail_memory(err);
    for (size_t id = 0; id < texts->count; id++) {
        uint64_t type;
        double score;
        bool has_type = tp_value_u64(types, id, &type) && type <= TP_TOKEN_BYTE;
        tokenizer->types[id] = has_type ? (int32_t)type : TP_TOKEN_NORMAL;
        tokenizer->scores[id] = tp_value_double(scores, id, &score) && isfinite(score) ? (float)score : 0;
        TP_TRY(read_token(tokenizer, id, err));
        if (tokenizer->types[id] != TP_TOKEN_UNUSED || !tp_starts_with(tokenizer->texts[id].data, "[PAD"))
            tokenizer->count = id + 1;
    }
    return 0;
}

static void read_roles(tp_stored_tokenizer *tokenizer)
{
    static const char *const keys[TP_SPECIAL_COUNT] = {
        "tokenizer.ggml.bos_token_id",     "tokenizer.ggml.eos_token_id",
        "tokenizer.ggml.unknown_token_id", "tokenizer.ggml.seperator_token_id",
        "tokenizer.ggml.padding_token_id", "tokenizer.ggml.mask_token_id"};
    for (size_t role = 0; role < TP_SPECIAL_COUNT; role++) {
        uint64_t id;
        if (!tp_value_u64(tp_metadata_find(tokenizer->keys, keys[role]), 0, &id))
            id = kinds[tokenizer->kind].default_ids[role];
        tokenizer->roles[role] = id < tokenizer->count ? id : NONE;
    }
}

static void read_frame(tp_stored_tokenizer *tokenizer)
{
    tp_vocabulary_kind kind = tokenizer->kind;
    const char *pre = tp_value_string(tp_metadata_find(tokenizer->keys, "tokenizer.ggml.pre")).data;
    bool is_bert = kind == TP_VOCABULARY_WORDPIECE, is_llama = kind == TP_VOCABULARY_SENTENCEPIECE;
    bool opens =
        tp_stored_tokenizer_flag(tokenizer, "tokenizer.ggml.add_bos_token", is_llama || tp_pre_adds_bos(pre));
    bool closes =
        tp_stored_tokenizer_flag(tokenizer, "tokenizer.ggml.add_eos_token", kind == TP_VOCABULARY_UNIGRAM);
    tokenizer->opening =
        opens || is_bert || kind == TP_VOCABULARY_GEMMA4 ? tokenizer->roles[TP_SPECIAL_BOS] : NONE;
    tokenizer->closing = is_bert  ? tokenizer->roles[TP_SPECIAL_SEP]
                         : closes ? tokenizer->roles[TP_SPECIAL_EOS]
                                  : NONE;
    tokenizer->adds_space = tp_stored_tokenizer_flag(tokenizer, "tokenizer.ggml.add_space_prefix", is_llama);
}

int tp_stored_tokenizer_read(tp_stored_tokenizer *tokenizer, tp_error *err)
{
    TP_TRY(read_kind(tokenizer, err));
    TP_TRY(read_tokens(tokenizer, err));
    read_roles(tokenizer);
    read_frame(tokenizer);
    return 0;
}
