/* Operators through which one row of a batch changes the answer for another. */
#ifndef TP_PACKAGE_MIXING_H
#define TP_PACKAGE_MIXING_H

#include "format/onnx/infer.h"

/* The first such operator in the graph, its subgraphs or the model's functions; NULL if there is none. */
int tp_find_mixer(const tp_inference *inference, const char **mixer, tp_error *err);

/* A clause about the first operator of which the graph does not tell whether it is one; NULL if there is
 * none. */
int tp_find_doubt(tp_arena *arena, const tp_inference *inference, const char **doubt, tp_error *err);

#endif
