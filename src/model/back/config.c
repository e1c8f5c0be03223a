/* config.json from a GGUF's keys. A key that the recipe copies from the config goes back to where it came
 * from; the table has the rest. */
#include "model/back/way.h"

#include "base/checked.h"
#include "model/to_gguf.h"

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

typedef struct setting {
    const char *path;     /* with a dot between an object and its member */
    const tp_json *value; /* NULL if it is left out */
} setting;

typedef struct settings {
    tp_way_back *way;
    TP_VECTOR(setting) list;
    tp_json_writer *draft; /* of one value */
} settings;

typedef enum kind {
    AS_IT_IS,
    OR_NULL,
    REAL,
    FLAG,
    KIND_COUNT
} kind;

static const char *const kind_names[KIND_COUNT] = {"value", "or_null", "float", "bool"};

static int set(settings *all, tp_string path, const tp_json *value, tp_error *err)
{
    for (setting *old = all->list.items; old != TP_END(&all->list); old++)
        if (tp_string_is(path, old->path)) {
            old->value = value;
            return 0;
        }
    const char *copy = tp_arena_copy(all->way->arena, path.data, path.size);
    return copy ? TP_PUSH(all->way->arena, &all->list, err, (setting){copy, value}) : tp_fail_memory(err);
}

static int set_sources(settings *all, const char *expression, const tp_json *value, tp_error *err);

static int set_variable(settings *all, tp_string name, const tp_json *value, tp_error *err)
{
    const char *word = tp_arena_copy(all->way->arena, name.data, name.size);
    if (!word)
        return tp_fail_memory(err);
    return set_sources(all, tp_json_string(tp_recipe_member(all->way->recipe, "vars", word)).data, value,
                       err);
}

/* Sets what an expression is a plain copy of. For "config.a ?? config.b ?? 4" that is both a and b, since
 * which of them transformers reads depends on the model type. A leading variable is followed. */
static int set_sources(settings *all, const char *expression, const tp_json *value, tp_error *err)
{
    for (const char *at = expression; *at;) {
        size_t length = strcspn(at, " ");
        bool is_last = !at[length];
        if (memchr(at, '(', length) || (!is_last && !tp_starts_with(at + length, " ?? ")))
            return 0;
        size_t prefix = tp_starts_with(at, "config.") ? strlen("config.") : 0;
        tp_string word = {at + prefix, length - prefix};
        if (strspn(word.data, WORD) == word.size && (prefix || at == expression))
            TP_TRY(prefix ? set(all, word, value, err) : set_variable(all, word, value, err));
        at += length + (is_last ? 0 : strlen(" ?? "));
    }
    return 0;
}

static void put_operand(tp_json_writer *json, kind as, tp_operand value)
{
    if (as == FLAG)
        tp_json_put_bool(json, tp_operand_is_true(value));
    else if (value.kind == TP_OPERAND_NUMBER && as == REAL)
        tp_hf_put_real(json, value.number);
    else if (value.kind == TP_OPERAND_NUMBER)
        tp_json_put_double(json, value.number);
    else if (value.kind == TP_OPERAND_TEXT)
        tp_json_put_string(json, value.text);
    else
        tp_json_put_value(json, value.json);
}

static int take_draft(settings *all, const tp_json **value, tp_error *err)
{
    TP_TRY(tp_hf_parse_json(all->way->arena, all->draft, value, err));
    all->draft->text.size = 0;
    all->draft->has_items = false;
    return 0;
}

/* The inverse of one of the recipe's "keys". */
static int copy_key(settings *all, const char *name, const tp_json *definition, tp_error *err)
{
    static const char *const kinds[] = {"f32", "bool", "count", "u32", "i32"};
    tp_way_back *way = all->way;
    const char *key = tp_arena_printf(way->arena, "%s.%s", way->architecture, name);
    if (!key)
        return tp_fail_memory(err);
    const tp_value *stored = tp_metadata_find(&way->export->gguf->metadata, key);
    double number;
    if (!tp_value_double(stored, 0, &number) || stored->is_array)
        return 0;
    if (stored->type == TP_VALUE_F32) /* 1e-05, and not the double that is nearest to the float */
        tp_parse_double(tp_string_of(tp_float_text((float)number).text), &number);
    for (size_t i = 0; i < TP_COUNT_OF(kinds); i++) {
        const char *expression = tp_json_text(tp_json_get(definition, kinds[i]));
        const tp_json *value;
        if (!expression)
            continue;
        put_operand(all->draft, i == 0 ? REAL : i == 1 ? FLAG : AS_IT_IS, tp_operand_number(number));
        TP_TRY(take_draft(all, &value, err));
        TP_TRY(set_sources(all, expression, value, err));
    }
    return 0;
}

typedef struct key_visit {
    tp_hf_mapping mapping; /* first, as the visitor gets only this */
    settings *all;
} key_visit;

static int visit_key(tp_hf_mapping *mapping, const char *name, const tp_json *definition, tp_error *err)
{
    return copy_key(((key_visit *)mapping)->all, name, definition, err);
}

