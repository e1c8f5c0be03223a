/* MXFP4 as gpt-oss stores it: X_blocks holds the codes, [..., n, 16] bytes, and X_scales the exponents,
 * [..., n]. ggml's type has the same numbers in another order, so nothing is rounded. */
#ifndef TP_MODEL_MXFP4_H
#define TP_MODEL_MXFP4_H

#include "tensor/model.h"

/* A lazy model in which each X_blocks is of the type MXFP4, [..., 32 n], and the scales are gone. Gives
 * `source` itself unless its `config` names that method. */
int tp_model_join_mxfp4(tp_arena *arena, tp_model *source, const tp_json *config, tp_model **joined,
                        tp_error *err);

#endif
