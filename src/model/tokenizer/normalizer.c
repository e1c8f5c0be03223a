/* What a tokenizer does to a text before it looks pieces up. llama.cpp does a fixed few things for each kind
 * of vocabulary, so any other step would be lost. */
#include "model/tokenizer/vocabulary.h"

#include "base/buffer.h"
#include "codec/base64.h"

static int lose(const tp_vocabulary *vocabulary, const char *what, tp_error *err)
{
    return tp_mismatch(vocabulary->run->context, err,
                       "%s: the tokenizer %s, and llama.cpp cannot, so a text would get other token ids",
                       vocabulary->path, what);
}

static int lose_step(const tp_vocabulary *vocabulary, const char *stage, const tp_json *step, tp_error *err)
{
    const char *what = tp_arena_printf(vocabulary->scratch, "runs the %s %.80s", stage,
                                       tp_json_string(tp_json_get(step, "type")).data);
    return what ? lose(vocabulary, what, err) : tp_fail_memory(err);
}

static const char *pattern_of(const tp_json *step, const char *kind)
{
    return tp_json_string(tp_json_get(tp_json_get(step, "pattern"), kind)).data;
}

static bool replaces(const tp_json *step, const char *kind, const char *pattern, const char *content)
{
    return tp_step_is(step, "Replace") && strcmp(pattern_of(step, kind), pattern) == 0 &&
           tp_string_is(tp_json_string(tp_json_get(step, "content")), content);
}

/* Each of the next functions notes what a step does, and returns whether llama.cpp does it too. */

static bool take_space_marking(tp_vocabulary *vocabulary, const tp_json *step)
{
    if (tp_step_is(step, "Metaspace")) {
        vocabulary->has_dummy_prefix |=
            tp_json_bool(tp_json_get(step, "add_prefix_space"), true) &&
            !tp_string_is(tp_json_string(tp_json_get(step, "prepend_scheme")), "never");
        return true;
    }
    if (tp_step_is(step, "Prepend")) {
        vocabulary->has_dummy_prefix = true;
        return tp_string_is(tp_json_string(tp_json_get(step, "prepend")), TP_SPACE_MARK);
    }
    if (tp_step_is(step, "Digits"))
        return tp_vocabulary_has_lone_digits(vocabulary);
    /* Gemma splits at spaces once there are none left. */
    return (tp_step_is(step, "Split") && strcmp(pattern_of(step, "String"), " ") == 0) ||
           replaces(step, "String", " ", TP_SPACE_MARK) || replaces(step, "Regex", " ", TP_SPACE_MARK) ||
           replaces(step, "Regex", "\\A" TP_SPACE_MARK, TP_SPACE_MARK TP_SPACE_MARK);
}

static bool take_unigram_step(tp_vocabulary *vocabulary, const tp_json *step)
{
    if (tp_step_is(step, "WhitespaceSplit") || replaces(step, "Regex", " {2,}", " ") ||
        replaces(step, "Regex", " {2,}", TP_SPACE_MARK)) {
        vocabulary->merges_blanks = true;
        return true;
    }
    bool trims = tp_step_is(step, "Strip") || replaces(step, "Regex", "\\A +| +\\z", "");
    return trims || tp_step_is(step, "Precompiled") || take_space_marking(vocabulary, step);
}

static bool take_wordpiece_step(const tp_json *step)
{
    if (tp_step_is(step, "BertNormalizer"))
        return tp_json_bool(tp_json_get(step, "handle_chinese_chars"), true);
    return tp_step_is(step, "BertPreTokenizer") || tp_step_is(step, "Lowercase") || tp_step_is(step, "NFD") ||
           tp_step_is(step, "StripAccents");
}

static bool take_step(tp_vocabulary *vocabulary, const tp_json *step)
{
    if (tp_step_is(step, "NFC")) /* leaves ordinary text as it is */
        return true;
    switch (vocabulary->kind) {
    case TP_VOCABULARY_BYTE_LEVEL:
        return false;
    case TP_VOCABULARY_WORDPIECE:
        return take_wordpiece_step(step);
    case TP_VOCABULARY_UNIGRAM:
        return take_unigram_step(vocabulary, step);
    default:
        return take_space_marking(vocabulary, step);
    }
}

