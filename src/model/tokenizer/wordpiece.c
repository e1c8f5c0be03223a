/* BERT's vocabularies. They mark the pieces that continue a word; llama.cpp marks those that start one. */
#include "model/tokenizer/vocabulary.h"

#include "base/text_file.h"

static int refuse_cased(const tp_vocabulary *vocabulary, bool lowercases, bool strips_accents, tp_error *err)
{
    if (lowercases && strips_accents)
        return 0;
    return tp_mismatch(vocabulary->run->context, err,
                       "%s: this WordPiece tokenizer keeps %s, but llama.cpp removes both case and accents "
                       "from its input, so a text would get other token ids; use an uncased model",
                       vocabulary->path, lowercases ? "accents" : "letter case");
}

int tp_read_wordpiece(tp_vocabulary *vocabulary, tp_error *err)
{
    const tp_json *model = tp_json_get(vocabulary->description, "model"), *bert, *lowercase, *accents;
    vocabulary->kind = TP_VOCABULARY_WORDPIECE;
    TP_TRY(tp_vocabulary_put_all(vocabulary, tp_json_get(model, "vocab"), err));
    TP_TRY(tp_vocabulary_find_step(vocabulary, "normalizer", "BertNormalizer", &bert, err));
    TP_TRY(tp_vocabulary_find_step(vocabulary, "normalizer", "Lowercase", &lowercase, err));
    TP_TRY(tp_vocabulary_find_step(vocabulary, "normalizer", "StripAccents", &accents, err));
    bool bert_lowercases = tp_json_bool(tp_json_get(bert, "lowercase"), false);
    return refuse_cased(vocabulary, lowercase || bert_lowercases,
                        accents || tp_json_bool(tp_json_get(bert, "strip_accents"), bert_lowercases), err);
}

int tp_read_wordpiece_file(tp_vocabulary *vocabulary, const char *vocab_txt, tp_error *err)
{
    char *rest;
    vocabulary->kind = TP_VOCABULARY_WORDPIECE;
    vocabulary->path = vocab_txt;
    TP_TRY(tp_vocabulary_load_text(vocabulary, "vocab.txt", &rest, err));
    for (const char *line; (line = tp_text_take_line(&rest));)
        TP_TRY(tp_vocabulary_put(vocabulary, vocabulary->size, tp_string_of(line), TP_TOKEN_NORMAL, err));
    vocabulary->adds_bos = vocabulary->adds_eos = true;
    return refuse_cased(vocabulary, tp_json_bool(tp_json_get(vocabulary->settings, "do_lower_case"), true),
                        tp_json_bool(tp_json_get(vocabulary->settings, "strip_accents"), true), err);
}

int tp_respell_wordpiece(tp_vocabulary *vocabulary, tp_error *err)
{
    const tp_json *model = tp_json_get(vocabulary->description, "model");
    const char *stated = tp_json_text(tp_json_get(model, "continuing_subword_prefix"));
    tp_string prefix = tp_string_of(stated ? stated : "##");
    for (size_t id = 0; id < vocabulary->run->rows; id++) {
        tp_string *text = &vocabulary->texts[id];
        if (vocabulary->types[id] != TP_TOKEN_NORMAL)
            continue;
        if (text->size > prefix.size && memcmp(text->data, prefix.data, prefix.size) == 0) {
            *text = (tp_string){text->data + prefix.size, text->size - prefix.size};
            continue;
        }
        const char *marked =
            tp_arena_printf(vocabulary->scratch, TP_SPACE_MARK "%.*s", (int)text->size, text->data);
        if (!marked)
            return tp_fail_memory(err);
        *text = tp_string_of(marked);
    }
    return 0;
}
