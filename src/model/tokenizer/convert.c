#include "model/tokenizer/tokenizer.h"

#include <inttypes.h>

#include "base/checked.h"
#include "format/gguf/gguf.h"
#include "model/tokenizer/vocabulary.h"

/* Early files do not state their model's type. */
static const char *model_type(const tp_json *model)
{
    const char *stated = tp_json_text(tp_json_get(model, "type"));
    if (stated)
        return stated;
    if (tp_json_get(model, "merges"))
        return "BPE";
    return tp_json_get(model, "continuing_subword_prefix") ? "WordPiece" : "Unigram";
}

static bool joins_lines(tp_string token)
{
    size_t line_ends = strspn(token.data, "\n");
    return line_ends < token.size && memchr(token.data, '\n', token.size);
}

/* llama.cpp's kind for it puts no space before a text, and merges nothing with a line end. A vocabulary that
 * needs either is written as SentencePiece's. */
static bool is_gemma4(const tp_vocabulary *vocabulary, const tp_json *model)
{
    const tp_json *tokens = tp_json_get(model, "vocab");
    if (!tp_string_is(tp_gguf_architecture(vocabulary->run->source), "gemma4") &&
        !tp_json_get(tokens, "<|tool_response>"))
        return false;
    for (size_t i = 0; i < tp_json_count(tokens); i++)
        if (joins_lines(tp_json_key(tokens, i)))
            return false;
    return tp_step_is(tp_json_get(vocabulary->description, "normalizer"), "Replace");
}

static int read_description(tp_vocabulary *vocabulary, tp_error *err)
{
    const tp_json *model = tp_json_get(vocabulary->description, "model"), *byte_level;
    const char *path = vocabulary->path, *pieces, *type = model_type(model);
    if (!tp_json_is(model, TP_JSON_OBJECT))
        return tp_fail_input(err, "%s: there is no 'model', so this does not describe a tokenizer", path);
    if (strcmp(type, "WordPiece") == 0)
        return tp_read_wordpiece(vocabulary, err);
    if (strcmp(type, "Unigram") == 0)
        return tp_read_unigram(vocabulary, err);
    bool is_bpe = strcmp(type, "BPE") == 0;
    TP_TRY(tp_vocabulary_find_step(vocabulary, "pre_tokenizer", "ByteLevel", &byte_level, err));
    if (is_bpe && byte_level)
        return tp_read_byte_level(vocabulary, err);

    bool falls_back = is_bpe && tp_json_bool(tp_json_get(model, "byte_fallback"), false);
    if (falls_back && is_gemma4(vocabulary, model))
        return tp_read_gemma4(vocabulary, err);
    TP_TRY(tp_model_side_file(vocabulary->run->source, "tokenizer.model", &pieces, err));
    if (pieces) {
        /* It has the trained scores, but is left behind when a fine-tune changes the vocabulary. */
        TP_TRY(tp_read_sentencepiece(vocabulary, pieces, err));
        if (!falls_back || vocabulary->size == tp_json_count(tp_json_get(model, "vocab")))
            return 0;
        vocabulary->path = path;
        TP_TRY(tp_vocabulary_init(vocabulary, err));
    }
    if (falls_back)
        return tp_read_byte_fallback(vocabulary, err);
    return tp_fail(
        err, TP_ERR_UNSUPPORTED,
        "%s: a %s tokenizer%s is not supported; byte-level BPE, SentencePiece BPE, Unigram and WordPiece are",
        path, type, is_bpe ? " that is neither byte-level nor has byte fallback" : "");
}

static int read_base_vocabulary(tp_vocabulary *vocabulary, tp_error *err)
{
    static const struct {
        const char *file;
        int (*read)(tp_vocabulary *, const char *, tp_error *);
    } older[] = {{"tokenizer.model", tp_read_sentencepiece},
                 {"spiece.model", tp_read_t5_pieces},
                 {"sentencepiece.bpe.model", tp_read_xlm_roberta_pieces},
                 {"tiktoken.model", tp_read_tiktoken},
                 {"tekken.json", tp_read_tekken},
                 {"vocab.json", tp_read_byte_level_files},
                 {"vocab.txt", tp_read_wordpiece_file}};
    tp_model *source = vocabulary->run->source;
    TP_TRY(tp_model_side_file(source, "tokenizer.json", &vocabulary->path, err));
    if (vocabulary->path) {
        TP_TRY(tp_json_load(vocabulary->scratch, vocabulary->path, &vocabulary->description, err));
        return read_description(vocabulary, err);
    }
    for (size_t i = 0; i < TP_COUNT_OF(older); i++) {
        const char *path;
        TP_TRY(tp_model_side_file(source, older[i].file, &path, err));
        if (path)
            return older[i].read(vocabulary, path, err);
    }
    return tp_fail_input(err,
                         "%s: the tokenizer is missing: there is no tokenizer.json, tokenizer.model, "
                         "vocab.json or vocab.txt; copy the tokenizer's files from the base model",
                         source->location);
}

