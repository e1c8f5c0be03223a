/* Keys of a GGUF that the user sets or deletes, with `edit` and with --override-kv. llama.cpp refuses a key
 * of the wrong type, and aborts on some values, so each edit is checked against the model. */
#ifndef TP_MODEL_KEY_EDITS_H
#define TP_MODEL_KEY_EDITS_H

#include "tensor/model.h"

typedef struct tp_key_edit {
    const char *key;
    const char *kind; /* "int", "float", "bool" or "str"; NULL to go by the key */
    const char *text;
} tp_key_edit;

/* "KEY=VALUE" or "KEY=KIND:VALUE". Refuses all that it can without a model. */
int tp_key_edit_parse(tp_arena *arena, const char *word, tp_key_edit *edit, tp_error *err);

/* A key that is there keeps its type. A list is given as JSON. */
int tp_key_edit_apply(const tp_key_edit *edit, tp_model *gguf, const tp_context *context, tp_error *err);

int tp_key_delete(const char *key, tp_model *gguf, const tp_context *context, tp_error *err);

#endif
