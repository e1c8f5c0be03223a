/* A quantized graph runs in floats too: each tensor holds the real values of its integers. */
#ifndef TP_RUN_INTERPRETER_ROUNDING_H
#define TP_RUN_INTERPRETER_ROUNDING_H

#include "metric/range.h"
#include "run/interpreter/net.h"

/* Whether it is an activation with one scale. Takes NULL. */
bool tp_net_is_rounded(const tp_circle_tensor *tensor);

/* The first and the last value that such a tensor can hold. */
tp_range tp_net_limits(const tp_circle_tensor *tensor);

/* Replaces values by the nearest that it can hold. `dst` may be `src`. */
void tp_net_round(const tp_circle_tensor *tensor, const float *src, float *dst, size_t count);

/* Fills in `node->hybrid`. LiteRT multiplies float data by int8 weights in integers, and so rounds each row
 * or image of the data as it runs. */
void tp_net_plan_hybrid(tp_net_node *node);
void tp_net_round_hybrid(const tp_net_node *node, const float *src, float *dst);

#endif
