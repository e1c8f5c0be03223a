/* The "model" of tokenizer.json: the vocabulary, with its merges or its scores. */
#include "model/back/tokenizer.h"

#include <stdlib.h>

enum {
    LONGEST_PIECE = 4096
};

typedef struct merge {
    float score;
    uint32_t whole, left, right;
} merge;

typedef TP_VECTOR(merge) merges;

static void put_vocabulary(const tp_stored_tokenizer *tokenizer, tp_json_writer *json)
{
    tp_json_begin_object(tp_json_put_key(json, "vocab"));
    for (size_t id = 0; id < tokenizer->count; id++)
        tp_json_put_u64(tp_json_put_string_key(json, tokenizer->texts[id]), id);
    tp_json_end_object(json);
}

static void put_unknown(const tp_stored_tokenizer *tokenizer, tp_json_writer *json)
{
    if (tokenizer->roles[TP_SPECIAL_UNK] != TP_NO_TOKEN)
        tp_json_put_string(tp_json_put_key(json, "unk_token"),
                           tokenizer->texts[tokenizer->roles[TP_SPECIAL_UNK]]);
}

static void put_pair(tp_json_writer *json, tp_string left, tp_string right)
{
    tp_json_begin_array(json);
    tp_json_put_string(json, left);
    tp_json_put_string(json, right);
    tp_json_end_array(json);
}

static bool find_piece(const tp_stored_tokenizer *tokenizer, tp_string text, uint32_t *id)
{
    size_t found;
    if (!tp_map_find(&tokenizer->ids, text, &found) || found >= tokenizer->count)
        return false;
    *id = (uint32_t)found;
    return true;
}

/* tokenizers refuses a merge unless both parts and their result are tokens. */
static bool joins_tokens(const tp_stored_tokenizer *tokenizer, tp_string left, tp_string right)
{
    char whole[LONGEST_PIECE];
    uint32_t id;
    if (left.size + right.size > sizeof whole)
        return false;
    memcpy(whole, left.data, left.size);
    memcpy(whole + left.size, right.data, right.size);
    return find_piece(tokenizer, left, &id) && find_piece(tokenizer, right, &id) &&
           find_piece(tokenizer, (tp_string){whole, left.size + right.size}, &id);
}

static int put_stored_merges(const tp_stored_tokenizer *tokenizer, tp_json_writer *json, tp_error *err)
{
    const tp_value *stored = tp_metadata_find(tokenizer->keys, "tokenizer.ggml.merges");
    if (!stored || stored->type != TP_VALUE_STRING)
        return tp_fail_input(err, "tokenizer.ggml.merges is missing");
    for (size_t rank = 0; rank < stored->count; rank++) {
        tp_string text = ((const tp_string *)stored->data)[rank];
        const char *space = text.size > 2 ? memchr(text.data + 1, ' ', text.size - 2) : NULL;
        size_t left = space ? (size_t)(space - text.data) : 0;
        tp_string parts[2] = {{text.data, left}, {text.data + left + 1, text.size - left - 1}};
        if (!space || !joins_tokens(tokenizer, parts[0], parts[1]))
            return tp_fail_input(
                err, "merge %zu of tokenizer.ggml.merges does not join two tokens to a third", rank);
        put_pair(json, parts[0], parts[1]);
    }
    return 0;
}

static int by_score(const void *a, const void *b)
{
    const merge *x = a, *y = b;
    if (x->score != y->score)
        return x->score > y->score ? -1 : 1;
    if (x->whole != y->whole)
        return x->whole < y->whole ? -1 : 1;
    return (x->left > y->left) - (x->left < y->left);
}

