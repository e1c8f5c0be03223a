/* A model's card: the YAML header of its README.md. */
#ifndef TP_MODEL_CARD_H
#define TP_MODEL_CARD_H

#include "tensor/model.h"

/* Each field may be one text or a list of them. */
typedef struct tp_card {
    tp_names license, license_name, license_link;
    tp_names base_models, datasets; /* as OWNER/NAME; local paths are left out */
    tp_names languages, tags, pipeline_tag;
} tp_card;

/* Sets the general.* keys that come from the card and from generation_config.json. */
int tp_card_to_gguf(tp_model *gguf, const tp_context *context, tp_error *err);

#endif
