/* A configuration file as it goes with a copy of its model. */
#ifndef TP_MODEL_CONFIG_H
#define TP_MODEL_CONFIG_H

#include "base/source.h"
#include "codec/json.h"
#include "tensorpress/type.h"

/* How config.json must change to stay true. */
typedef struct tp_config_changes {
    tp_type type;                   /* of the weights, or TP_TYPE_NONE */
    bool dequantized;               /* scales were applied */
    uint64_t vocab_size;            /* 0 if it is as it was */
    bool untied;                    /* the output layer is no longer the embedding */
    const char *stops_transformers; /* why from_pretrained must fail, which it then says; may be NULL */
    const tp_json *added;           /* an object of members to append; may be NULL */
} tp_config_changes;

/* Makes the changes, and takes out the local paths and access tokens that transformers saves along.
 * `*rewritten` is NULL if the file can stay as it is. */
int tp_config_rewrite(tp_arena *arena, const char *path, tp_config_changes changes,
                      const tp_source **rewritten, tp_error *err);

#endif
