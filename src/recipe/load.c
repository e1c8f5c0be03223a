/* Finding and parsing a recipe, with all that it extends. */
#include "recipe/rule.h"

#include <stdio.h>

#include "base/embedded.h"
#include "base/path.h"

#define BUILT_IN_FOLDER "recipes/"
#define BUILT_IN_SUFFIX ".json"

enum {
    LONGEST_CHAIN = 16,
    LONGEST_NAME = 256,
    LANGUAGE_VERSION = 2
};

static const char *built_in_name(tp_arena *arena, const tp_embedded_file *file)
{
    if (!tp_starts_with(file->path, BUILT_IN_FOLDER))
        return NULL;
    const char *name = file->path + strlen(BUILT_IN_FOLDER);
    return tp_arena_copy(arena, name, strlen(name) - strlen(BUILT_IN_SUFFIX));
}

static int fail_unknown(tp_arena *arena, const char *name, tp_error *err)
{
    tp_suggestion suggestion = {.word = name};
    tp_error_set(err, TP_ERR_INPUT, "no such file or built-in recipe (built in:");
    for (const tp_embedded_file *file = tp_embedded_files; file->path; file++) {
        const char *known = built_in_name(arena, file);
        if (known && !strchr(known, '/'))
            tp_error_append(err, "%s %s", tp_ends_with(err->message, ":") ? "" : ",", known);
        if (known)
            tp_suggest(&suggestion, known);
    }
    tp_error_append(err, ")%s", tp_suggestion_text(&suggestion).text);
    return TP_ERR_INPUT;
}

static const tp_embedded_file *find_built_in(const char *name)
{
    char path[LONGEST_NAME];
    (void)snprintf(path, sizeof path, BUILT_IN_FOLDER "%s" BUILT_IN_SUFFIX, name);
    for (const tp_embedded_file *file = tp_embedded_files; file->path; file++)
        if (tp_same_name(file->path, path))
            return file;
    return NULL;
}

static int parse_built_in(tp_arena *arena, const char *name, const tp_json **json, tp_error *err)
{
    const tp_embedded_file *file = find_built_in(name);
    if (!file)
        return fail_unknown(arena, name, err);
    char *text = tp_arena_copy(arena, file->text, file->size);
    return text ? tp_json_parse(arena, text, file->size, json, err) : tp_fail_memory(err);
}

static int check_kind(const tp_json *recipe, const char *key, tp_json_kind kind, tp_error *err)
{
    const tp_json *value = tp_json_get(recipe, key);
    if (!value || value->kind == kind)
        return 0;
    return tp_fail_input(err, "line %u: \"%s\" must be %s, not %s", (unsigned)value->line, key,
                         tp_json_kind_name(&(tp_json){.kind = kind & 7}), tp_json_kind_name(value));
}

static int check_texts(const tp_json *recipe, const char *key, tp_error *err)
{
    const tp_json *texts = tp_json_get(recipe, key);
    for (size_t i = 0; i < tp_json_count(texts); i++)
        if (!tp_json_text(tp_json_at(texts, i)))
            return tp_fail_input(err, "line %u: \"%s\" holds only strings, not %s",
                                 (unsigned)tp_json_at(texts, i)->line, key,
                                 tp_json_kind_name(tp_json_at(texts, i)));
    return 0;
}

static int check_check(const tp_json *check, tp_error *err)
{
    static const char *const keys[] = {"if", "comment", "error", "mismatch", "warning", "note", NULL};
    TP_TRY(tp_check_keys(check, "a check", keys, err));
    for (const char *const *verdict = keys + 2; *verdict && tp_json_get(check, "if"); verdict++)
        if (tp_json_text(tp_json_get(check, *verdict)))
            return 0;
    return tp_fail_input(
        err,
        "line %u: a check needs \"if\", and a text as \"error\", \"mismatch\", \"warning\" or "
        "\"note\"",
        (unsigned)check->line);
}

