#include "model/key_edits.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>

#include "base/checked.h"
#include "base/words.h"
#include "format/gguf/gguf.h"
#include "model/tokenizer/tokenizer.h"

typedef struct key_type {
    tp_value_type element;
    bool is_array;
} key_type;

/* What llama.cpp and the hub expect of keys that a file may lack. The first match counts. */
static const struct {
    const char *pattern;
    key_type type;
} usual_types[] = {
    {"general.sampling.top_k", {TP_VALUE_I32, false}},
    {"general.sampling.penalty_last_n", {TP_VALUE_I32, false}},
    {"general.sampling.mirostat", {TP_VALUE_I32, false}},
    {"general.sampling.sequence", {TP_VALUE_STRING, false}},
    {"general.sampling.*", {TP_VALUE_F32, false}},
    {"general.tags", {TP_VALUE_STRING, true}},
    {"general.languages", {TP_VALUE_STRING, true}},
    {"general.*.count", {TP_VALUE_U32, false}},
    {"general.file_type", {TP_VALUE_U32, false}},
    {"general.quantization_version", {TP_VALUE_U32, false}},
    {"general.*", {TP_VALUE_STRING, false}},
    {"tokenizer.chat_template*", {TP_VALUE_STRING, false}},
    {"tokenizer.ggml.pre", {TP_VALUE_STRING, false}},
    {"tokenizer.ggml.*_token_id", {TP_VALUE_U32, false}},
    {"tokenizer.ggml.add_*", {TP_VALUE_BOOL, false}},
    {"*.rope.freq_base*", {TP_VALUE_F32, false}},
    {"*.rope.scaling.*factor", {TP_VALUE_F32, false}},
    {"*.rope.scaling.type", {TP_VALUE_STRING, false}},
    {"*.attention.causal", {TP_VALUE_BOOL, false}},
    {"*_softcapping", {TP_VALUE_F32, false}},
    {"*_epsilon", {TP_VALUE_F32, false}},
    {"*.pooling_type", {TP_VALUE_U32, false}},
    {"*context_length", {TP_VALUE_U32, false}},
};

/* llama.cpp derives the tensors' names and shapes from these. */
static const char *const shape_keys[] = {
    "general.architecture",
    "*.block_count",
    "*.embedding_length",
    "*feed_forward_length",
    "*.attention.head_count*",
    "*.attention.*_length*",
    "*.attention.*_rank",
    "*.expert_count",
    "*.vocab_size",
    "*.ssm.*_*",
};

static const char *const other_required_keys[] = {"*.context_length",      "*_epsilon",
                                                  "*.expert_used_count",   "tokenizer.ggml.model",
                                                  "tokenizer.ggml.tokens", "tokenizer.ggml.merges",
                                                  "tokenizer.ggml.scores", "tokenizer.ggml.token_type"};

static bool matches(const char *key, const char *pattern)
{
    return fnmatch(pattern, key, 0) == 0;
}

static const char *kind_of(tp_value_type type)
{
    switch (type) {
    case TP_VALUE_STRING:
        return "str";
    case TP_VALUE_BOOL:
        return "bool";
    case TP_VALUE_F32:
    case TP_VALUE_F64:
        return "float";
    default:
        return "int";
    }
}

static bool fits(tp_value_type type, int64_t number)
{
    bool is_signed =
        type == TP_VALUE_I8 || type == TP_VALUE_I16 || type == TP_VALUE_I32 || type == TP_VALUE_I64;
    size_t bits = 8 * tp_value_size(type) - is_signed;
    return (number >= 0 || is_signed) && (bits >= 63 || (number < 0 ? ~number : number) >> bits == 0);
}

/* `element` has the room for one value of the type. */
static bool read_element(tp_value_type type, tp_string text, void *element)
{
    int64_t whole;
    double real;
    switch (type) {
    case TP_VALUE_STRING:
        *(tp_string *)element = text;
        return tp_utf8_valid(text);
    case TP_VALUE_BOOL:
        *(bool *)element = tp_same_name(text.data, "true");
        return *(bool *)element || tp_same_name(text.data, "false");
    case TP_VALUE_F64:
        return tp_parse_double(text, element) && isfinite(*(double *)element);
    case TP_VALUE_F32:
        if (!tp_parse_double(text, &real))
            return false;
        *(float *)element = (float)real;
        return isfinite((float)real);
    default:
        if (!tp_parse_i64(text, &whole))
            return false;
        memcpy(element, &whole, tp_value_size(type));
        return fits(type, whole);
    }
}

