/* The steps from a Hugging Face model to GGUF's tensors and keys. */
#ifndef TP_MODEL_ARCHITECTURE_MAPPING_H
#define TP_MODEL_ARCHITECTURE_MAPPING_H

#include "model/checkpoint.h"
#include "recipe/recipe.h"

typedef struct tp_hf_mapping {
    tp_arena *arena;
    const tp_context *context;
    tp_checkpoint *checkpoint;
    tp_model *source; /* replaced as it is prepared for the recipe */
    const char *config_path;
    const tp_json *config;
    const tp_recipe *recipe;
    const char *architecture;
    tp_scope *scope;
    tp_model *gguf;
    const tp_model *text; /* the text model's GGUF, once it has its tokenizer */
} tp_hf_mapping;

/* find.c: reads config.json, and loads the user's recipe or the one for the model type. */
int tp_hf_find_architecture(tp_hf_mapping *mapping, tp_error *err);

/* Sets `recipe` and `architecture`. */
int tp_hf_load_recipe(tp_hf_mapping *mapping, const char *name, tp_error *err);

/* Whether tp_hf_find_architecture() has a recipe to load. */
bool tp_hf_has_recipe(tp_hf_mapping *mapping);

/* A built-in recipe, under one of the model types that it serves. */
typedef struct tp_hf_model_type {
    const char *name;
    const char *recipe;
} tp_hf_model_type;

typedef TP_VECTOR(tp_hf_model_type) tp_hf_model_types;

int tp_hf_list_model_types(tp_arena *arena, tp_hf_model_types *types, tp_error *err);

/* nearest.c: refuses a model type that has no recipe, and names the one that comes nearest. */
int tp_hf_fail_unknown(const tp_hf_mapping *mapping, const char *model_type, const tp_hf_model_types *known,
                       tp_error *err);

/* settings.c: fails if the "gguf" object of the recipe has a typo. */
int tp_hf_check_settings(const tp_recipe *recipe, tp_error *err);

/* A member of the "gguf" object of the recipe, or of the nearest one that it extends. */
const tp_json *tp_hf_setting(const tp_hf_mapping *mapping, const char *name);

/* Visits the members of one of the "gguf" objects in all levels of the recipe, inherited ones first. Of
 * those with one name, only the nearest counts. */
typedef int (*tp_hf_member_fn)(tp_hf_mapping *mapping, const char *name, const tp_json *definition,
                               tp_error *err);
int tp_hf_each_member(tp_hf_mapping *mapping, const char *setting, tp_hf_member_fn visit, tp_error *err);

/* weights.c: takes the checkpoint's real values, and unwraps a multimodal model's names. */
int tp_hf_prepare_weights(tp_hf_mapping *mapping, tp_error *err);
/* Takes the recipe's "unwrap" out of the names of `source`. */
int tp_hf_unwrap(tp_hf_mapping *mapping, tp_error *err);
/* Leaves out an output layer that only repeats the embedding that it is tied to. */
int tp_hf_drop_tied_output(tp_hf_mapping *mapping, tp_error *err);

/* facts.c: sets `scope`, with the variables that come from the tensors of `source`. */
int tp_hf_make_scope(tp_hf_mapping *mapping, tp_error *err);

/* Whether the recipe has this variable, and it is true. */
int tp_hf_flag(const tp_hf_mapping *mapping, const char *name, bool *holds, tp_error *err);

/* map.c: makes `gguf` from `source`, with the recipe's keys and tensors. */
int tp_hf_apply_recipe(tp_hf_mapping *mapping, tp_error *err);

/* modules.c: reads the stages that sentence-transformers runs after the model. */
int tp_hf_read_modules(tp_hf_mapping *mapping, tp_error *err);

/* keys.c: the recipe's "keys" and "tensors". */
int tp_hf_add_keys(tp_hf_mapping *mapping, tp_error *err);
int tp_hf_add_computed_tensors(tp_hf_mapping *mapping, tp_error *err);
/* Whether the "when" of such a member holds. */
int tp_hf_applies(const tp_hf_mapping *mapping, const tp_json *definition, bool *holds, tp_error *err);

/* token_rows.c: the recipe's "rows", from `text`. */
int tp_hf_add_token_rows(tp_hf_mapping *mapping, tp_error *err);

/* projector.c: sets the checkpoint's `has_projector`, from the finished mapping of a text model. */
int tp_hf_find_projector(const tp_hf_mapping *text, tp_error *err);
/* Runs the recipe that this mapping names for its vision tower. */
int tp_hf_map_projector(const tp_hf_mapping *text, tp_model **projector, tp_error *err);

#endif
