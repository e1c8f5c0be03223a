/* Recipes map one checkpoint layout to another. docs/recipes.md describes the language. */
#ifndef TP_RECIPE_RECIPE_H
#define TP_RECIPE_RECIPE_H

#include "recipe/expression.h"
#include "tensor/model.h"

typedef struct tp_recipe tp_recipe;

/* `name` is a file, or a built-in recipe: "telechat-7b" for recipes/telechat-7b.json, "gguf/llama" for
 * recipes/gguf/llama.json. */
int tp_recipe_load(tp_arena *arena, const char *name, const tp_recipe **recipe, tp_error *err);

/* The name under which it was loaded. */
const char *tp_recipe_name(const tp_recipe *recipe);

/* A recipe, then all that it "extends", each before those that it overrides; NULL past the last. Jobs keep
 * data of their own under the key "gguf". */
const tp_json *tp_recipe_json(const tp_recipe *recipe, size_t level);
/* The name of a level that is there. */
const char *tp_recipe_level_name(const tp_recipe *recipe, size_t level);

/* A key of the nearest level that has it, under `section` if that is not NULL. */
const tp_json *tp_recipe_member(const tp_recipe *recipe, const char *section, const char *key);

/* Fails with the line and a suggestion if `object` is none, or has a key that `known` lacks. */
int tp_check_keys(const tp_json *object, const char *what, const char *const *known, tp_error *err);

/* A scope with the recipe's variables, over `config`. `settings` are "NAME=VALUE" and replace them. */
int tp_recipe_scope(tp_arena *arena, const tp_recipe *recipe, const tp_json *config,
                    const char *const *settings, size_t setting_count, tp_scope **scope, tp_error *err);

/* One application of a rule. A dropped tensor has no targets. */
typedef struct tp_recipe_step {
    const tp_tensor *const *sources;
    size_t source_count;
    const tp_tensor *const *targets;
    size_t target_count;
} tp_recipe_step;

typedef TP_VECTOR(tp_recipe_step) tp_recipe_steps;

typedef struct tp_recipe_run {
    const tp_recipe *recipe;
    tp_scope *scope;
    bool reverse;
    const tp_context *context; /* for the recipe's checks */
    tp_recipe_steps steps;     /* filled in, in the order of the source */
} tp_recipe_run;

/* Adds the mapped tensors of `source` to `target`, in its arena. Nothing is read. Everything that does not
 * fit is reported in one error. */
int tp_recipe_apply(tp_recipe_run *run, const tp_model *source, tp_model *target, tp_error *err);

/* How many tensors the recipe does not know or misses, by their names alone. */
int tp_recipe_count_misfits(const tp_recipe_run *run, const tp_model *source, size_t *count, tp_error *err);

/* All of the above for a job that takes --recipe, --set and --reverse. The config is the source's. */
typedef struct tp_recipe_request {
    const char *name;
    const char *const *settings;
    size_t setting_count;
    bool reverse;
} tp_recipe_request;

/* `steps` may be NULL. */
int tp_recipe_map_model(tp_arena *arena, const tp_recipe_request *request, tp_model *source,
                        const tp_context *context, tp_model **target, tp_recipe_steps *steps, tp_error *err);

#endif