/* SentencePiece joins the pair whose result scores highest, however that is cut in two. */
static int put_scored_merges(const tp_stored_tokenizer *tokenizer, tp_json_writer *json, tp_error *err)
{
    merges all = {0};
    for (uint32_t id = 0; id < tokenizer->count; id++) {
        tp_string text = tokenizer->texts[id];
        merge pair = {.score = tokenizer->scores[id], .whole = id};
        if (tokenizer->types[id] != TP_TOKEN_NORMAL || text.size > LONGEST_PIECE)
            continue;
        for (size_t cut = 1; cut < text.size; cut++)
            if (find_piece(tokenizer, (tp_string){text.data, cut}, &pair.left) &&
                find_piece(tokenizer, (tp_string){text.data + cut, text.size - cut}, &pair.right))
                TP_TRY(TP_PUSH(tokenizer->arena, &all, err, pair));
    }
    if (all.count)
        qsort(all.items, all.count, sizeof *all.items, by_score);
    for (const merge *pair = all.items; pair != TP_END(&all); pair++)
        put_pair(json, tokenizer->texts[pair->left], tokenizer->texts[pair->right]);
    return 0;
}

static int put_bpe(const tp_stored_tokenizer *tokenizer, bool ignores_merges, tp_json_writer *json,
                   tp_error *err)
{
    bool has_characters = tokenizer->kind != TP_VOCABULARY_BYTE_LEVEL;
    tp_json_put_text(tp_json_put_key(json, "type"), "BPE");
    if (has_characters)
        put_unknown(tokenizer, json);
    tp_json_put_bool(tp_json_put_key(json, "fuse_unk"), has_characters);
    tp_json_put_bool(tp_json_put_key(json, "byte_fallback"), has_characters);
    tp_json_put_bool(tp_json_put_key(json, "ignore_merges"), ignores_merges);
    put_vocabulary(tokenizer, json);
    tp_json_begin_array(tp_json_put_key(json, "merges"));
    TP_TRY(tokenizer->kind == TP_VOCABULARY_SENTENCEPIECE ? put_scored_merges(tokenizer, json, err)
                                                          : put_stored_merges(tokenizer, json, err));
    tp_json_end_array(json);
    return 0;
}

static void put_wordpiece(const tp_stored_tokenizer *tokenizer, tp_json_writer *json)
{
    tp_json_put_text(tp_json_put_key(json, "type"), "WordPiece");
    put_unknown(tokenizer, json);
    tp_json_put_text(tp_json_put_key(json, "continuing_subword_prefix"), "##");
    tp_json_put_u64(tp_json_put_key(json, "max_input_chars_per_word"), 100);
    put_vocabulary(tokenizer, json);
}

static void put_unigram(const tp_stored_tokenizer *tokenizer, tp_json_writer *json)
{
    tp_json_put_text(tp_json_put_key(json, "type"), "Unigram");
    tp_json_put_u64(tp_json_put_key(json, "unk_id"), tokenizer->roles[TP_SPECIAL_UNK]);
    tp_json_begin_array(tp_json_put_key(json, "vocab"));
    for (size_t id = 0; id < tokenizer->count; id++) {
        tp_json_begin_array(json);
        tp_json_put_string(json, tokenizer->texts[id]);
        tp_hf_put_real(json, tokenizer->scores[id]);
        tp_json_end_array(json);
    }
    tp_json_end_array(json);
}

int tp_back_put_token_model(const tp_stored_tokenizer *tokenizer, bool ignores_merges, tp_json_writer *json,
                            tp_error *err)
{
    bool is_bpe = tokenizer->kind != TP_VOCABULARY_WORDPIECE && tokenizer->kind != TP_VOCABULARY_UNIGRAM;
    if (!is_bpe && tokenizer->roles[TP_SPECIAL_UNK] == TP_NO_TOKEN)
        return tp_fail_input(err, "tokenizer.ggml.unknown_token_id names no token");
    tp_json_begin_object(json);
    if (is_bpe)
        TP_TRY(put_bpe(tokenizer, ignores_merges, json, err));
    else if (tokenizer->kind == TP_VOCABULARY_WORDPIECE)
        put_wordpiece(tokenizer, json);
    else
        put_unigram(tokenizer, json);
    tp_json_end_object(json);
    return 0;
}
