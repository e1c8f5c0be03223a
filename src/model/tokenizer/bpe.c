/* Vocabularies that come with a list of merges: byte-level BPE, and SentencePiece's BPE as tokenizer.json
 * spells it. */
#include "model/tokenizer/vocabulary.h"

#include "base/checked.h"
#include "base/text_file.h"
#include "base/words.h"

/* The score of a token that no merge makes. */
static const float UNREACHABLE = -1e9F;

enum {
    LONGEST_JOINED = 2048
};

typedef struct merge {
    tp_string left;
    tp_string right;
} merge;

typedef TP_VECTOR(tp_string) merge_texts;

/* "a b" */
static bool split_merge(tp_string text, merge *pair)
{
    const char *space = text.size > 1 ? memchr(text.data + 1, ' ', text.size - 1) : NULL;
    if (!space)
        return false;
    size_t left = (size_t)(space - text.data);
    *pair = (merge){{text.data, left}, {space + 1, text.size - left - 1}};
    return pair->right.size > 0;
}

/* "a b" or ["a", "b"] */
static int parse_merge(const tp_vocabulary *vocabulary, const tp_json *item, merge *pair, tp_error *err)
{
    *pair = (merge){tp_json_string(tp_json_at(item, 0)), tp_json_string(tp_json_at(item, 1))};
    bool is_pair = tp_json_count(item) == 2 && pair->left.size && pair->right.size;
    if (is_pair || split_merge(tp_json_string(item), pair))
        return 0;
    return tp_fail_input(err, "%s: the merge at line %u is not a pair of tokens", vocabulary->path,
                         (unsigned)item->line);
}

/* Reads the tokens of tokenizer.json, and finds its merges. */
static int read_model(tp_vocabulary *vocabulary, const tp_json **merges, tp_error *err)
{
    const tp_json *model = tp_json_get(vocabulary->description, "model");
    *merges = tp_json_get(model, "merges");
    if (!tp_json_is(*merges, TP_JSON_ARRAY))
        return tp_fail_input(err, "%s: the BPE model has no list of merges", vocabulary->path);
    return tp_vocabulary_put_all(vocabulary, tp_json_get(model, "vocab"), err);
}

/* A space separates the two parts, so one inside a part takes its byte-level spelling, U+0120. */
static void add_part(tp_buffer *text, tp_string part)
{
    for (const char *space; (space = memchr(part.data, ' ', part.size));) {
        size_t before = (size_t)(space - part.data);
        tp_buffer_add(text, part.data, before);
        tp_buffer_add_text(text, "\xC4\xA0");
        part = (tp_string){space + 1, part.size - before - 1};
    }
    tp_buffer_add(text, part.data, part.size);
}

static int new_buffer(tp_arena *arena, tp_buffer **buffer, tp_error *err)
{
    *buffer = TP_NEW(arena, tp_buffer);
    return *buffer ? tp_arena_defer(arena, tp_buffer_release, *buffer, err) : tp_fail_memory(err);
}

static int add_merge(tp_vocabulary *vocabulary, merge pair, tp_buffer *text, merge_texts *texts,
                     tp_error *err)
{
    text->size = 0;
    add_part(text, pair.left);
    tp_buffer_add_text(text, " ");
    add_part(text, pair.right);
    TP_TRY(tp_buffer_check(text, err));
    const char *copy = tp_arena_copy(vocabulary->metadata->arena, text->data, text->size);
    return copy ? TP_PUSH(vocabulary->scratch, texts, err, (tp_string){copy, text->size})
                : tp_fail_memory(err);
}

static int store_merges(tp_vocabulary *vocabulary, const merge_texts *texts, tp_error *err)
{
    tp_string *kept = TP_NEW_ARRAY(vocabulary->metadata->arena, tp_string, texts->count);
    if (!kept)
        return tp_fail_memory(err);
    for (size_t i = 0; i < texts->count; i++)
        kept[i] = texts->items[i];
    vocabulary->kind = TP_VOCABULARY_BYTE_LEVEL;
    return tp_metadata_set(vocabulary->metadata, "tokenizer.ggml.merges",
                           (tp_value){TP_VALUE_STRING, true, texts->count, kept}, err);
}

int tp_read_byte_level(tp_vocabulary *vocabulary, tp_error *err)
{
    const tp_json *merges;
    tp_buffer *text;
    merge_texts texts = {0};
    TP_TRY(read_model(vocabulary, &merges, err));
    TP_TRY(new_buffer(vocabulary->scratch, &text, err));
    for (size_t i = 0; i < tp_json_count(merges); i++) {
        merge pair;
        TP_TRY(parse_merge(vocabulary, tp_json_at(merges, i), &pair, err));
        TP_TRY(add_merge(vocabulary, pair, text, &texts, err));
    }
    return store_merges(vocabulary, &texts, err);
}