/* llama.cpp wants counts and ids as u32, and reals as f32. */
static tp_value_type type_by_looks(const tp_key_edit *edit)
{
    static const tp_value_type candidates[] = {TP_VALUE_BOOL, TP_VALUE_U32, TP_VALUE_I32, TP_VALUE_F32};
    tp_value_type type = TP_VALUE_STRING;
    for (size_t i = 0; i < TP_COUNT_OF(candidates); i++) {
        uint64_t room;
        if (edit->kind && strcmp(edit->kind, kind_of(candidates[i])) != 0)
            continue;
        if (read_element(candidates[i], tp_string_of(edit->text), &room))
            return candidates[i];
        type = edit->kind ? candidates[i] : type;
    }
    return type;
}

static int fail_value(const tp_key_edit *edit, key_type type, tp_error *err)
{
    const char *kind = kind_of(type.element);
    if (type.is_array)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s takes a JSON list of %s, not '%s'", edit->key, kind,
                       edit->text);
    if (type.element == TP_VALUE_BOOL || type.element == TP_VALUE_STRING)
        return tp_fail(err, TP_ERR_ARGUMENT, "%s takes %s, not '%s'", edit->key,
                       type.element == TP_VALUE_BOOL ? "true or false" : "UTF-8 text", edit->text);
    return tp_fail(err, TP_ERR_ARGUMENT, "%s takes %s that fits %zu bits, not '%s'", edit->key,
                   fits(type.element, -1) || *kind == 'f' ? "a number" : "a whole number from 0",
                   8 * tp_value_size(type.element), edit->text);
}

int tp_key_edit_parse(tp_arena *arena, const char *word, tp_key_edit *edit, tp_error *err)
{
    static const char *const kinds[] = {"int", "float", "bool", "str"};
    const char *equals = strchr(word, '=');
    if (!equals || equals == word || strcspn(word, " \t\r\n") < (size_t)(equals - word))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "expected KEY=VALUE or KEY=TYPE:VALUE, with no space in KEY, not '%s'", word);
    *edit = (tp_key_edit){.key = tp_arena_copy(arena, word, (size_t)(equals - word)), .text = equals + 1};
    if (!edit->key)
        return tp_fail_memory(err);
    if (tp_gguf_is_layout_key(edit->key))
        return tp_fail(err, TP_ERR_ARGUMENT, "cannot set %s, which describes the file's layout", edit->key);
    for (size_t i = 0; i < TP_COUNT_OF(kinds) && !edit->kind; i++)
        if (tp_starts_with(edit->text, kinds[i]) && edit->text[strlen(kinds[i])] == ':') {
            edit->kind = kinds[i];
            edit->text += strlen(kinds[i]) + 1;
        }
    tp_string room;
    key_type type = {type_by_looks(edit), false};
    return read_element(type.element, tp_string_of(edit->text), &room) ? 0 : fail_value(edit, type, err);
}

static int choose_type(const tp_key_edit *edit, const tp_value *old, key_type *type, tp_error *err)
{
    size_t usual = 0;
    while (usual < TP_COUNT_OF(usual_types) && !matches(edit->key, usual_types[usual].pattern))
        usual++;
    if (old)
        *type = (key_type){old->type, old->is_array};
    else if (usual < TP_COUNT_OF(usual_types))
        *type = usual_types[usual].type;
    else
        *type = (key_type){type_by_looks(edit), false};
    const char *kind = kind_of(type->element);
    bool widens = edit->kind && strcmp(edit->kind, "int") == 0 && strcmp(kind, "float") == 0;
    if (edit->kind && (type->is_array || (strcmp(edit->kind, kind) != 0 && !widens)))
        return tp_fail(err, TP_ERR_ARGUMENT, "%s is %s%s, not %s, and llama.cpp would refuse the file",
                       edit->key, type->is_array ? "a list of " : "", kind, edit->kind);
    return 0;
}

static tp_string spelling_of(const tp_json *item)
{
    if (tp_json_is(item, TP_JSON_BOOL))
        return tp_string_of(tp_json_bool(item, false) ? "true" : "false");
    return tp_json_is(item, TP_JSON_NUMBER) ? (tp_string){item->text, item->size} : tp_json_string(item);
}

static int read_value(tp_arena *arena, const tp_key_edit *edit, key_type type, tp_value *value, tp_error *err)
{
    const tp_json *list = NULL;
    char *text = tp_arena_strdup(arena, edit->text);
    if (!text)
        return tp_fail_memory(err);
    int status = type.is_array ? tp_json_parse(arena, text, strlen(text), &list, err) : 0;
    if (status == TP_ERR_MEMORY)
        return status;
    if (type.is_array && (status < 0 || !tp_json_is(list, TP_JSON_ARRAY)))
        return fail_value(edit, type, err);
    size_t count = list ? tp_json_count(list) : 1, size = tp_value_size(type.element);
    char *elements = tp_arena_alloc(arena, count, size);
    if (!elements)
        return tp_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const tp_json *item = tp_json_at(list, i);
        bool is_of_kind = !item || tp_json_is(item, TP_JSON_STRING) == (type.element == TP_VALUE_STRING);
        if (!is_of_kind ||
            !read_element(type.element, item ? spelling_of(item) : tp_string_of(text), elements + i * size))
            return fail_value(edit, type, err);
    }
    *value = (tp_value){type.element, type.is_array, count, elements};
    return 0;
}