/* Elements that are missing are left out. A numbered list is an object, with the indexes as keys. */
static int draft_list(settings *all, kind as, const tp_json *expression, const char *counter,
                      bool is_numbered, tp_error *err)
{
    tp_scope *scope = all->way->scope;
    uint64_t count;
    TP_TRY(tp_scope_count(scope, counter, &count, err));
    (is_numbered ? tp_json_begin_object : tp_json_begin_array)(all->draft);
    for (uint64_t index = 0; index < count; index++) {
        tp_operand element;
        tp_scope_bind(scope, counter, tp_operand_number((double)index));
        TP_TRY(tp_scope_evaluate_bound(scope, expression, &element, err));
        if (element.kind == TP_OPERAND_MISSING)
            continue;
        if (is_numbered)
            tp_json_put_key(all->draft, tp_double_text((double)index).text);
        put_operand(all->draft, as, element);
    }
    tp_scope_bind(scope, counter, (tp_operand){0});
    (is_numbered ? tp_json_end_object : tp_json_end_array)(all->draft);
    return 0;
}

/* NULL if it is missing. */
static int evaluate(settings *all, const tp_json *definition, const tp_json **value, tp_error *err)
{
    const tp_json *expression = definition;
    kind as = AS_IT_IS;
    *value = definition;
    if (!tp_json_text(definition) && !tp_json_is(definition, TP_JSON_OBJECT))
        return 0;
    for (kind other = AS_IT_IS; other < KIND_COUNT; other++)
        if (tp_json_get(definition, kind_names[other]))
            expression = tp_json_get(definition, kind_names[as = other]);
    const char *counter = tp_json_text(tp_json_get(definition, "each"));
    tp_operand result;
    *value = NULL;
    if (counter) {
        bool is_numbered = tp_json_bool(tp_json_get(definition, "numbered"), false);
        TP_TRY(draft_list(all, as, expression, counter, is_numbered, err));
        return take_draft(all, value, err);
    }
    TP_TRY(tp_scope_evaluate_bound(all->way->scope, expression, &result, err));
    if (result.kind == TP_OPERAND_MISSING && as != OR_NULL && as != FLAG)
        return 0;
    put_operand(all->draft, as, result);
    return take_draft(all, value, err);
}

static int apply_entry(tp_way_back *way, const char *name, const tp_json *definition, void *all,
                       tp_error *err)
{
    const tp_json *when = tp_json_get(definition, "when"), *value = NULL;
    bool holds;
    TP_TRY(tp_back_holds(way, when, &holds, err));
    if (holds || !when) {
        TP_TRY(evaluate(all, definition, &value, err));
        if (!value)
            return 0;
    }
    if (name[0] == '<')
        return set_variable(all, (tp_string){name + 1, strlen(name) - 2}, value, err);
    return set(all, tp_string_of(name), value, err);
}

static bool is_inside(const setting *member, const char *path, size_t depth)
{
    return member->value && strncmp(member->path, path, depth) == 0;
}

/* The members of the object whose path, with its dot, is the first `depth` bytes of `path`. */
static void put_members(tp_json_writer *json, settings *all, const char *path, size_t depth)
{
    for (setting *member = all->list.items; member != TP_END(&all->list); member++) {
        if (!is_inside(member, path, depth))
            continue;
        tp_string name = {member->path + depth, strcspn(member->path + depth, ".")};
        tp_json_put_string_key(json, name);
        if (name.data[name.size]) {
            tp_json_begin_object(json);
            put_members(json, all, member->path, depth + name.size + 1);
            tp_json_end_object(json);
        } else {
            tp_json_put_value(json, member->value);
            member->value = NULL;
        }
    }
}

/* transformers casts every weight to it, so it is a narrow one only if all matrices have it. */
static const char *dtype_name(const tp_hf_export *export)
{
    tp_type type = export->type;
    for (size_t i = 0; i < export->gguf->tensors.count && export->type == TP_TYPE_NONE; i++) {
        const tp_tensor *tensor = export->gguf->tensors.items[i];
        if (tp_llm_is_matrix(tensor))
            type = type == TP_TYPE_NONE || type == tensor->type ? tensor->type : TP_TYPE_F32;
    }
    if (type == TP_TYPE_F16 || type == TP_TYPE_BF16)
        return type == TP_TYPE_F16 ? "float16" : "bfloat16";
    return type == TP_TYPE_F64 ? "float64" : "float32";
}

int tp_back_write_config(tp_way_back *way, tp_error *err)
{
    settings all = {.way = way};
    key_visit visit = {{.arena = way->arena, .recipe = way->recipe}, &all};
    tp_json_writer *json;
    TP_TRY(tp_hf_new_json(way->arena, 0, &all.draft, err));
    TP_TRY(tp_hf_each_member(&visit.mapping, "keys", visit_key, err));
    TP_TRY(tp_back_each_member(way, "config", apply_entry, &all, err));

    const char *class = tp_json_text(tp_json_get(way->choice, "class"));
    TP_TRY(tp_hf_new_json(way->arena, 1, &json, err));
    tp_json_begin_object(json);
    tp_json_put_texts(tp_json_put_key(json, "architectures"), &class, 1);
    tp_json_put_value(tp_json_put_key(json, "model_type"), tp_json_get(way->choice, "type"));
    tp_json_put_text(tp_json_put_key(json, "torch_dtype"), dtype_name(way->export));
    put_members(json, &all, "", 0);
    TP_TRY(tp_hf_add_json(way->arena, &way->export->files, "config.json", json, err));
    return tp_hf_parse_json(way->arena, json, &way->config, err);
}
