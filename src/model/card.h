/* A model's card: the YAML header of its README.md. */
#ifndef TP_MODEL_CARD_H
#define TP_MODEL_CARD_H

#include "tensor/model.h"

/* Sets the general.* keys that come from the card and from generation_config.json. */
int tp_card_to_gguf(tp_model *gguf, const tp_context *context, tp_error *err);

#endif
