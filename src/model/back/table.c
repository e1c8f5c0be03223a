/* What does not follow from the recipes themselves. The table has an entry for a recipe under its name, and
 * entries are inherited as the recipes are. */
#include "model/back/way.h"

#include "base/embedded.h"

#define TABLE "recipes/hf/from-gguf.json"

static int load_table(tp_way_back *way, tp_error *err)
{
    const tp_embedded_file *file = tp_embedded_find(TABLE);
    char *text = tp_arena_copy(way->arena, file->text, file->size);
    return text ? tp_json_parse(way->arena, text, file->size, &way->table, err) : tp_fail_memory(err);
}

static const tp_json *section_at(const tp_way_back *way, size_t level, const char *section)
{
    return tp_json_get(tp_json_get(way->table, tp_recipe_level_name(way->recipe, level)), section);
}

const tp_json *tp_back_member(const tp_way_back *way, const char *section, const char *name)
{
    const tp_json *member = NULL;
    for (size_t level = 0; !member && tp_recipe_json(way->recipe, level); level++)
        member = tp_json_get(section_at(way, level, section), name);
    return member;
}

int tp_back_each_member(tp_way_back *way, const char *section, tp_back_member_fn visit, void *user,
                        tp_error *err)
{
    size_t levels = 0;
    while (tp_recipe_json(way->recipe, levels))
        levels++;
    while (levels-- > 0) {
        const tp_json *members = section_at(way, levels, section);
        for (size_t i = 0; i < tp_json_count(members); i++) {
            const char *name = tp_json_key(members, i).data;
            if (tp_back_member(way, section, name) == tp_json_at(members, i))
                TP_TRY(visit(way, name, tp_json_at(members, i), user, err));
        }
    }
    return 0;
}

int tp_back_holds(const tp_way_back *way, const tp_json *condition, bool *holds, tp_error *err)
{
    tp_operand value;
    TP_TRY(tp_scope_evaluate_bound(way->scope, condition, &value, err));
    *holds = tp_operand_is_true(value);
    return 0;
}

int tp_back_define(tp_way_back *way, const char *name, const tp_json *definition, void *scope, tp_error *err)
{
    (void)way;
    return tp_scope_define(scope, name, definition, err);
}

static int define_counter(tp_way_back *way, const char *name, const tp_json *count, void *user, tp_error *err)
{
    (void)user;
    return tp_scope_define_counter(way->scope, name, count, err);
}

/* The recipe's own variables stay, for its switches and defaults. */
static int make_scope(tp_way_back *way, tp_error *err)
{
    TP_TRY(tp_recipe_scope(way->arena, way->recipe, NULL, NULL, 0, &way->scope, err));
    for (size_t i = 0; i < tp_json_count(way->facts); i++)
        TP_TRY(tp_scope_define(way->scope, tp_json_key(way->facts, i).data, tp_json_at(way->facts, i), err));
    TP_TRY(tp_back_each_member(way, "vars", tp_back_define, way->scope, err));
    return tp_back_each_member(way, "counts", define_counter, NULL, err);
}

static int try_recipe(tp_way_back *way, const char *name, const tp_json *models, tp_error *err)
{
    TP_TRY(tp_recipe_load(way->arena, name, &way->recipe, err));
    TP_TRY(make_scope(way, err));
    for (size_t i = 0; i < tp_json_count(models) && !way->choice; i++) {
        const tp_json *condition = tp_json_get(tp_json_at(models, i), "if");
        bool holds;
        TP_TRY(tp_back_holds(way, condition, &holds, err));
        if (holds || !condition)
            way->choice = tp_json_at(models, i);
    }
    return 0;
}

static int writes_architecture(const char *name, const char *architecture, bool *writes, tp_error *err)
{
    tp_arena scratch = {0};
    const tp_recipe *recipe;
    int status = tp_recipe_load(&scratch, name, &recipe, err);
    *writes = status == 0 &&
              tp_string_is(tp_json_string(tp_recipe_member(recipe, "gguf", "architecture")), architecture);
    tp_arena_free(&scratch);
    return status;
}

int tp_back_choose(tp_way_back *way, tp_error *err)
{
    TP_TRY(load_table(way, err));
    for (size_t i = 0; i < tp_json_count(way->table) && !way->choice; i++) {
        const char *name = tp_json_key(way->table, i).data;
        const tp_json *models = tp_json_get(tp_json_at(way->table, i), "models");
        bool writes = false;
        if (models)
            TP_TRY(writes_architecture(name, way->architecture, &writes, err));
        if (writes)
            TP_TRY(try_recipe(way, name, models, err));
    }
    if (way->choice)
        return 0;
    return tp_fail(err, TP_ERR_UNSUPPORTED,
                   "no recipe leads back from the architecture '%s'; --to safetensors writes the tensors "
                   "under their GGUF names",
                   way->architecture);
}
