/* Which type each layer, input and output is to get. */
#ifndef TP_QUANTIZE_TFLITE_CONFIG_H
#define TP_QUANTIZE_TFLITE_CONFIG_H

#include "format/tflite/operator_rules.h"
#include "tensorpress/quantize.h"

typedef enum tp_edge_action {
    TP_EDGE_LITERT,        /* calibrate and quantize by LiteRT's rules: I8, or I16 beside I8 weights */
    TP_EDGE_ONE,           /* ONE's three stages in one go: U8 or I16 */
    TP_EDGE_ROUND_WEIGHTS, /* ONE's first stage: the weights stay float, on their grid */
    TP_EDGE_WITH_RANGES,   /* ONE's third stage, for a calibrated model */
    TP_EDGE_WEIGHTS_ONLY,  /* I4, I8 or I16 weights, and the rest float */
    TP_EDGE_HALVES,        /* F16 constants, and the rest float */
} tp_edge_action;

/* What the options' type, stage and `weights_only` mean together. */
typedef struct tp_edge_scheme {
    tp_edge_action action;
    tp_type type;
} tp_edge_scheme;

typedef struct tp_precision {
    tp_type type;
    bool per_channel;
} tp_precision;

typedef struct tp_edge_config {
    tp_precision usual;
    tp_precision *layers; /* for each operator of the main graph */
    bool *is_named;       /* the same: whether the file names it */
    tp_type *inputs;      /* for each input of the main graph */
    tp_type *outputs;
} tp_edge_config;

bool tp_edge_knows_type(const char *word);

/* Fails for options that do not go together. Needs no model. */
int tp_edge_choose_scheme(const tp_quantize_options *options, tp_edge_scheme *scheme, tp_error *err);

/* LiteRT's rule for its types, and else ONE's. `type` may be NULL. */
const tp_range_rule *tp_edge_default_rule(const char *type);

int tp_edge_config_load(tp_arena *arena, const tp_quantize_options *options, tp_edge_scheme scheme,
                        const tp_circle *circle, tp_edge_config *config, tp_error *err);

#endif
