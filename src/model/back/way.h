/* The steps from a GGUF's tensors and keys to a Hugging Face model. */
#ifndef TP_MODEL_BACK_WAY_H
#define TP_MODEL_BACK_WAY_H

#include "model/architecture/mapping.h"
#include "model/back/files.h"

typedef struct tp_way_back {
    tp_arena *arena;
    tp_hf_export *export;
    const char *architecture;
    const tp_json *facts; /* the file's keys and shapes, by the names of their variables */
    const tp_json *table; /* recipes/hf/from-gguf.json */

    const tp_recipe *recipe;
    const tp_json *choice; /* the model type and its class */
    tp_scope *scope;       /* of the table's expressions */
    const tp_json *config;
} tp_way_back;

/* facts.c: sets `facts`. */
int tp_back_read_facts(tp_way_back *way, tp_error *err);
/* What follows "ARCHITECTURE." in a key, or NULL. */
const char *tp_back_own_key(const tp_way_back *way, const char *key);
/* What follows "blk.N." in a tensor's name, or NULL. */
const char *tp_back_layer_part(const char *name, uint64_t *layer);

/* table.c: sets `table`, `recipe`, `choice` and `scope`. */
int tp_back_choose(tp_way_back *way, tp_error *err);
/* Visits a section of the table for each level of the recipe, inherited ones first. Of members with one name,
 * only the nearest counts. */
typedef int (*tp_back_member_fn)(tp_way_back *way, const char *name, const tp_json *definition, void *user,
                                 tp_error *err);
int tp_back_each_member(tp_way_back *way, const char *section, tp_back_member_fn visit, void *user,
                        tp_error *err);
/* A visitor that defines each member as a variable. */
int tp_back_define(tp_way_back *way, const char *name, const tp_json *definition, void *scope, tp_error *err);
/* The nearest member of that name, or NULL. */
const tp_json *tp_back_member(const tp_way_back *way, const char *section, const char *name);
/* False for NULL. */
int tp_back_holds(const tp_way_back *way, const tp_json *condition, bool *holds, tp_error *err);

/* config.c: sets `config`, and adds its file. */
int tp_back_write_config(tp_way_back *way, tp_error *err);

/* check.c: maps the exported model forward, and fails unless that gives the GGUF again. `weights` are the
 * tensors that the recipe's rules took, and `computed` those that it makes from the config. */
int tp_back_check(tp_way_back *way, const tp_model *weights, const tp_model *computed, tp_error *err);

#endif
