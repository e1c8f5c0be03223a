/* The index of a graph: which operator makes each tensor, and which read it. */
#ifndef TP_FORMAT_TFLITE_DATAFLOW_H
#define TP_FORMAT_TFLITE_DATAFLOW_H

#include "format/tflite/tflite.h"

typedef struct tp_circle_link {
    const tp_circle_operator *producer;
    const tp_circle_operator *last_reader;
    size_t readers; /* operators; being an output of the graph counts as one */
    size_t reads;   /* the same, but an operator counts as often as it lists the tensor */
} tp_circle_link;

/* By tensor index. NULL when memory runs out. */
tp_circle_link *tp_circle_links(tp_arena *arena, const tp_circle_graph *graph);

#endif
