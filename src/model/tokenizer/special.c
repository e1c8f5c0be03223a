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

static int read_post_processor(special_tokens *special, tp_error *err)
{
    tp_steps steps;
    TP_TRY(tp_vocabulary_steps(special->vocabulary, "post_processor", &steps, err));
    for (size_t i = 0; i < steps.count; i++) {
        const tp_json *step = steps.items[i], *single = tp_json_get(step, "single");
        if (tp_step_is(step, "TemplateProcessing") && tp_json_count(single) > 1) {
            special->opening = template_token(tp_json_at(single, 0));
            special->closing = template_token(tp_json_at(single, tp_json_count(single) - 1));
        } else if (tp_step_is(step, "BertProcessing") || tp_step_is(step, "RobertaProcessing")) {
            special->opening = tp_json_text(tp_json_at(tp_json_get(step, "cls"), 0));
            special->closing = tp_json_text(tp_json_at(tp_json_get(step, "sep"), 0));
        }
    }
    return 0;
}

static bool find_text(const tp_vocabulary *vocabulary, const char *text, size_t *id)
{
    return text && tp_map_find(&vocabulary->ids, tp_string_of(text), id);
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
    return find_text(vocabulary, index == BOS ? special->opening : NULL, id) ||
           find_text(vocabulary, index == EOS ? special->closing : NULL, id) ||
           find_text(vocabulary, token_text(tp_json_get(vocabulary->settings, setting)), id) ||
           find_text(vocabulary, token_text(tp_json_get(special->token_map, setting)), id) ||
           find_text(vocabulary, is_wordpiece ? role->wordpiece_default : NULL, id) ||
           find_number(vocabulary, tp_json_get(config, "text_config"), role->id_setting, id) ||
           find_number(vocabulary, config, role->id_setting, id) ||
           find_number(vocabulary, special->generation, role->id_setting, id) ||
           find_text(vocabulary, special->implied[index], id);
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
        if (!find_role(special, index, &id) && !(index == BOS && find_role(special, EOS, &id))) {
            if (index == EOS)
                tp_warn(vocabulary->run->context,
                        "%s: no file names an eos_token, so llama.cpp will guess one",
                        vocabulary->run->source->location);
            continue;
        }
        TP_TRY(tp_metadata_set_u32(vocabulary->metadata, roles[index].key, (uint32_t)id, err));
        if (vocabulary->types[id] == TP_TOKEN_NORMAL && is_marker(vocabulary->texts[id]))
            vocabulary->types[id] = TP_TOKEN_CONTROL;
    }
    return 0;
}

/* Always written, because llama.cpp's defaults depend on the pre-tokenizer's name. */
static int store_flags(const special_tokens *special, tp_error *err)
{
    const tp_vocabulary *vocabulary = special->vocabulary;
    bool adds_bos = special->opening != NULL, adds_eos = special->closing != NULL;
    if (!vocabulary->description) {
        adds_bos = tp_json_bool(tp_json_get(vocabulary->settings, "add_bos_token"),
                                vocabulary->kind != TP_VOCABULARY_BYTE_LEVEL);
        adds_eos = tp_json_bool(tp_json_get(vocabulary->settings, "add_eos_token"),
                                vocabulary->kind == TP_VOCABULARY_WORDPIECE);
    }
    TP_TRY(tp_metadata_set_bool(vocabulary->metadata, "tokenizer.ggml.add_bos_token", adds_bos, err));
    return tp_metadata_set_bool(vocabulary->metadata, "tokenizer.ggml.add_eos_token", adds_eos, err);
}

int tp_store_special_tokens(tp_vocabulary *vocabulary, tp_error *err)
{
    tp_model *source = vocabulary->run->source;
    const char *unknown =
        tp_json_text(tp_json_get(tp_json_get(vocabulary->description, "model"), "unk_token"));
    special_tokens special = {.vocabulary = vocabulary};
    special.implied[BOS] = vocabulary->trained_bos;
    special.implied[EOS] = vocabulary->trained_eos ? vocabulary->trained_eos : "<|endoftext|>";
    special.implied[UNKNOWN] = unknown ? unknown : vocabulary->trained_unknown;
    TP_TRY(
        tp_model_side_json(source, vocabulary->scratch, "special_tokens_map.json", &special.token_map, err));
    TP_TRY(
        tp_model_side_json(source, vocabulary->scratch, "generation_config.json", &special.generation, err));
    TP_TRY(read_post_processor(&special, err));
    TP_TRY(store_ids(&special, err));
    return store_flags(&special, err);
}
