/* Which type each layer, input and output is to get. */
#ifndef TP_QUANTIZE_TFLITE_CONFIG_H
#define TP_QUANTIZE_TFLITE_CONFIG_H

#include "format/tflite/operator_rules.h"
#include "tensorpress/edge.h"

typedef struct tp_precision {
    tp_type type;
    bool per_channel;
} tp_precision;

typedef struct tp_edge_config {
    tp_precision usual;
    tp_precision *layers; /* for each operator of the main graph */
    tp_type *inputs;      /* for each input of the main graph */
    tp_type *outputs;
} tp_edge_config;

/* Fails for a type or a granularity that the action lacks. Needs no model. */
int tp_edge_check_options(const tp_edge_options *options, tp_error *err);

int tp_edge_config_load(tp_arena *arena, const tp_edge_options *options, const tp_circle *circle,
                        tp_edge_config *config, tp_error *err);

#endif
