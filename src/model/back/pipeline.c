/* tokenizer.json: the stages that a text passes through. */
#include "model/back/tokenizer.h"

#include "base/checked.h"
#include "codec/base64.h"

/* Steps that never vary, with ' for ". */
#define MARK TP_SPACE_MARK
#define BYTE_LEVEL "{'type':'ByteLevel','add_prefix_space':false,'trim_offsets':false,'use_regex':false}"
#define MARK_SPACES "{'type':'Replace','pattern':{'String':' '},'content':'" MARK "'}"
#define UNMARK_SPACES                                                \
    "{'type':'Replace','pattern':{'String':'" MARK "'},'content':' " \
    "'},{'type':'ByteFallback'},{'type':'Fuse'}"
#define METASPACE(scheme) "{'type':'Metaspace','replacement':'" MARK "','prepend_scheme':'" scheme "'}"
#define SEQUENCE(name, steps) "{'type':'Sequence','" name "':[" steps "]}"

typedef struct stages {
    const char *normalizer, *pre_tokenizer, *decoder; /* NULL for one that depends on more than the kind */
} stages;

static stages stages_of(const tp_stored_tokenizer *tokenizer)
{
    if (tokenizer->kind == TP_VOCABULARY_BYTE_LEVEL)
        return (stages){"null", NULL, BYTE_LEVEL};
    if (tokenizer->kind == TP_VOCABULARY_WORDPIECE)
        return (stages){"{'type':'BertNormalizer','clean_text':true,'handle_chinese_chars':true,"
                        "'strip_accents':null,'lowercase':true}",
                        "{'type':'BertPreTokenizer'}", "{'type':'WordPiece','prefix':'##','cleanup':true}"};
    if (tokenizer->kind == TP_VOCABULARY_UNIGRAM) {
        const char *marks = tokenizer->adds_space ? METASPACE("always") : METASPACE("never");
        if (!tp_stored_tokenizer_flag(tokenizer, "tokenizer.ggml.remove_extra_whitespaces", false))
            return (stages){NULL, marks, marks};
        return (stages){NULL, SEQUENCE("pretokenizers", "{'type':'WhitespaceSplit'}," METASPACE("always")),
                        marks};
    }
    if (!tokenizer->adds_space)
        return (stages){MARK_SPACES, "null", SEQUENCE("decoders", UNMARK_SPACES)};
    return (stages){SEQUENCE("normalizers", "{'type':'Prepend','prepend':'" MARK "'}," MARK_SPACES), "null",
                    SEQUENCE("decoders", UNMARK_SPACES ",{'type':'Strip','content':' ','start':1,'stop':0}")};
}

static int put_fixed(tp_arena *arena, tp_json_writer *json, const char *step, tp_error *err)
{
    const tp_json *parsed;
    char *text = tp_arena_strdup(arena, step);
    for (char *quote = text; quote && (quote = strchr(quote, '\''));)
        *quote = '"';
    TP_TRY(text ? tp_json_parse(arena, text, strlen(text), &parsed, err) : tp_fail_memory(err));
    tp_json_put_value(json, parsed);
    return 0;
}

static void begin_step(tp_json_writer *json, const char *type)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "type"), type);
}

static int put_charsmap(const tp_stored_tokenizer *tokenizer, tp_json_writer *json, tp_error *err)
{
    const tp_value *map = tp_metadata_find(tokenizer->keys, "tokenizer.ggml.precompiled_charsmap");
    tp_string text;
    if (!map || map->count == 0 || tp_value_size(map->type) != 1) {
        tp_json_put_null(json);
        return 0;
    }
    TP_TRY(tp_base64_encode(tokenizer->arena, (tp_string){map->data, map->count}, &text, err));
    begin_step(json, "Precompiled");
    tp_json_put_string(tp_json_put_key(json, "precompiled_charsmap"), text);
    tp_json_end_object(json);
    return 0;
}

static void put_split(tp_json_writer *json, const char *pattern)
{
    bool is_run = strcmp(pattern, TP_PUNCTUATION_RUNS) == 0;
    if (is_run || strcmp(pattern, "Punctuation") == 0) {
        begin_step(json, "Punctuation");
        tp_json_put_text(tp_json_put_key(json, "behavior"), is_run ? "Contiguous" : "Isolated");
    } else if (strcmp(pattern, "Digits") == 0) {
        begin_step(json, "Digits");
        tp_json_put_bool(tp_json_put_key(json, "individual_digits"), false);
    } else {
        begin_step(json, "Split");
        tp_json_begin_object(tp_json_put_key(json, "pattern"));
        tp_json_put_text(tp_json_put_key(json, "Regex"), pattern);
        tp_json_end_object(json);
        tp_json_put_text(tp_json_put_key(json, "behavior"), "Isolated");
        tp_json_put_bool(tp_json_put_key(json, "invert"), false);
    }
    tp_json_end_object(json);
}

static int put_splits(const tp_stored_tokenizer *tokenizer, tp_json_writer *json, bool *ignores_merges,
                      tp_error *err)
{
    const char *name = tp_value_string(tp_metadata_find(tokenizer->keys, "tokenizer.ggml.pre")).data;
    tp_names patterns = {0};
    TP_TRY(tp_pre_patterns(tokenizer->arena, name, &patterns, ignores_merges, err));
    begin_step(json, "Sequence");
    tp_json_begin_array(tp_json_put_key(json, "pretokenizers"));
    for (size_t i = 0; i < patterns.count; i++)
        put_split(json, patterns.items[i]);
    TP_TRY(put_fixed(tokenizer->arena, json, BYTE_LEVEL, err));
    tp_json_end_array(json);
    tp_json_end_object(json);
    return 0;
}

