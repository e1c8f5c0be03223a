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
} tp_hf_mapping;

/* architecture.c: reads config.json, and loads the recipe for its model type. */
int tp_hf_find_architecture(tp_hf_mapping *mapping, tp_error *err);

/* A member of the "gguf" object of the recipe, or of the nearest one that it extends. */
const tp_json *tp_hf_setting(const tp_hf_mapping *mapping, const char *name);

/* Visits the members of one of the "gguf" objects in all levels of the recipe, inherited ones first. Of
 * those with one name, only the nearest counts. */
typedef int (*tp_hf_member_fn)(tp_hf_mapping *mapping, const char *name, const tp_json *definition,
                               tp_error *err);
int tp_hf_each_member(tp_hf_mapping *mapping, const char *setting, tp_hf_member_fn visit, tp_error *err);

/* weights.c: takes the checkpoint's real values, and unwraps a multimodal model's names. */
int tp_hf_prepare_weights(tp_hf_mapping *mapping, tp_error *err);
/* Leaves out an output layer that only repeats the embedding that it is tied to. */
int tp_hf_drop_tied_output(tp_hf_mapping *mapping, tp_error *err);

/* facts.c: sets the variables that no expression over config.json can give. */
int tp_hf_set_facts(tp_hf_mapping *mapping, tp_error *err);

/* keys.c: the recipe's "keys" and "tensors". */
int tp_hf_add_keys(tp_hf_mapping *mapping, tp_error *err);
int tp_hf_add_computed_tensors(tp_hf_mapping *mapping, tp_error *err);

#endif
