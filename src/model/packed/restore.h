/* Quantizers cut experts apart and transpose Conv1D layers. As floats those would load as random weights, or
 * the wrong way round, so decoded weights get back the shapes and names of the original checkpoint. */
#ifndef TP_MODEL_PACKED_RESTORE_H
#define TP_MODEL_PACKED_RESTORE_H

#include "tensor/model.h"

typedef struct tp_restoration {
    tp_arena *arena;
    const tp_json *config;
    const tp_model *stored;
    bool keeps_codes;       /* as in tp_unpacking */
    tp_model **values;      /* is replaced by a lazy model, if there is work to do */
    bool *requantizes;      /* is set if blocks of codes had to be decoded */
    const tp_model *turned; /* as in tp_unpacking; may be NULL */
} tp_restoration;

/* Before scales are applied: servers transpose a Conv1D's `weight` even if it holds 8-bit codes, but not its
 * scales. Gives those codes in `values` a row for each output. */
int tp_turn_conv1d_codes(const tp_restoration *job, tp_error *err);

/* Once `values` are decoded. */
int tp_restore_original_layout(const tp_restoration *job, tp_error *err);

#endif
