/* The third stage of Samsung ONE's quantizer: from recorded ranges to an integer model. */
#ifndef TP_QUANTIZE_TFLITE_ONE_H
#define TP_QUANTIZE_TFLITE_ONE_H

#include "quantize/tflite/config.h"
#include "quantize/tflite/edit.h"

int tp_one_quantize(tp_edit *edit, const tp_edge_config *config, bool tf_style_maxpool, tp_error *err);

/* The rest is shared by this stage's two files. */

/* What an activation's grid follows from, besides its range. */
typedef enum tp_one_kind {
    TP_ONE_RECORDED,
    TP_ONE_LOGISTIC,
    TP_ONE_TANH,
    TP_ONE_SOFTMAX,
    TP_ONE_INTEGRAL,
} tp_one_kind;

tp_one_kind tp_one_kind_of(const tp_circle_operator *op);

/* The grid that replaces `recorded` for that kind. */
tp_affine_grid tp_one_fixed_grid(tp_one_kind kind, tp_type type, tp_affine_grid recorded);

/* The input whose grid the outputs take, or NULL. */
const tp_circle_tensor *tp_one_forwarded_input(const tp_circle_operator *op);

/* For each tensor, the kind of the operator that its values come from. */
int tp_one_trace_kinds(tp_edit *edit, const tp_one_kind **kinds, tp_error *err);

/* Puts QUANTIZE operators around the layers that are not of the usual type. */
int tp_one_convert_layers(tp_edit *edit, const tp_edge_config *config, tp_error *err);

/* Gives the graph's inputs and outputs their types. */
int tp_one_convert_edges(tp_edit *edit, const tp_edge_config *config, tp_error *err);

#endif
