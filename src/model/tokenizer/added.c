/* Added tokens, which are matched in the raw text before it is split. Three files may list them. */
#include "model/tokenizer/vocabulary.h"

#include <inttypes.h>

#include "base/words.h"

static const float ADDED_SCORE = -1000;

typedef struct added_tokens {
    tp_vocabulary *vocabulary;
    const char *file;
    tp_string lost; /* one that has no row in the embedding */
    uint64_t lost_id;
} added_tokens;

static bool is_framed(const char *text, const char *opening, const char *closing)
{
    return tp_starts_with(text, opening) && tp_ends_with(text + strlen(opening), closing);
}

/* Many tokenizers forget to flag their control tokens as special. */
static bool looks_special(const char *text)
{
    static const char *const known[] = {"<pad>", "<mask>", "<2mass>", "[@BOS@]"};
    if (tp_is_among(text, TP_WORDS(known)))
        return true;
    return is_framed(text, "<|", "|>") || is_framed(text, "<｜", "｜>") || is_framed(text, "<unused", ">");
}

/* llama.cpp leaves control tokens out of an answer, but needs these to find its thoughts and tool calls. */
static bool is_read_by_chat_parser(tp_string text)
{
    static const char *const markers[] = {"<|channel>",   "<channel|>",       "<|tool_call>",
                                          "<tool_call|>", "<|tool_response>", "<tool_response|>",
                                          "<|\"|>"};
    return tp_string_is_among(text, TP_WORDS(markers));
}

static bool marks_spaces(const tp_vocabulary *vocabulary)
{
    return vocabulary->kind != TP_VOCABULARY_BYTE_LEVEL && vocabulary->kind != TP_VOCABULARY_WORDPIECE;
}

static int unmark_spaces(tp_arena *arena, tp_string *text, tp_error *err)
{
    char *plain = tp_arena_alloc(arena, text->size + 1, 1);
    if (!plain)
        return tp_fail_memory(err);
    size_t size = 0;
    for (size_t at = 0; at < text->size; size++) {
        bool is_mark = tp_starts_with(text->data + at, TP_SPACE_MARK);
        plain[size] = (char)(is_mark ? ' ' : text->data[at]);
        at += is_mark ? strlen(TP_SPACE_MARK) : 1;
    }
    *text = (tp_string){plain, size};
    return 0;
}

/* llama.cpp puts the dummy prefix after each token that it matches in the raw text. A single character needs
 * no such match, and a run of spaces is reached by merging. */
int tp_keep_token_whole(tp_vocabulary *vocabulary, size_t id, tp_error *err)
{
    tp_string *text = &vocabulary->texts[id];
    uint32_t character;
    if (vocabulary->types[id] != TP_TOKEN_NORMAL || tp_utf8_decode(*text, &character) == text->size ||
        (vocabulary->has_dummy_prefix && strstr(text->data, TP_SPACE_MARK)))
        return 0;
    vocabulary->types[id] = TP_TOKEN_USER_DEFINED;
    return unmark_spaces(vocabulary->scratch, text, err);
}

/* `flags` is the token's object, or NULL in a file that has none. */
static int add(added_tokens *added, bool has_id, uint64_t id, tp_string text, const tp_json *flags,
               tp_error *err)
{
    tp_vocabulary *vocabulary = added->vocabulary;
    if (!has_id || text.size == 0)
        return tp_fail_input(err, "%s/%s: the added token '%s' lacks its id or its text",
                             vocabulary->run->source->folder, added->file, text.data);
    if (id >= vocabulary->run->rows) {
        added->lost = text;
        added->lost_id = id;
        return 0;
    }
    vocabulary->strips_right[id] = tp_json_bool(tp_json_get(flags, "rstrip"), vocabulary->strips_right[id]);
    TP_TRY(tp_map_put(vocabulary->scratch, &vocabulary->ids, text, id, err));
    /* What a SentencePiece model says of its own pieces stands. */
    int32_t type = vocabulary->types[id];
    bool is_reserved = type == TP_TOKEN_UNKNOWN || type == TP_TOKEN_CONTROL || type == TP_TOKEN_BYTE;
    if (!vocabulary->is_added[id] && is_reserved && tp_string_equal(text, vocabulary->texts[id]))
        return 0;

    bool is_control = tp_json_bool(tp_json_get(flags, "special"), false) || looks_special(text.data);
    if (vocabulary->kind == TP_VOCABULARY_GEMMA4 && is_read_by_chat_parser(text))
        is_control = false;
    if (!is_control && marks_spaces(vocabulary))
        TP_TRY(unmark_spaces(vocabulary->scratch, &text, err));
    if (!tp_string_equal(text, vocabulary->texts[id]))
        vocabulary->scores[id] = ADDED_SCORE;
    vocabulary->texts[id] = text;
    vocabulary->types[id] = is_control ? TP_TOKEN_CONTROL : TP_TOKEN_USER_DEFINED;
    vocabulary->is_added[id] = true;
    return 0;
}

/* {"text": id} */
static int add_from_own_file(added_tokens *added, tp_error *err)
{
    const tp_json *list;
    added->file = "added_tokens.json";
    TP_TRY(tp_model_side_json(added->vocabulary->run->source, added->vocabulary->scratch, added->file, &list,
                              err));
    for (size_t i = 0; i < tp_json_count(list); i++) {
        uint64_t id = 0;
        bool has_id = tp_json_u64(tp_json_at(list, i), &id);
        TP_TRY(add(added, has_id, id, tp_json_key(list, i), NULL, err));
    }
    return 0;
}

/* {"id": {"content": text}}, or [{"id": id, "content": text}] */
static int add_objects(added_tokens *added, const char *file, const tp_json *list, tp_error *err)
{
    added->file = file;
    for (size_t i = 0; i < tp_json_count(list); i++) {
        const tp_json *token = tp_json_at(list, i);
        uint64_t id = 0;
        bool has_id = tp_json_is(list, TP_JSON_OBJECT) ? tp_parse_u64(tp_json_key(list, i), &id)
                                                       : tp_json_u64(tp_json_get(token, "id"), &id);
        TP_TRY(add(added, has_id, id, tp_json_string(tp_json_get(token, "content")), token, err));
    }
    return 0;
}

int tp_read_added_tokens(tp_vocabulary *vocabulary, tp_error *err)
{
    added_tokens added = {.vocabulary = vocabulary};
    TP_TRY(add_from_own_file(&added, err));
    TP_TRY(add_objects(&added, "tokenizer.json", tp_json_get(vocabulary->description, "added_tokens"), err));
    TP_TRY(add_objects(&added, "tokenizer_config.json",
                       tp_json_get(vocabulary->settings, "added_tokens_decoder"), err));
    if (added.lost.data)
        tp_warn(vocabulary->run->context,
                "%s: added tokens past the embedding's %" PRIu64 " rows are left out, such as '%s' (%" PRIu64
                ")",
                vocabulary->run->source->location, vocabulary->run->rows, added.lost.data, added.lost_id);
    return 0;
}