/* llama.cpp goes by the model's name. */
static bool strips_right(const tp_stored_tokenizer *tokenizer, tp_string token)
{
    const char *name = tp_value_string(tp_metadata_find(tokenizer->keys, "general.name")).data;
    return tp_find_phi3(name) && !tp_phi3_spares(token);
}

static void put_added_tokens(const tp_stored_tokenizer *tokenizer, tp_json_writer *json)
{
    tp_json_begin_array(json);
    for (size_t id = 0; id < tokenizer->count; id++) {
        int32_t type = tokenizer->types[id];
        if (type != TP_TOKEN_CONTROL && type != TP_TOKEN_UNKNOWN && type != TP_TOKEN_USER_DEFINED)
            continue;
        tp_json_begin_object(json);
        tp_json_put_u64(tp_json_put_key(json, "id"), id);
        tp_json_put_string(tp_json_put_key(json, "content"), tokenizer->texts[id]);
        tp_json_put_bool(tp_json_put_key(json, "single_word"), false);
        tp_json_put_bool(tp_json_put_key(json, "lstrip"), false);
        tp_json_put_bool(tp_json_put_key(json, "rstrip"), strips_right(tokenizer, tokenizer->texts[id]));
        tp_json_put_bool(tp_json_put_key(json, "normalized"), false);
        tp_json_put_bool(tp_json_put_key(json, "special"), type != TP_TOKEN_USER_DEFINED);
        tp_json_end_object(json);
    }
    tp_json_end_array(json);
}

static void put_item(tp_json_writer *json, const char *kind, tp_string id, unsigned segment)
{
    tp_json_begin_object(json);
    tp_json_begin_object(tp_json_put_key(json, kind));
    tp_json_put_string(tp_json_put_key(json, "id"), id);
    tp_json_put_u64(tp_json_put_key(json, "type_id"), segment);
    tp_json_end_object(json);
    tp_json_end_object(json);
}

static void put_framed(const tp_stored_tokenizer *tokenizer, tp_json_writer *json, size_t opening,
                       const char *text, unsigned segment)
{
    if (opening != TP_NO_TOKEN)
        put_item(json, "SpecialToken", tokenizer->texts[opening], segment);
    put_item(json, "Sequence", tp_string_of(text), segment);
    if (tokenizer->closing != TP_NO_TOKEN)
        put_item(json, "SpecialToken", tokenizer->texts[tokenizer->closing], segment);
}

/* What stands before the second text of a pair. */
static size_t second_opening(const tp_stored_tokenizer *tokenizer)
{
    if (tokenizer->closing == TP_NO_TOKEN)
        return tokenizer->opening;
    bool separates = tokenizer->kind != TP_VOCABULARY_WORDPIECE &&
                     tp_stored_tokenizer_flag(tokenizer, "tokenizer.ggml.add_sep_token", false);
    return separates ? tokenizer->roles[TP_SPECIAL_SEP] : TP_NO_TOKEN;
}

static void put_template(const tp_stored_tokenizer *tokenizer, tp_json_writer *json)
{
    const uint64_t used[] = {tokenizer->opening, tokenizer->closing, second_opening(tokenizer)};
    begin_step(json, "TemplateProcessing");
    tp_json_begin_array(tp_json_put_key(json, "single"));
    put_framed(tokenizer, json, tokenizer->opening, "A", 0);
    tp_json_end_array(json);
    tp_json_begin_array(tp_json_put_key(json, "pair"));
    put_framed(tokenizer, json, tokenizer->opening, "A", 0);
    put_framed(tokenizer, json, second_opening(tokenizer), "B", tokenizer->kind == TP_VOCABULARY_WORDPIECE);
    tp_json_end_array(json);
    tp_json_begin_object(tp_json_put_key(json, "special_tokens"));
    for (size_t i = 0; i < TP_COUNT_OF(used); i++) {
        if (used[i] == TP_NO_TOKEN || (i > 0 && used[i] == used[0]) || (i > 1 && used[i] == used[1]))
            continue;
        tp_string text = tokenizer->texts[used[i]];
        tp_json_begin_object(tp_json_put_string_key(json, text));
        tp_json_put_string(tp_json_put_key(json, "id"), text);
        tp_json_put_u64_array(tp_json_put_key(json, "ids"), &used[i], 1);
        tp_json_put_texts(tp_json_put_key(json, "tokens"), &text.data, 1);
        tp_json_end_object(json);
    }
    tp_json_end_object(json);
    tp_json_end_object(json);
}

int tp_back_put_pipeline(const tp_stored_tokenizer *tokenizer, tp_json_writer *json, tp_error *err)
{
    tp_arena *arena = tokenizer->arena;
    stages fixed = stages_of(tokenizer);
    bool ignores_merges = false;
    tp_json_put_text(tp_json_put_key(json, "version"), "1.0");
    put_added_tokens(tokenizer, tp_json_put_key(json, "added_tokens"));
    tp_json_put_key(json, "normalizer");
    TP_TRY(fixed.normalizer ? put_fixed(arena, json, fixed.normalizer, err)
                            : put_charsmap(tokenizer, json, err));
    tp_json_put_key(json, "pre_tokenizer");
    TP_TRY(fixed.pre_tokenizer ? put_fixed(arena, json, fixed.pre_tokenizer, err)
                               : put_splits(tokenizer, json, &ignores_merges, err));
    put_template(tokenizer, tp_json_put_key(json, "post_processor"));
    TP_TRY(put_fixed(arena, tp_json_put_key(json, "decoder"), fixed.decoder, err));
    return tp_back_put_token_model(tokenizer, ignores_merges, tp_json_put_key(json, "model"), err);
}