/* transformers spells SentencePiece's user-defined pieces as a split by "<a>|<b>". `*taken` is false for any
 * other pattern. */
static int take_listed_pieces(tp_vocabulary *vocabulary, const char *pattern, bool *taken, tp_error *err)
{
    char *piece = tp_arena_alloc(vocabulary->scratch, strlen(pattern) + 1, 1);
    if (!piece)
        return tp_fail_memory(err);
    for (const char *at = pattern;; at++) {
        size_t size = 0, id;
        for (; *at && *at != '|'; at++) {
            if (at[0] == '\\' && at[1])
                at++;
            piece[size++] = *at;
        }
        *taken = tp_map_find(&vocabulary->ids, (tp_string){piece, size}, &id);
        if (*taken)
            TP_TRY(tp_keep_token_whole(vocabulary, id, err));
        if (!*taken || !*at)
            return 0;
    }
}

static int read_steps(tp_vocabulary *vocabulary, const char *stage, tp_error *err)
{
    tp_steps steps;
    TP_TRY(tp_vocabulary_steps(vocabulary, stage, &steps, err));
    for (size_t i = 0; i < steps.count; i++) {
        const tp_json *step = steps.items[i];
        bool taken = take_step(vocabulary, step);
        if (!taken && tp_step_is(step, "Split") && vocabulary->kind != TP_VOCABULARY_WORDPIECE)
            TP_TRY(take_listed_pieces(vocabulary, pattern_of(step, "Regex"), &taken, err));
        if (!taken)
            TP_TRY(lose_step(vocabulary, stage, step, err));
    }
    return 0;
}

/* pre.c sees to the splitting. */
static int check_byte_level(tp_vocabulary *vocabulary, tp_error *err)
{
    const tp_json *byte_level, *model = tp_json_get(vocabulary->description, "model");
    TP_TRY(tp_vocabulary_find_step(vocabulary, "pre_tokenizer", "ByteLevel", &byte_level, err));
    /* These classes let tokenizer_config.json overrule tokenizer.json. */
    const char *class = tp_vocabulary_class(vocabulary);
    bool obeys_settings = !byte_level || tp_starts_with(class, "GPT") || tp_starts_with(class, "Roberta");
    bool adds_space = tp_json_bool(tp_json_get(byte_level, "add_prefix_space"), false);
    if (obeys_settings)
        adds_space = tp_json_bool(tp_json_get(vocabulary->settings, "add_prefix_space"), adds_space);
    if (adds_space)
        TP_TRY(lose(vocabulary, "puts a space before the text (add_prefix_space)", err));
    if (tp_json_string(tp_json_get(model, "end_of_word_suffix")).size ||
        tp_json_string(tp_json_get(model, "continuing_subword_prefix")).size)
        TP_TRY(lose(vocabulary, "marks the ends or the insides of words", err));
    return 0;
}

/* A charsmap that turns tabs and line ends into spaces, and nothing else: the size of a trie, the trie as a
 * double array, and the one replacement. The child of a node for the byte c is at the node's index XOR its
 * offset XOR c, and a leaf's value is at its index XOR its offset. */
static int make_blanks_charsmap(tp_vocabulary *vocabulary, tp_error *err)
{
    enum {
        NODES = 512,
        CHILDREN = 256,
        VALUE = 1,
        HAS_LEAF = 1 << 8,
        OFFSET_SHIFT = 10
    };
    uint32_t *words = TP_NEW_ARRAY(vocabulary->scratch, uint32_t, 1 + NODES + 1);
    if (!words)
        return tp_fail_memory(err);
    uint32_t *nodes = words + 1;
    words[0] = NODES * sizeof *nodes;
    nodes[0] = CHILDREN << OFFSET_SHIFT;
    nodes[VALUE] = 1U << 31;
    for (uint32_t blank = '\t'; blank <= '\r'; blank++)
        nodes[CHILDREN ^ blank] = (CHILDREN ^ blank ^ VALUE) << OFFSET_SHIFT | HAS_LEAF | blank;
    nodes[NODES] = ' ';
    vocabulary->charsmap = (tp_string){(const char *)words, (1 + NODES + 1) * sizeof *words};
    return 0;
}

