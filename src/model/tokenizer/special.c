/* Which tokens begin, end and pad a text, and whether the first two are added to every prompt. */
#include "model/tokenizer/vocabulary.h"

typedef enum role_index {
    BOS,
    EOS,
    UNKNOWN,
    SEPARATOR,
    PADDING,
    MASK,
    END_OF_TURN,
    ROLE_COUNT
} role_index;

static const struct role {
    const char *key;
    const char *text_setting; /* in the tokenizer's files */
    const char *id_setting;   /* in the model's */
    const char *wordpiece_setting;
    const char *wordpiece_default;
} roles[ROLE_COUNT] = {
    {"tokenizer.ggml.bos_token_id", "bos_token", "bos_token_id", "cls_token", "[CLS]"},
    {"tokenizer.ggml.eos_token_id", "eos_token", "eos_token_id", "sep_token", "[SEP]"},
    {"tokenizer.ggml.unknown_token_id", "unk_token", "unk_token_id", "unk_token", "[UNK]"},
    {"tokenizer.ggml.seperator_token_id", "sep_token", "sep_token_id", "sep_token", "[SEP]"}, /* sic */
    {"tokenizer.ggml.padding_token_id", "pad_token", "pad_token_id", "pad_token", "[PAD]"},
    {"tokenizer.ggml.mask_token_id", "mask_token", "mask_token_id", "mask_token", "[MASK]"},
    {"tokenizer.ggml.eot_token_id", "eot_token", "eot_token_id", "eot_token", NULL},
};

typedef struct special_tokens {
    tp_vocabulary *vocabulary;
    const tp_json *token_map;        /* special_tokens_map.json */
    const tp_json *generation;       /* generation_config.json */
    const char *implied[ROLE_COUNT]; /* by the vocabulary's own file */
    const char *opening, *closing;   /* what the post-processor puts around a text */
    const char *separator;           /* and between two, after `closing` */
} special_tokens;

/* A string, or an object with "content". */
static const char *token_text(const tp_json *token)
{
    return tp_json_text(tp_json_is(token, TP_JSON_OBJECT) ? tp_json_get(token, "content") : token);
}

static const char *template_token(const tp_json *item)
{
    return tp_json_text(tp_json_get(tp_json_get(item, "SpecialToken"), "id"));
}

/* "<s> A </s> </s> B </s>" has one, and "[CLS] A [SEP] B [SEP]" none beside the token that closes A. */
static const char *second_separator(const tp_json *pair)
{
    size_t a = 0;
    while (a < tp_json_count(pair) && template_token(tp_json_at(pair, a)))
        a++;
    return template_token(tp_json_at(pair, a + 1)) ? template_token(tp_json_at(pair, a + 2)) : NULL;
}

static int read_post_processor(special_tokens *special, tp_error *err)
{
    tp_steps steps;
    TP_TRY(tp_vocabulary_steps(special->vocabulary, "post_processor", &steps, err));
    for (size_t i = 0; i < steps.count; i++) {
        const tp_json *step = steps.items[i], *single = tp_json_get(step, "single");
        if (tp_step_is(step, "TemplateProcessing") && tp_json_count(single) > 1) {
            special->opening = template_token(tp_json_at(single, 0));
            special->closing = template_token(tp_json_at(single, tp_json_count(single) - 1));
            special->separator = second_separator(tp_json_get(step, "pair"));
        } else if (tp_step_is(step, "BertProcessing") || tp_step_is(step, "RobertaProcessing")) {
            special->opening = tp_json_text(tp_json_at(tp_json_get(step, "cls"), 0));
            special->closing = tp_json_text(tp_json_at(tp_json_get(step, "sep"), 0));
            special->separator = tp_step_is(step, "RobertaProcessing") ? special->closing : NULL;
        }
    }
    return 0;
}

