/* Operators through which one row of a batch changes the answer for another. */
#ifndef TP_PACKAGE_MIXING_H
#define TP_PACKAGE_MIXING_H

#include "format/onnx/infer.h"

/* The first such operator in the graph, its subgraphs or the model's functions; NULL if there is none. */
int tp_find_mixer(const tp_inference *inference, const char **mixer, tp_error *err);

#endif