/* First of all, as a newer recipe may hold anything. */
static int check_version(const tp_json *json, tp_error *err)
{
    const tp_json *version = tp_json_get(json, "version");
    uint64_t number;
    if (!version || (tp_json_u64(version, &number) && number >= 1 && number <= LANGUAGE_VERSION))
        return 0;
    return tp_fail(err, TP_ERR_UNSUPPORTED, "line %u: this tensorpress reads recipes of the versions 1 to %d",
                   (unsigned)version->line, LANGUAGE_VERSION);
}

static int check_structure(const tp_json *json, tp_error *err)
{
    static const char *const keys[] = {"version", "description", "comment", "extends",  "without",
                                       "names",   "vars",        "counts",  "complete", "checks",
                                       "rules",   "gguf",        NULL};
    TP_TRY(check_version(json, err));
    TP_TRY(tp_check_keys(json, "a recipe", keys, err));
    if (!tp_json_is(tp_json_get(json, "extends"), TP_JSON_ARRAY))
        TP_TRY(check_kind(json, "extends", TP_JSON_STRING, err));
    TP_TRY(check_kind(json, "without", TP_JSON_ARRAY, err));
    TP_TRY(check_kind(json, "names", TP_JSON_OBJECT, err));
    TP_TRY(check_kind(json, "vars", TP_JSON_OBJECT, err));
    TP_TRY(check_kind(json, "counts", TP_JSON_OBJECT, err));
    TP_TRY(check_kind(json, "complete", TP_JSON_BOOL, err));
    TP_TRY(check_kind(json, "checks", TP_JSON_ARRAY, err));
    TP_TRY(check_kind(json, "rules", TP_JSON_ARRAY, err));
    TP_TRY(check_texts(json, "extends", err));
    TP_TRY(check_texts(json, "without", err));
    TP_TRY(check_texts(json, "names", err));
    const tp_json *checks = tp_json_get(json, "checks");
    for (size_t i = 0; i < tp_json_count(checks); i++)
        TP_TRY(check_check(tp_json_at(checks, i), err));
    return 0;
}

typedef struct named_level {
    const char *name;
    const tp_json *json;
} named_level;

typedef TP_VECTOR(named_level) named_levels;

static bool has_level(const named_levels *levels, const char *name)
{
    for (size_t i = 0; i < levels->count; i++)
        if (tp_same_name(levels->items[i].name, name))
            return true;
    return false;
}

/* Appends what `level` extends, each recipe only once, and then `level` itself. */
static int add_level(tp_arena *arena, named_levels *levels, named_level level, unsigned depth, tp_error *err)
{
    TP_TRY(check_structure(level.json, err));
    if (depth == LONGEST_CHAIN)
        return tp_fail_input(err, "recipes extend one another more than %d deep", LONGEST_CHAIN);
    const tp_json *extends = tp_json_get(level.json, "extends");
    size_t count = tp_json_text(extends) ? 1 : tp_json_count(extends);
    for (size_t i = 0; i < count; i++) {
        const tp_json *entry = tp_json_text(extends) ? extends : tp_json_at(extends, i);
        named_level parent = {entry->text, NULL};
        if (has_level(levels, parent.name))
            continue;
        int status = parse_built_in(arena, parent.name, &parent.json, err);
        if (status == 0)
            status = add_level(arena, levels, parent, depth + 1, err);
        TP_TRY(tp_error_at(err, status, "line %u: extends '%s'", (unsigned)entry->line, parent.name));
    }
    return TP_PUSH(arena, levels, err, level);
}

static bool makes(const tp_rule *rule, const char *name, tp_suggestion *suggestion)
{
    for (size_t i = 0; i < rule->sides[1].count; i++) {
        if (strcmp(rule->sides[1].items[i].name_text, name) == 0)
            return true;
        tp_suggest(suggestion, rule->sides[1].items[i].name_text);
    }
    return false;
}

