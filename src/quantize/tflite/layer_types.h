/* Which of LiteRT's operators run in int8, which in int16, and which stay float. */
#ifndef TP_QUANTIZE_TFLITE_LAYER_TYPES_H
#define TP_QUANTIZE_TFLITE_LAYER_TYPES_H

#include "quantize/tflite/joins.h"
#include "quantize/tflite/masks.h"

/* Changes the types in `config` to those that the operators can have; one on integers alone gets none. The
 * range of a tensor that then has to be float becomes infinite. */
int tp_choose_layer_types(const tp_edit *edit, const tp_net *net, const tp_fitted_ranges *fitted,
                          const tp_join *joins, tp_edge_config *config, tp_error *err);

#endif
