/* Evening out the columns of each ffn_down, as AWQ does. A gated feed-forward block is linear in each row of
 * ffn_up, so multiplying a column of ffn_down and dividing that row leaves the model's function as it was. */
#ifndef TP_QUANTIZE_GGUF_RESCALE_H
#define TP_QUANTIZE_GGUF_RESCALE_H

#include "quantize/gguf/network.h"
#include "tensorpress/quantize.h"

/* Replaces those weights' tensors and statistics, and sets a key that says so. Fails if there are none to
 * rescale. A dry run only checks, unless it has the statistics to choose types by the rescaled weights. */
int tp_network_rescale(tp_network *network, const tp_quantize_options *options, const tp_context *context,
                       tp_error *err);

#endif