int tp_derive_merges(tp_vocabulary *vocabulary, tp_error *err)
{
    tp_buffer *text;
    merge_texts texts = {0};
    TP_TRY(new_buffer(vocabulary->scratch, &text, err));
    for (size_t id = 0; id < tp_min(vocabulary->size, vocabulary->run->rows); id++) {
        tp_string whole = vocabulary->texts[id];
        if (whole.size > LONGEST_JOINED)
            return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: token %zu is over the limit of %d bytes",
                           vocabulary->path, id, LONGEST_JOINED);
        for (size_t cut = 1; vocabulary->types[id] == TP_TOKEN_NORMAL && cut < whole.size; cut++) {
            merge pair = {{whole.data, cut}, {whole.data + cut, whole.size - cut}};
            if (tp_map_find(&vocabulary->ids, pair.left, NULL) &&
                tp_map_find(&vocabulary->ids, pair.right, NULL))
                TP_TRY(add_merge(vocabulary, pair, text, &texts, err));
        }
    }
    return store_merges(vocabulary, &texts, err);
}

/* Without a tokenizer.json the pattern is in the code of the tokenizer's class. NULL for one that we lack. */
static const char *pre_of_class(const tp_vocabulary *vocabulary)
{
    static const char *const like_gpt2[] = {"GPT", "Roberta", "Bart", "CodeGen"};
    const char *class = tp_vocabulary_class(vocabulary);
    const char *model_type = tp_json_string(tp_json_get(vocabulary->run->config, "model_type")).data;
    if (!*class)
        return tp_starts_with(model_type, "qwen") ? "qwen2" : "gpt-2";
    if (tp_fits_any(class, tp_starts_with, TP_WORDS(like_gpt2)))
        return "gpt-2";
    return tp_starts_with(class, "Qwen2") ? "qwen2" : NULL;
}

int tp_read_byte_level_files(tp_vocabulary *vocabulary, const char *vocab_json, tp_error *err)
{
    const tp_json *tokens;
    char *rest, *line;
    tp_buffer *text;
    merge_texts texts = {0};
    vocabulary->path = vocab_json;
    vocabulary->implied_pre = pre_of_class(vocabulary);
    TP_TRY(tp_json_load(vocabulary->scratch, vocab_json, &tokens, err));
    TP_TRY(tp_vocabulary_put_all(vocabulary, tokens, err));
    TP_TRY(tp_vocabulary_load_text(vocabulary, "merges.txt", &rest, err));
    if (!*rest)
        return tp_fail_input(err, "%s: the merges.txt that goes with it is missing or empty", vocab_json);
    TP_TRY(new_buffer(vocabulary->scratch, &text, err));
    for (size_t number = 1; (line = tp_text_take_line(&rest)); number++) {
        merge pair;
        if (!*line || (number == 1 && tp_starts_with(line, "#version")))
            continue;
        if (!split_merge(tp_string_of(line), &pair))
            return tp_fail_input(err, "%s/merges.txt: line %zu is not a pair of tokens",
                                 vocabulary->run->source->folder, number);
        TP_TRY(add_merge(vocabulary, pair, text, &texts, err));
    }
    return store_merges(vocabulary, &texts, err);
}

/* "<0x0A>" */
static bool is_byte_token(tp_string text)
{
    return text.size == 6 && tp_starts_with(text.data, "<0x") &&
           strspn(text.data + 3, "0123456789ABCDEF") == 2 && text.data[5] == '>';
}

static void mark_byte_tokens(tp_vocabulary *vocabulary)
{
    for (size_t id = 0; id < tp_min(vocabulary->size, vocabulary->run->rows); id++)
        if (is_byte_token(vocabulary->texts[id]))
            vocabulary->types[id] = TP_TOKEN_BYTE;
}

int tp_read_gemma4(tp_vocabulary *vocabulary, tp_error *err)
{
    TP_TRY(tp_read_byte_level(vocabulary, err));
    vocabulary->kind = TP_VOCABULARY_GEMMA4;
    mark_byte_tokens(vocabulary);
    return 0;
}

/* llama.cpp joins the pair whose result scores highest, so a score is minus the rank of the first merge. */
int tp_read_byte_fallback(tp_vocabulary *vocabulary, tp_error *err)
{
    const tp_json *merges;
    tp_buffer *joined;
    vocabulary->kind = TP_VOCABULARY_SENTENCEPIECE;
    TP_TRY(read_model(vocabulary, &merges, err));
    TP_TRY(new_buffer(vocabulary->scratch, &joined, err));
    mark_byte_tokens(vocabulary);
    for (size_t id = 0; id < tp_min(vocabulary->size, vocabulary->run->rows); id++)
        vocabulary->scores[id] = UNREACHABLE;
    for (size_t rank = tp_json_count(merges); rank-- > 0;) {
        merge pair;
        size_t id;
        TP_TRY(parse_merge(vocabulary, tp_json_at(merges, rank), &pair, err));
        joined->size = 0;
        tp_buffer_add(joined, pair.left.data, pair.left.size);
        tp_buffer_add(joined, pair.right.data, pair.right.size);
        TP_TRY(tp_buffer_check(joined, err));
        if (tp_map_find(&vocabulary->ids, (tp_string){joined->data, joined->size}, &id))
            vocabulary->scores[id] = -(float)rank;
    }
    return 0;
}