static int read_charsmap(tp_vocabulary *vocabulary, tp_error *err)
{
    const tp_json *precompiled, *blanks;
    TP_TRY(tp_vocabulary_find_step(vocabulary, "normalizer", "Precompiled", &precompiled, err));
    TP_TRY(tp_vocabulary_find_step(vocabulary, "pre_tokenizer", "WhitespaceSplit", &blanks, err));
    tp_string text = tp_json_string(tp_json_get(precompiled, "precompiled_charsmap"));
    if (text.size == 0)
        return blanks ? make_blanks_charsmap(vocabulary, err) : 0;
    int status = tp_base64_decode(vocabulary->scratch, text, &vocabulary->charsmap, err);
    return tp_error_at(err, status, "%s: precompiled_charsmap", vocabulary->path);
}

static int check_pieces(const tp_vocabulary *vocabulary, tp_error *err)
{
    tp_string map = vocabulary->charsmap;
    if (vocabulary->kind != TP_VOCABULARY_UNIGRAM) {
        if (map.size)
            TP_TRY(lose(vocabulary, "normalizes characters and blanks before BPE", err));
        return vocabulary->merges_blanks ? lose(vocabulary, "removes extra spaces before BPE", err) : 0;
    }
    if (map.size && (map.size <= 4 || tp_load_le(map.data, 4) >= map.size - 4 || map.data[map.size - 1]))
        return tp_fail_input(err, "%s: the normalizer's precompiled_charsmap is damaged", vocabulary->path);
    if (vocabulary->merges_blanks && !vocabulary->has_dummy_prefix)
        return lose(vocabulary, "removes extra spaces and puts none before the text", err);
    return 0;
}

int tp_read_normalizer(tp_vocabulary *vocabulary, tp_error *err)
{
    const tp_json *stated_prefix = tp_json_get(vocabulary->settings, "add_prefix_space");
    if (vocabulary->description) { /* it overrules a SentencePiece model beside it */
        vocabulary->has_dummy_prefix = vocabulary->merges_blanks = false;
        vocabulary->charsmap = (tp_string){0};
    } else {
        vocabulary->has_dummy_prefix = tp_json_bool(stated_prefix, vocabulary->has_dummy_prefix);
    }
    TP_TRY(read_steps(vocabulary, "normalizer", err));
    if (vocabulary->kind == TP_VOCABULARY_BYTE_LEVEL)
        return check_byte_level(vocabulary, err);
    TP_TRY(read_steps(vocabulary, "pre_tokenizer", err));
    if (vocabulary->kind == TP_VOCABULARY_GEMMA4 && vocabulary->has_dummy_prefix)
        return lose(vocabulary, "puts a space before the text", err);
    if (vocabulary->kind == TP_VOCABULARY_UNIGRAM)
        TP_TRY(read_charsmap(vocabulary, err));
    return check_pieces(vocabulary, err);
}

int tp_store_normalizer(tp_vocabulary *vocabulary, tp_error *err)
{
    tp_metadata *keys = vocabulary->metadata;
    if (vocabulary->kind == TP_VOCABULARY_BYTE_LEVEL || vocabulary->kind == TP_VOCABULARY_WORDPIECE)
        return 0;
    TP_TRY(tp_metadata_set_bool(keys, "tokenizer.ggml.add_space_prefix", vocabulary->has_dummy_prefix, err));
    if (vocabulary->kind != TP_VOCABULARY_UNIGRAM)
        return 0;
    TP_TRY(tp_metadata_set_bool(keys, "tokenizer.ggml.remove_extra_whitespaces", vocabulary->merges_blanks,
                                err));
    if (vocabulary->charsmap.size == 0)
        return 0;
    tp_value map = {TP_VALUE_U8, true, vocabulary->charsmap.size,
                    tp_arena_copy(keys->arena, vocabulary->charsmap.data, vocabulary->charsmap.size)};
    return map.data ? tp_metadata_set(keys, "tokenizer.ggml.precompiled_charsmap", map, err)
                    : tp_fail_memory(err);
}
