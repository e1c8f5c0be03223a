/* The keys and the small tensors that a recipe computes from config.json. */
#include "model/architecture/mapping.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/checked.h"

enum {
    LONGEST_COMPUTED_TENSOR = 65536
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
static const value_kind F32 = {"f32", TP_VALUE_F32, 0, FLT_MAX, "a finite number, not below 0"};
static const value_kind FLAG = {"bool", TP_VALUE_BOOL, 0, 1, "true or false"};
static const value_kind TEXT = {"text", TP_VALUE_STRING, 0, 0, "a text"};

static int evaluate(const tp_hf_mapping *mapping, const tp_json *expression, tp_operand *value, tp_error *err)
{
    int status = tp_scope_evaluate_json(mapping->scope, expression, value, err);
    return tp_error_at(err, status, "%s", mapping->config_path);
}

static int applies(const tp_hf_mapping *mapping, const tp_json *definition, bool *holds, tp_error *err)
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

static int store(tp_metadata *metadata, const char *key, tp_value_type type, tp_operand value, tp_error *err)
{
    switch (type) {
    case TP_VALUE_U32:
        return tp_metadata_set_u32(metadata, key, (uint32_t)value.number, err);
    case TP_VALUE_F32:
        return tp_metadata_set_f32(metadata, key, (float)value.number, err);
    case TP_VALUE_BOOL:
        return tp_metadata_set_bool(metadata, key, value.number != 0, err);
    default:
        return tp_metadata_set_string(metadata, key, value.text, err);
    }
}

static int add_key(tp_hf_mapping *mapping, const char *name, const tp_json *definition, tp_error *err)
{
    static const value_kind *const kinds[] = {&COUNT, &U32, &F32, &FLAG, &TEXT};
    bool holds;
    TP_TRY(applies(mapping, definition, &holds, err));
    if (!holds)
        return 0;
    bool is_global = tp_starts_with(name, "general.") || tp_starts_with(name, "tokenizer.");
    const char *key =
        is_global ? name : tp_arena_printf(mapping->arena, "%s.%s", mapping->architecture, name);
    if (!key)
        return tp_fail_memory(err);
    for (size_t i = 0; i < TP_COUNT_OF(kinds); i++) {
        const tp_json *expression = tp_json_get(definition, kinds[i]->name);
        tp_operand value;
        if (!expression)
            continue;
        TP_TRY(evaluate_as(mapping, key, kinds[i], expression, &value, err));
        return store(&mapping->gguf->metadata, key, kinds[i]->type, value, err);
    }
    return tp_fail_input(err, "the recipe gives the key %s no count, u32, f32, bool or text", key);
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
        tp_operand value = {.kind = TP_OPERAND_NUMBER, .number = (double)index, .text = {"", 0}};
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
    tp_operand count;
    TP_TRY(applies(mapping, definition, &holds, err));
    if (!holds)
        return 0;
    TP_TRY(evaluate_as(mapping, name, &COUNT, tp_json_get(definition, "length"), &count, err));
    uint64_t length = (uint64_t)count.number;
    if (length > LONGEST_COMPUTED_TENSOR)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: %s would hold %" PRIu64 " values, over the limit of %d",
                       mapping->config_path, name, length, LONGEST_COMPUTED_TENSOR);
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