/* Of a list, the first counts. */
static bool find_number(const tp_vocabulary *vocabulary, const tp_json *config, const char *key, size_t *id)
{
    const tp_json *value = tp_json_get(config, key);
    uint64_t number;
    if (!tp_json_u64(tp_json_is(value, TP_JSON_ARRAY) ? tp_json_at(value, 0) : value, &number) ||
        number >= vocabulary->run->rows)
        return false;
    *id = number;
    return true;
}

static bool find_role(const special_tokens *special, role_index index, size_t *id)
{
    const tp_vocabulary *vocabulary = special->vocabulary;
    const struct role *role = &roles[index];
    const tp_json *config = vocabulary->run->config;
    bool is_wordpiece = vocabulary->kind == TP_VOCABULARY_WORDPIECE;
    const char *setting = is_wordpiece ? role->wordpiece_setting : role->text_setting;
    return tp_vocabulary_find(vocabulary, index == BOS ? special->opening : NULL, id) ||
           tp_vocabulary_find(vocabulary, index == EOS && !vocabulary->generates ? special->closing : NULL,
                              id) ||
           tp_vocabulary_find(vocabulary, index == SEPARATOR ? special->separator : NULL, id) ||
           tp_vocabulary_find(vocabulary, token_text(tp_json_get(vocabulary->settings, setting)), id) ||
           tp_vocabulary_find(vocabulary, token_text(tp_json_get(special->token_map, setting)), id) ||
           tp_vocabulary_find(vocabulary, is_wordpiece ? role->wordpiece_default : NULL, id) ||
           find_number(vocabulary, tp_json_get(config, "text_config"), role->id_setting, id) ||
           find_number(vocabulary, config, role->id_setting, id) ||
           find_number(vocabulary, special->generation, role->id_setting, id) ||
           tp_vocabulary_find(vocabulary, special->implied[index], id) ||
           tp_vocabulary_find(vocabulary, index == EOS ? special->closing : NULL, id);
}

/* "<s>" or "[CLS]". vocab.json and vocab.txt have no way to say that these are special, while an ordinary
 * word that serves as padding must stay one. */
static bool is_marker(tp_string text)
{
    return text.size > 2 && (text.data[0] == '<' || text.data[0] == '[');
}

static int store_ids(const special_tokens *special, tp_error *err)
{
    tp_vocabulary *vocabulary = special->vocabulary;
    for (role_index index = BOS; index < ROLE_COUNT; index++) {
        size_t id;
        /* Left to itself, llama.cpp takes token 11 of a byte-level vocabulary, a comma, for BOS and EOS. */
        bool borrows_eos = index == BOS && vocabulary->kind != TP_VOCABULARY_UNIGRAM;
        if (!find_role(special, index, &id) && !(borrows_eos && find_role(special, EOS, &id))) {
            if (index == EOS && vocabulary->generates)
                TP_TRY(tp_mismatch(vocabulary->run->context, err,
                                   "%s: no file names an EOS token, so llama.cpp would stop at an arbitrary "
                                   "one; set eos_token in tokenizer_config.json",
                                   vocabulary->run->source->location));
            continue;
        }
        TP_TRY(tp_metadata_set_u32(vocabulary->metadata, roles[index].key, (uint32_t)id, err));
        if (vocabulary->types[id] == TP_TOKEN_NORMAL && is_marker(vocabulary->texts[id]))
            vocabulary->types[id] = TP_TOKEN_CONTROL;
    }
    return 0;
}

static bool adds_bos(const special_tokens *special)
{
    const tp_vocabulary *vocabulary = special->vocabulary;
    const tp_json *stated = tp_json_get(vocabulary->settings, "add_bos_token");
    if (vocabulary->kind == TP_VOCABULARY_GEMMA4) /* llama.cpp insists */
        return true;
    if (!vocabulary->description)
        return tp_json_bool(stated, vocabulary->adds_bos);
    bool is_named =
        tp_json_get(vocabulary->settings, "bos_token") || tp_json_get(special->token_map, "bos_token");
    if (special->opening || !tp_json_bool(stated, false) || !is_named)
        return special->opening != NULL;
    tp_info(vocabulary->run->context,
            "%s: BOS is added to prompts, as add_bos_token in tokenizer_config.json asks; transformers 4 "
            "does so, and 5 does not",
            vocabulary->run->source->location);
    return true;
}

