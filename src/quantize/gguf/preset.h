/* Which type each matrix gets under llama-quantize's presets, and which statistics a type needs or uses. */
#ifndef TP_QUANTIZE_GGUF_PRESET_H
#define TP_QUANTIZE_GGUF_PRESET_H

#include "format/gguf/file_type.h"
#include "quantize/gguf/network.h"

/* Some rules count the matrices that came before, so ask about a network's matrices in order. */
typedef struct tp_preset_walk {
    const tp_preset *preset;
    const tp_network *network;
    uint64_t values_seen;
    uint64_t gates_seen;
    uint64_t ups_seen;
    uint64_t downs_seen;
} tp_preset_walk;

tp_type tp_preset_next_type(tp_preset_walk *walk, const tp_weight *weight);

/* `type`, or the type that stands in for it where rows are not whole blocks. */
tp_type tp_type_for_rows(tp_type type, uint64_t row_length);

/* Whether the type is so coarse that it ruins a model unless importance guides it. */
bool tp_type_needs_importance(tp_type type);

/* llama-quantize's rule on which matrices must have importance. `preset` may be NULL. */
bool tp_weight_needs_importance(const tp_weight *weight, tp_type type, const tp_preset *preset);

/* Whether a covariance would be used on the weight's way to `type`. */
bool tp_takes_feedback(const tp_weight *weight, tp_type type);

#endif
