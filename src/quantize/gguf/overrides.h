/* What the user fixes by hand: the types of some tensors, and keys. */
#ifndef TP_QUANTIZE_GGUF_OVERRIDES_H
#define TP_QUANTIZE_GGUF_OVERRIDES_H

#include "base/regex.h"
#include "model/key_edits.h"
#include "quantize/gguf/network.h"
#include "tensorpress/quantize.h"

typedef struct tp_type_rule {
    const char *text;
    tp_regex *pattern;
    tp_type type;
} tp_type_rule;

typedef struct tp_overrides {
    const tp_quantize_options *options;
    TP_VECTOR(tp_type_rule) rules;
    TP_VECTOR(tp_key_edit) edits;
    tp_metadata keys; /* that they have set */
} tp_overrides;

int tp_overrides_parse(tp_arena *arena, const tp_quantize_options *options, tp_overrides *overrides,
                       tp_error *err);

int tp_overrides_set_keys(tp_overrides *overrides, tp_model *gguf, const tp_context *context, tp_error *err);

/* The type that the options ask for, or TP_TYPE_NONE. */
tp_type tp_overrides_type(const tp_overrides *overrides, const tp_network *network, const tp_weight *weight);

/* Warns of each pattern that matches no matrix. */
void tp_overrides_warn_unused(const tp_overrides *overrides, const tp_network *network,
                              const tp_context *context);

#endif
