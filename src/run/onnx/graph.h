/* An ONNX model as a graph that runs in ONNX Runtime. */
#ifndef TP_RUN_ONNX_GRAPH_H
#define TP_RUN_ONNX_GRAPH_H

#include "format/onnx/onnx.h"
#include "run/graph.h"

/* Of the tree as it is now: later edits do not show. It loads the library, and so fails where there is none,
 * but not yet the model. `name` is borrowed, as are the model's files and lazy tensors. */
int tp_onnx_graph_open(tp_arena *arena, const tp_onnx *onnx, const char *name, const tp_run_graph **graph,
                       tp_error *err);

#endif