static int check_size(const tp_vocabulary *vocabulary, tp_error *err)
{
    if (vocabulary->size == 0)
        return tp_fail_input(err, "%s: the vocabulary is empty", vocabulary->path);
    if (vocabulary->size > vocabulary->run->rows)
        return tp_fail_input(err,
                             "%s: the vocabulary has %" PRIu64 " tokens, but the embedding has only %" PRIu64
                             " rows; this tokenizer belongs to another model",
                             vocabulary->path, vocabulary->size, vocabulary->run->rows);
    return 0;
}

static int store_kind(tp_vocabulary *vocabulary, tp_error *err)
{
    static const char *const models[] = {[TP_VOCABULARY_BYTE_LEVEL] = "gpt2",
                                         [TP_VOCABULARY_SENTENCEPIECE] = "llama",
                                         [TP_VOCABULARY_WORDPIECE] = "bert",
                                         [TP_VOCABULARY_UNIGRAM] = "t5",
                                         [TP_VOCABULARY_GEMMA4] = "gemma4"};
    const char *pre = vocabulary->run->pre;
    if (vocabulary->kind != TP_VOCABULARY_BYTE_LEVEL) {
        if (pre)
            tp_warn(vocabulary->run->context,
                    "%s: --pre is ignored, as only byte-level BPE has a pre-tokenizer", vocabulary->path);
        pre = vocabulary->kind == TP_VOCABULARY_GEMMA4 ? "gemma4" : "default";
    }
    if (!pre)
        TP_TRY(tp_choose_pre(vocabulary, &pre, err));
    TP_TRY(tp_metadata_set_text(vocabulary->metadata, "tokenizer.ggml.model", models[vocabulary->kind], err));
    TP_TRY(tp_metadata_set_text(vocabulary->metadata, "tokenizer.ggml.pre", pre, err));
    return tp_store_normalizer(vocabulary, err);
}

/* Embedders, classifiers and encoders show in their keys, or else in the class that was saved. */
static bool generates(const tp_vocabulary *vocabulary)
{
    const tp_metadata *keys = &vocabulary->run->source->metadata;
    for (size_t i = 0; i < keys->items.count; i++) {
        const tp_metadata_item *item = &keys->items.items[i];
        double causal;
        if (tp_ends_with(item->key, ".pooling_type") ||
            (tp_ends_with(item->key, ".attention.causal") && tp_value_double(&item->value, 0, &causal) &&
             causal == 0))
            return false;
    }
    const char *class =
        tp_json_string(tp_json_at(tp_json_get(vocabulary->run->config, "architectures"), 0)).data;
    bool is_headless = tp_ends_with(class, "Model") && !tp_ends_with(class, "HeadModel");
    return !is_headless && !tp_ends_with(class, "Classification") &&
           !tp_starts_with(tp_gguf_architecture(vocabulary->run->source).data, "t5") &&
           vocabulary->kind != TP_VOCABULARY_WORDPIECE;
}

static int convert(tp_vocabulary *vocabulary, tp_error *err)
{
    TP_TRY(tp_vocabulary_init(vocabulary, err));
    TP_TRY(tp_model_side_json(vocabulary->run->source, vocabulary->scratch, "tokenizer_config.json",
                              &vocabulary->settings, err));
    TP_TRY(read_base_vocabulary(vocabulary, err));
    TP_TRY(check_size(vocabulary, err));
    vocabulary->generates = generates(vocabulary);
    TP_TRY(tp_read_added_tokens(vocabulary, err));
    TP_TRY(tp_read_normalizer(vocabulary, err));
    TP_TRY(store_kind(vocabulary, err));
    TP_TRY(tp_store_special_tokens(vocabulary, err));
    if (vocabulary->kind == TP_VOCABULARY_WORDPIECE)
        TP_TRY(tp_respell_wordpiece(vocabulary, err));
    TP_TRY(tp_vocabulary_store(vocabulary, err));
    TP_TRY(tp_store_chat_templates(vocabulary, err));
    TP_TRY(tp_check_added_frame(vocabulary, err));
    return tp_choose_stripping(vocabulary, err);
}

int tp_tokenizer_to_gguf(tp_tokenizer_run *run, tp_metadata *metadata, tp_error *err)
{
    tp_arena scratch = {0};
    tp_vocabulary vocabulary = {.run = run, .metadata = metadata, .scratch = &scratch};
    int status = convert(&vocabulary, err);
    tp_arena_free(&scratch);
    return status;
}