static bool adds_eos(const special_tokens *special)
{
    const tp_vocabulary *vocabulary = special->vocabulary;
    bool adds = special->closing || tp_json_bool(tp_json_get(vocabulary->settings, "add_eos_token"),
                                                 !vocabulary->description && vocabulary->adds_eos);
    if (adds && vocabulary->generates)
        tp_info(vocabulary->run->context,
                "%s: the tokenizer appends EOS, as for training; the GGUF does not, so that a prompt can be "
                "continued",
                vocabulary->run->source->location);
    return adds && !vocabulary->generates;
}

/* Always written, because llama.cpp's defaults depend on the pre-tokenizer's name. It aborts if it is to add
 * a token that has no id. */
static int store_flags(const special_tokens *special, tp_error *err)
{
    tp_metadata *keys = special->vocabulary->metadata;
    bool bos = tp_metadata_find(keys, roles[BOS].key) && adds_bos(special);
    bool eos = tp_metadata_find(keys, roles[EOS].key) && adds_eos(special);
    TP_TRY(tp_metadata_set_bool(keys, "tokenizer.ggml.add_bos_token", bos, err));
    TP_TRY(tp_metadata_set_bool(keys, "tokenizer.ggml.add_eos_token", eos, err));
    /* A reranker is given BOS, the query, EOS, this separator if any, the document and EOS. */
    bool separator = special->separator && tp_metadata_find(keys, roles[SEPARATOR].key);
    return eos ? tp_metadata_set_bool(keys, "tokenizer.ggml.add_sep_token", separator, err) : 0;
}

int tp_store_special_tokens(tp_vocabulary *vocabulary, tp_error *err)
{
    tp_model *source = vocabulary->run->source;
    const char *unknown =
        tp_json_text(tp_json_get(tp_json_get(vocabulary->description, "model"), "unk_token"));
    special_tokens special = {.vocabulary = vocabulary, .separator = vocabulary->trained_separator};
    special.implied[BOS] = vocabulary->trained_bos;
    special.implied[EOS] = vocabulary->trained_eos ? vocabulary->trained_eos : "<|endoftext|>";
    special.implied[UNKNOWN] = unknown ? unknown : vocabulary->trained_unknown;
    TP_TRY(
        tp_model_side_json(source, vocabulary->scratch, "special_tokens_map.json", &special.token_map, err));
    TP_TRY(
        tp_model_side_json(source, vocabulary->scratch, "generation_config.json", &special.generation, err));
    TP_TRY(read_post_processor(&special, err));
    TP_TRY(store_ids(&special, err));
    if (vocabulary->generates)
        TP_TRY(tp_store_stop_tokens(vocabulary, special.generation, err));
    return store_flags(&special, err);
}

/* GLM starts a text with "[gMASK]<sop>". Its chat template has both, so only a bare prompt lacks one. */
int tp_check_added_frame(tp_vocabulary *vocabulary, tp_error *err)
{
    const tp_json *processor;
    TP_TRY(tp_vocabulary_find_step(vocabulary, "post_processor", "TemplateProcessing", &processor, err));
    const tp_json *single = tp_json_get(processor, "single");
    const char *location = vocabulary->run->source->location;
    tp_string template = tp_value_string(tp_metadata_find(vocabulary->metadata, "tokenizer.chat_template"));
    for (size_t i = 1; i + 1 < tp_json_count(single); i++) {
        const char *token = template_token(tp_json_at(single, i));
        if (token && vocabulary->generates && strstr(template.data, token))
            tp_info(vocabulary->run->context, "%s: a prompt that is not a chat needs '%s' typed in", location,
                    token);
        else if (token)
            return tp_mismatch(
                vocabulary->run->context, err,
                "%s: the tokenizer adds '%s' to every text, and llama.cpp can add only one token at each end",
                location, token);
    }
    return 0;
}
