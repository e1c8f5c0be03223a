/* The keys and the small tensors that a recipe computes from config.json. */
#include "model/architecture/mapping.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/checked.h"

enum {
    LONGEST_LIST = TP_MOST_COUNTER_VALUES
};

/* llama.cpp checks the type of each key exactly. */
typedef struct value_kind {
    const char *name;
    tp_value_type type;
    double least, most;
    const char *requirement;
} value_kind;

static const value_kind COUNT = {"count", TP_VALUE_U32, 1, UINT32_MAX, "a whole number above 0"};
static const value_kind U32 = {"u32", TP_VALUE_U32, 0, UINT32_MAX, "a whole number"};
static const value_kind I32 = {"i32", TP_VALUE_I32, INT32_MIN, INT32_MAX, "a whole number"};
static const value_kind F32 = {"f32", TP_VALUE_F32, 0, FLT_MAX, "a finite number, not below 0"};
static const value_kind FLAG = {"bool", TP_VALUE_BOOL, 0, 1, "true or false"};
static const value_kind TEXT = {"text", TP_VALUE_STRING, 0, 0, "a text"};

static int evaluate(const tp_hf_mapping *mapping, const tp_json *expression, tp_operand *value, tp_error *err)
{
    int status = tp_scope_evaluate_bound(mapping->scope, expression, value, err);
    return tp_error_at(err, status, "%s", mapping->config_path);
}

int tp_hf_applies(const tp_hf_mapping *mapping, const tp_json *definition, bool *holds, tp_error *err)
{
    const tp_json *when = tp_json_get(definition, "when");
    tp_operand value;
    TP_TRY(evaluate(mapping, when, &value, err));
    *holds = !when || tp_operand_is_true(value);
    return 0;
}

static int fail_missing(const tp_hf_mapping *mapping, const char *purpose, tp_operand value, tp_error *err)
{
    const char *key = value.text.data;
    return tp_fail_input(err, "%s: '%s' is missing, and %s needs it", mapping->config_path,
                         tp_starts_with(key, "config.") ? key + strlen("config.") : key, purpose);
}

static int check_value(const tp_hf_mapping *mapping, const char *purpose, const value_kind *kind,
                       tp_operand value, tp_error *err)
{
    bool is_number = value.kind == TP_OPERAND_NUMBER;
    if (value.kind == TP_OPERAND_MISSING)
        return fail_missing(mapping, purpose, value, err);
    if (kind == &TEXT ? value.kind == TP_OPERAND_TEXT
                      : is_number && value.number >= kind->least && value.number <= kind->most &&
                            (kind == &F32 || value.number == floor(value.number)))
        return 0;
    return tp_fail_input(err, "%s: it gives '%s' for %s, which must be %s", mapping->config_path,
                         is_number ? tp_double_text(value.number).text : value.text.data, purpose,
                         kind->requirement);
}

static int evaluate_as(const tp_hf_mapping *mapping, const char *purpose, const value_kind *kind,
                       const tp_json *expression, tp_operand *value, tp_error *err)
{
    TP_TRY(evaluate(mapping, expression, value, err));
    return check_value(mapping, purpose, kind, *value, err);
}

/* `elements` is an array of the kind's type. */
static void store(const value_kind *kind, tp_operand value, void *elements, size_t index)
{
    switch (kind->type) {
    case TP_VALUE_U32:
        ((uint32_t *)elements)[index] = (uint32_t)value.number;
        break;
    case TP_VALUE_I32:
        ((int32_t *)elements)[index] = (int32_t)value.number;
        break;
    case TP_VALUE_F32:
        ((float *)elements)[index] = (float)value.number;
        break;
    case TP_VALUE_BOOL:
        ((uint8_t *)elements)[index] = value.number != 0;
        break;
    default:
        ((tp_string *)elements)[index] = value.text;
    }
}

static int evaluate_length(const tp_hf_mapping *mapping, const char *name, const tp_json *definition,
                           uint64_t *length, tp_error *err)
{
    tp_operand count;
    TP_TRY(evaluate_as(mapping, name, &COUNT, tp_json_get(definition, "length"), &count, err));
    *length = (uint64_t)count.number;
    if (*length > LONGEST_LIST)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: %s would hold %" PRIu64 " values, over the limit of %d",
                       mapping->config_path, name, *length, LONGEST_LIST);
    return 0;
}

