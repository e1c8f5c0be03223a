/* A TFLite or circle model as a graph to run, float or quantized. */
#ifndef TP_RUN_INTERPRETER_GRAPH_H
#define TP_RUN_INTERPRETER_GRAPH_H

#include "format/tflite/tflite.h"
#include "run/graph.h"

/* It borrows the model, which must not change while it is loaded. */
int tp_net_graph_open(tp_arena *arena, const tp_circle *circle, const char *name, const tp_run_graph **graph,
                      tp_error *err);

#endif
