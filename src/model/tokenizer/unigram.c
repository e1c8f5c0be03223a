/* Unigram vocabularies, as of T5 and XLM-RoBERTa: each piece has a log-probability, and a text takes the
 * likeliest row of them. */
#include "model/tokenizer/vocabulary.h"

#include <inttypes.h>
#include <math.h>

#include "base/checked.h"

enum {
    T5_SENTINELS = 100
};

static int append(tp_vocabulary *vocabulary, tp_string text, float score, tp_token_type type, tp_error *err)
{
    if (vocabulary->size < vocabulary->run->rows)
        vocabulary->scores[vocabulary->size] = score;
    return tp_vocabulary_put(vocabulary, vocabulary->size, text, type, err);
}

/* "vocab" lists [piece, score] in the order of the ids. */
int tp_read_unigram(tp_vocabulary *vocabulary, tp_error *err)
{
    const tp_json *model = tp_json_get(vocabulary->description, "model"),
                  *pieces = tp_json_get(model, "vocab");
    uint64_t unknown;
    vocabulary->kind = TP_VOCABULARY_UNIGRAM;
    if (!tp_json_u64(tp_json_get(model, "unk_id"), &unknown) || unknown >= tp_json_count(pieces))
        return tp_fail_input(err, "%s: the Unigram model has no valid unk_id", vocabulary->path);
    for (size_t id = 0; id < tp_json_count(pieces); id++) {
        tp_string text = tp_json_string(tp_json_at(tp_json_at(pieces, id), 0));
        double score;
        if (text.size == 0 || !tp_json_double(tp_json_at(tp_json_at(pieces, id), 1), &score) || isnan(score))
            return tp_fail_input(err, "%s: piece %zu has no valid text or score", vocabulary->path, id);
        TP_TRY(
            append(vocabulary, text, (float)score, id == unknown ? TP_TOKEN_UNKNOWN : TP_TOKEN_NORMAL, err));
        if (id == unknown)
            vocabulary->trained_unknown = text.data;
    }
    return tp_json_bool(tp_json_get(model, "byte_fallback"), false) ? tp_lose_byte_fallback(vocabulary, err)
                                                                    : 0;
}

int tp_lose_byte_fallback(const tp_vocabulary *vocabulary, tp_error *err)
{
    return tp_mismatch(vocabulary->run->context, err,
                       "%s: this Unigram model has byte fallback, which llama.cpp has only for BPE, so "
                       "characters outside the vocabulary would be lost",
                       vocabulary->path);
}

/* The same file names serve other families, whose classes number the pieces in their own ways. */
static int require_family(const tp_vocabulary *vocabulary, const char *path, const char *class,
                          const char *model_type, tp_error *err)
{
    const char *stated = tp_vocabulary_class(vocabulary);
    const char *type = tp_json_string(tp_json_get(vocabulary->run->config, "model_type")).data;
    if (*stated ? strstr(stated, class) : strstr(type, model_type))
        return 0;
    return tp_fail(err, TP_ERR_UNSUPPORTED,
                   "%s: only %sTokenizer's ids follow from this file; save the tokenizer with transformers, "
                   "which writes tokenizer.json",
                   path, class);
}

/* The pieces, and then the sentinels counting down to <extra_id_0>. */
int tp_read_t5_pieces(tp_vocabulary *vocabulary, const char *path, tp_error *err)
{
    uint64_t sentinels;
    TP_TRY(require_family(vocabulary, path, "T5", "t5", err));
    TP_TRY(tp_read_sentencepiece(vocabulary, path, err));
    vocabulary->adds_bos = false;
    vocabulary->adds_eos = true;
    if (!tp_json_u64(tp_json_get(vocabulary->settings, "extra_ids"), &sentinels))
        sentinels = T5_SENTINELS;
    for (; sentinels > 0 && vocabulary->size < vocabulary->run->rows; sentinels--) {
        const char *text = tp_arena_printf(vocabulary->scratch, "<extra_id_%" PRIu64 ">", sentinels - 1);
        TP_TRY(text ? append(vocabulary, tp_string_of(text), 0, TP_TOKEN_CONTROL, err) : tp_fail_memory(err));
    }
    return 0;
}

/* Four markers take the place of the first three pieces, and <mask> follows the last. */
int tp_read_xlm_roberta_pieces(tp_vocabulary *vocabulary, const char *path, tp_error *err)
{
    static const char *const markers[] = {"<s>", "<pad>", "</s>", "<unk>"};
    TP_TRY(require_family(vocabulary, path, "XLMRoberta", "xlm-roberta", err));
    TP_TRY(tp_read_sentencepiece(vocabulary, path, err));
    tp_vocabulary trained = *vocabulary;
    TP_TRY(tp_vocabulary_init(vocabulary, err));
    for (size_t id = 0; id < TP_COUNT_OF(markers); id++) {
        tp_token_type type = strcmp(markers[id], "<unk>") == 0 ? TP_TOKEN_UNKNOWN : TP_TOKEN_CONTROL;
        TP_TRY(append(vocabulary, tp_string_of(markers[id]), 0, type, err));
    }
    for (size_t id = TP_COUNT_OF(markers) - 1; id < tp_min(trained.size, vocabulary->run->rows); id++)
        TP_TRY(
            append(vocabulary, trained.texts[id], trained.scores[id], (tp_token_type)trained.types[id], err));
    vocabulary->adds_eos = true;
    vocabulary->trained_separator = "</s>";
    return append(vocabulary, tp_string_of("<mask>"), 0, TP_TOKEN_CONTROL, err);
}