/* Removes the rules so far that have this name on side b. */
static int leave_out(tp_arena *arena, tp_recipe *recipe, const tp_json *entry, tp_error *err)
{
    tp_suggestion suggestion = {0};
    size_t kept = 0;
    TP_TRY(tp_recipe_spell_out(arena, recipe, entry->text, &suggestion.word, err));
    for (size_t i = 0; i < recipe->rules.count; i++)
        if (!makes(&recipe->rules.items[i], suggestion.word, &suggestion))
            recipe->rules.items[kept++] = recipe->rules.items[i];
    if (kept == recipe->rules.count)
        return tp_fail_input(err, "line %u: no inherited rule makes '%s'%s", (unsigned)entry->line,
                             suggestion.word, tp_suggestion_text(&suggestion).text);
    recipe->rules.count = kept;
    return 0;
}

static int add_rules(tp_arena *arena, tp_recipe *recipe, named_level level, tp_error *err)
{
    const tp_json *without = tp_json_get(level.json, "without"), *rules = tp_json_get(level.json, "rules");
    for (size_t i = 0; i < tp_json_count(without); i++)
        TP_TRY(leave_out(arena, recipe, tp_json_at(without, i), err));
    for (size_t i = 0; i < tp_json_count(rules); i++) {
        tp_rule rule = {.recipe_name = level.name};
        TP_TRY(tp_rule_parse(arena, recipe, tp_json_at(rules, i), &rule, err));
        TP_TRY(TP_PUSH(arena, &recipe->rules, err, rule));
    }
    return 0;
}

/* The rules come last, as any level may change the "names" in them. Inherited ones come first. */
static int assemble(tp_arena *arena, tp_recipe *recipe, const tp_json *json, tp_error *err)
{
    named_levels levels = {0};
    TP_TRY(add_level(arena, &levels, (named_level){recipe->name, json}, 0, err));
    for (size_t i = levels.count; i-- > 0;) {
        TP_TRY(TP_PUSH(arena, &recipe->levels, err, levels.items[i].json));
        TP_TRY(TP_PUSH(arena, &recipe->level_names, err, levels.items[i].name));
    }
    for (size_t i = 0; i < levels.count; i++) {
        int status = add_rules(arena, recipe, levels.items[i], err);
        TP_TRY(tp_error_at(err, status, "%s", levels.items[i].name));
    }
    return 0;
}

int tp_recipe_load(tp_arena *arena, const char *name, const tp_recipe **recipe, tp_error *err)
{
    tp_recipe *made = TP_NEW(arena, tp_recipe);
    name = tp_arena_strdup(arena, name);
    if (!made || !name)
        return tp_fail_memory(err);
    made->name = name;
    *recipe = made;

    /* A built-in name wins, so that no stray file can change what it means. "./NAME" is the file. */
    const tp_json *json;
    bool is_file = !find_built_in(name) && tp_path_exists(name);
    int status = is_file ? tp_json_load(arena, name, &json, err) : parse_built_in(arena, name, &json, err);
    if (status == 0)
        status = assemble(arena, made, json, err);
    return tp_error_at(err, status, "%s", name);
}

const tp_json *tp_recipe_json(const tp_recipe *recipe, size_t level)
{
    return level < recipe->levels.count ? recipe->levels.items[level] : NULL;
}

const char *tp_recipe_level_name(const tp_recipe *recipe, size_t level)
{
    return recipe->level_names.items[level];
}

const tp_json *tp_recipe_member(const tp_recipe *recipe, const char *section, const char *key)
{
    for (size_t level = 0; level < recipe->levels.count; level++) {
        const tp_json *json = recipe->levels.items[level];
        const tp_json *value = tp_json_get(section ? tp_json_get(json, section) : json, key);
        if (value)
            return value;
    }
    return NULL;
}

const char *tp_recipe_name(const tp_recipe *recipe)
{
    return recipe->name;
}