/* A scalar, or an array with an element for "each" value of a counter, or for each `index` of a "length". */
static int set_key(tp_hf_mapping *mapping, const char *key, const value_kind *kind, const tp_json *definition,
                   tp_error *err)
{
    const char *counter = tp_json_text(tp_json_get(definition, "each"));
    bool has_length = tp_json_get(definition, "length") != NULL;
    uint64_t count = 1;
    if (counter) {
        int status = tp_scope_count(mapping->scope, counter, &count, err);
        TP_TRY(tp_error_at(err, status, "%s: %s", mapping->config_path, key));
    } else if (has_length) {
        TP_TRY(evaluate_length(mapping, key, definition, &count, err));
    }
    void *elements = tp_arena_alloc(mapping->arena, count, tp_value_size(kind->type));
    if (!elements)
        return tp_fail_memory(err);
    for (size_t index = 0; index < count; index++) {
        tp_operand value = tp_operand_number((double)index);
        if (counter)
            tp_scope_bind(mapping->scope, counter, value);
        else if (has_length)
            TP_TRY(tp_scope_set(mapping->scope, "index", value, err));
        TP_TRY(evaluate_as(mapping, key, kind, tp_json_get(definition, kind->name), &value, err));
        store(kind, value, elements, index);
    }
    if (counter)
        tp_scope_bind(mapping->scope, counter, (tp_operand){0});
    tp_value value = {kind->type, counter || has_length, count, elements};
    return tp_metadata_set(&mapping->gguf->metadata, key, value, err);
}

static int add_key(tp_hf_mapping *mapping, const char *name, const tp_json *definition, tp_error *err)
{
    static const value_kind *const kinds[] = {&COUNT, &U32, &I32, &F32, &FLAG, &TEXT};
    bool holds;
    TP_TRY(tp_hf_applies(mapping, definition, &holds, err));
    if (!holds)
        return 0;
    bool is_global = tp_starts_with(name, "general.") || tp_starts_with(name, "tokenizer.");
    const char *key =
        is_global ? name : tp_arena_printf(mapping->arena, "%s.%s", mapping->architecture, name);
    if (!key)
        return tp_fail_memory(err);
    for (size_t i = 0; i < TP_COUNT_OF(kinds); i++)
        if (tp_json_get(definition, kinds[i]->name))
            return set_key(mapping, key, kinds[i], definition, err);
    return tp_fail_input(err, "the recipe gives the key %s no count, u32, i32, f32, bool or text", key);
}

int tp_hf_add_keys(tp_hf_mapping *mapping, tp_error *err)
{
    TP_TRY(
        tp_metadata_set_text(&mapping->gguf->metadata, "general.architecture", mapping->architecture, err));
    return tp_hf_each_member(mapping, "keys", add_key, err);
}

static int copy_list(const tp_hf_mapping *mapping, const char *name, const tp_json *expression, float *values,
                     size_t length, tp_error *err)
{
    tp_operand list, value;
    TP_TRY(evaluate(mapping, expression, &list, err));
    if (list.kind == TP_OPERAND_MISSING)
        return fail_missing(mapping, name, list, err);
    if (tp_json_count(list.json) != length)
        return tp_fail_input(err, "%s: %s holds %zu numbers, but the size of the heads calls for %zu",
                             mapping->config_path, tp_json_string(expression).data, tp_json_count(list.json),
                             length);
    for (size_t i = 0; i < length; i++) {
        value = (tp_operand){.kind = TP_OPERAND_NUMBER, .number = NAN};
        tp_json_double(tp_json_at(list.json, i), &value.number);
        TP_TRY(check_value(mapping, name, &F32, value, err));
        values[i] = (float)value.number;
    }
    return 0;
}

/* For each `index`, the steps set their variables in order, and the last one is the value. */
static int compute(const tp_hf_mapping *mapping, const char *name, const tp_json *steps, float *values,
                   size_t length, tp_error *err)
{
    for (size_t index = 0; index < length; index++) {
        tp_operand value = tp_operand_number((double)index);
        TP_TRY(tp_scope_set(mapping->scope, "index", value, err));
        for (size_t step = 0; step < tp_json_count(steps); step++) {
            TP_TRY(evaluate(mapping, tp_json_at(steps, step), &value, err));
            TP_TRY(tp_scope_set(mapping->scope, tp_json_key(steps, step).data, value, err));
        }
        TP_TRY(check_value(mapping, name, &F32, value, err));
        values[index] = (float)value.number;
    }
    return 0;
}

static int add_tensor(tp_hf_mapping *mapping, const char *name, const tp_json *definition, tp_error *err)
{
    bool holds;
    uint64_t length;
    TP_TRY(tp_hf_applies(mapping, definition, &holds, err));
    if (!holds)
        return 0;
    TP_TRY(evaluate_length(mapping, name, definition, &length, err));
    float *values = TP_NEW_ARRAY(mapping->arena, float, length);
    const tp_json *list = tp_json_get(definition, "list");
    if (!values)
        return tp_fail_memory(err);
    TP_TRY(list ? copy_list(mapping, name, list, values, length, err)
                : compute(mapping, name, tp_json_get(definition, "steps"), values, length, err));
    return tp_model_add_data(mapping->gguf, name, TP_TYPE_F32, 1, &length, values, err);
}

int tp_hf_add_computed_tensors(tp_hf_mapping *mapping, tp_error *err)
{
    return tp_hf_each_member(mapping, "tensors", add_tensor, err);
}
