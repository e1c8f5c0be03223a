#include "model/tokenizer/vocabulary.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/text_file.h"

static const float FILLER_SCORE = -10000;

int tp_vocabulary_init(tp_vocabulary *vocabulary, tp_error *err)
{
    tp_arena *arena = vocabulary->metadata->arena;
    uint64_t rows = vocabulary->run->rows;
    if (rows > TP_MAX_TOKENS)
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: a vocabulary of %" PRIu64 " tokens is over the limit of %d",
                       vocabulary->run->source->location, rows, TP_MAX_TOKENS);
    vocabulary->texts = TP_NEW_ARRAY(arena, tp_string, rows);
    vocabulary->types = TP_NEW_ARRAY(arena, int32_t, rows);
    vocabulary->scores = TP_NEW_ARRAY(arena, float, rows);
    vocabulary->is_added = TP_NEW_ARRAY(vocabulary->scratch, bool, rows);
    vocabulary->strips_right = TP_NEW_ARRAY(vocabulary->scratch, bool, rows);
    vocabulary->ids = (tp_map){0};
    vocabulary->size = 0;
    bool complete = vocabulary->texts && vocabulary->types && vocabulary->scores && vocabulary->is_added &&
                    vocabulary->strips_right;
    return complete ? 0 : tp_fail_memory(err);
}

int tp_vocabulary_put(tp_vocabulary *vocabulary, uint64_t id, tp_string text, tp_token_type type,
                      tp_error *err)
{
    vocabulary->size = tp_max(vocabulary->size, id + 1);
    if (id >= vocabulary->run->rows)
        return 0;
    vocabulary->texts[id] = text;
    vocabulary->types[id] = (int32_t)type;
    return tp_map_put(vocabulary->scratch, &vocabulary->ids, text, id, err);
}

int tp_vocabulary_put_all(tp_vocabulary *vocabulary, const tp_json *tokens, tp_error *err)
{
    if (!tp_json_is(tokens, TP_JSON_OBJECT))
        return tp_fail_input(err, "%s: the vocabulary is %s, where an object of tokens and ids belongs",
                             vocabulary->path, tp_json_kind_name(tokens));
    for (size_t i = 0; i < tp_json_count(tokens); i++) {
        tp_string text = tp_json_key(tokens, i);
        uint64_t id;
        if (!tp_json_u64(tp_json_at(tokens, i), &id) || id > INT32_MAX)
            return tp_fail_input(err, "%s: the token '%s' has no valid id", vocabulary->path, text.data);
        TP_TRY(tp_vocabulary_put(vocabulary, id, text, TP_TOKEN_NORMAL, err));
    }
    return 0;
}

bool tp_vocabulary_find(const tp_vocabulary *vocabulary, const char *text, size_t *id)
{
    return text && tp_map_find(&vocabulary->ids, tp_string_of(text), id);
}

bool tp_vocabulary_has_lone_digits(const tp_vocabulary *vocabulary)
{
    for (size_t id = 0; id < vocabulary->run->rows; id++) {
        tp_string text = vocabulary->texts[id];
        if (vocabulary->types[id] != TP_TOKEN_NORMAL || text.size < 2)
            continue;
        for (size_t i = 0; i < text.size; i++)
            if (tp_is_digit(text.data[i]))
                return false;
    }
    return true;
}

const char *tp_vocabulary_class(const tp_vocabulary *vocabulary)
{
    return tp_json_string(tp_json_get(vocabulary->settings, "tokenizer_class")).data;
}

/* llama.cpp aborts on two tokens with one text. The one that the tokenizer gives keeps it: an added token, as
 * it is matched first, and else the last. */
static int drop_repeats(tp_vocabulary *vocabulary, tp_map *taken, tp_error *err)
{
    size_t repeats = 0;
    tp_string example = {"", 0};
    for (int added = 1; added >= 0; added--)
        for (size_t id = vocabulary->run->rows; id-- > 0;) {
            tp_string text = vocabulary->texts[id];
            if (vocabulary->types[id] == TP_TOKEN_ABSENT || vocabulary->is_added[id] != added)
                continue;
            if (!tp_map_find(taken, text, NULL)) {
                TP_TRY(tp_map_put(vocabulary->scratch, taken, text, id, err));
                continue;
            }
            vocabulary->types[id] = TP_TOKEN_ABSENT;
            example = text;
            repeats++;
        }
    if (repeats)
        tp_warn(vocabulary->run->context,
                "%s: left out %zu token%s whose text another has too, such as '%.*s'", vocabulary->path,
                repeats, tp_plural(repeats), (int)tp_min(example.size, 80), example.data);
    return 0;
}

static int fill_gap(tp_vocabulary *vocabulary, const tp_map *taken, size_t id, tp_error *err)
{
    const char *text = tp_arena_printf(vocabulary->scratch, "[PAD%zu]", id);
    for (size_t n = 1; text && tp_map_find(taken, tp_string_of(text), NULL); n++)
        text = tp_arena_printf(vocabulary->scratch, "[PAD%zu.%zu]", id, n);
    if (!text)
        return tp_fail_memory(err);
    vocabulary->texts[id] = tp_string_of(text);
    vocabulary->types[id] = TP_TOKEN_UNUSED;
    vocabulary->scores[id] = FILLER_SCORE;
    return 0;
}

int tp_vocabulary_store(tp_vocabulary *vocabulary, tp_error *err)
{
    tp_metadata *metadata = vocabulary->metadata;
    size_t rows = vocabulary->run->rows;
    tp_map taken = {0};
    TP_TRY(drop_repeats(vocabulary, &taken, err));
    for (size_t id = 0; id < rows; id++) {
        tp_string *text = &vocabulary->texts[id];
        if (vocabulary->types[id] == TP_TOKEN_ABSENT)
            TP_TRY(fill_gap(vocabulary, &taken, id, err));
        text->data = tp_arena_copy(metadata->arena, text->data, text->size);
        if (!text->data)
            return tp_fail_memory(err);
    }
    TP_TRY(tp_metadata_set(metadata, "tokenizer.ggml.tokens",
                           (tp_value){TP_VALUE_STRING, true, rows, vocabulary->texts}, err));
    if (vocabulary->kind == TP_VOCABULARY_SENTENCEPIECE || vocabulary->kind == TP_VOCABULARY_UNIGRAM)
        TP_TRY(tp_metadata_set(metadata, "tokenizer.ggml.scores",
                               (tp_value){TP_VALUE_F32, true, rows, vocabulary->scores}, err));
    return tp_metadata_set(metadata, "tokenizer.ggml.token_type",
                           (tp_value){TP_VALUE_I32, true, rows, vocabulary->types}, err);
}

int tp_vocabulary_load_text(tp_vocabulary *vocabulary, const char *name, char **text, tp_error *err)
{
    const char *path;
    *text = "";
    TP_TRY(tp_model_side_file(vocabulary->run->source, name, &path, err));
    return path ? tp_text_load(vocabulary->scratch, path, text, err) : 0;
}