static bool names_phi3(const tp_value *name)
{
    return tp_find_phi3(tp_value_string(name).data) != NULL;
}

/* Values on which llama.cpp would abort, or read past an array. */
static int check_range(const char *key, const tp_value *value, const tp_value *old, const tp_model *gguf,
                       tp_error *err)
{
    const tp_value *tokens = tp_metadata_find(&gguf->metadata, "tokenizer.ggml.tokens");
    uint64_t number = 0, experts = 0;
    (void)tp_value_u64(value, 0, &number);
    if (matches(key, "*_token_id") && tokens && number >= tokens->count)
        return tp_fail_input(err, "%s: %" PRIu64 " is past the vocabulary of %zu tokens", key, number,
                             tokens->count);
    if (matches(key, "*.context_length") && number == 0)
        return tp_fail_input(err, "%s must be above 0", key);
    for (const tp_metadata_item *item = gguf->metadata.items.items; item != TP_END(&gguf->metadata.items);
         item++)
        if (matches(item->key, "*.expert_count"))
            (void)tp_value_u64(&item->value, 0, &experts);
    if (matches(key, "*.expert_used_count") && (number > experts || (experts && !number)))
        return tp_fail_input(err, "%s: the model has %" PRIu64 " experts, and cannot use %" PRIu64, key,
                             experts, number);
    if (old && old->count != value->count && !tp_starts_with(key, "general.") &&
        !tp_ends_with(key, ".merges"))
        return tp_fail_input(err, "%s must keep its %zu items, and not have %zu", key, old->count,
                             value->count);
    return 0;
}

static int check_meaning(const char *key, const tp_value *value, const tp_value *old,
                         const tp_context *context, tp_error *err)
{
    tp_error unknown;
    if (old && !tp_value_equal(old, value) && tp_fits_any(key, matches, TP_WORDS(shape_keys)))
        return tp_mismatch(context, err,
                           "%s describes the tensors, which would no longer fit it; leave it as it is", key);
    if (strcmp(key, "tokenizer.ggml.pre") == 0 &&
        tp_tokenizer_check_pre(tp_value_string(value).data, &unknown) < 0)
        return tp_mismatch(context, err, "%s", unknown.message);
    if (strcmp(key, "general.name") == 0 && names_phi3(old) != names_phi3(value))
        return tp_mismatch(context, err,
                           "llama.cpp tokenizes differently when general.name holds 'phi3' or 'phi-3'; %s",
                           names_phi3(old) ? "keep that in the name" : "leave that out");
    return 0;
}

static tp_suggestion nearest_key(const tp_model *gguf, const char *key)
{
    tp_suggestion suggestion = {.word = key};
    for (size_t i = 0; i < gguf->metadata.items.count; i++)
        tp_suggest(&suggestion, gguf->metadata.items.items[i].key);
    return suggestion;
}

int tp_key_edit_apply(const tp_key_edit *edit, tp_model *gguf, const tp_context *context, tp_error *err)
{
    const tp_value *old = tp_metadata_find(&gguf->metadata, edit->key);
    key_type type;
    tp_value value;
    TP_TRY(choose_type(edit, old, &type, err));
    TP_TRY(read_value(gguf->arena, edit, type, &value, err));
    TP_TRY(check_range(edit->key, &value, old, gguf, err));
    TP_TRY(check_meaning(edit->key, &value, old, context, err));
    tp_suggestion nearest = nearest_key(gguf, edit->key);
    if (!old && nearest.best)
        tp_info(context, "%s is a new key, beside %s", edit->key, nearest.best);
    return tp_metadata_set(&gguf->metadata, edit->key, value, err);
}

int tp_key_delete(const char *key, tp_model *gguf, const tp_context *context, tp_error *err)
{
    const tp_value *old = tp_metadata_find(&gguf->metadata, key);
    tp_suggestion nearest = nearest_key(gguf, key);
    if (!old || tp_gguf_is_layout_key(key))
        return tp_fail_input(err, "there is no key '%s' to delete%s", key,
                             old ? "" : tp_suggestion_text(&nearest).text);
    if (tp_fits_any(key, matches, TP_WORDS(shape_keys)) ||
        tp_fits_any(key, matches, TP_WORDS(other_required_keys)) ||
        (strcmp(key, "general.name") == 0 && names_phi3(old)))
        TP_TRY(tp_mismatch(context, err, "llama.cpp needs %s to run the model; leave it in", key));
    return tp_metadata_remove(&gguf->metadata, key, err);
}
