/* What a graph tells of how to try its rows. */
#ifndef TP_PACKAGE_HELPER_HINTS_H
#define TP_PACKAGE_HELPER_HINTS_H

#include "format/onnx/graph.h"

/* A constant with which an input is compared, such as the id of the padding token. */
typedef struct tp_threshold {
    const char *input;
    float value;
} tp_threshold;

typedef struct tp_trial_hints {
    TP_VECTOR(tp_threshold) thresholds; /* the first few, each once */
    bool rounds;                        /* some node computes in 16 bits or fewer */
} tp_trial_hints;

int tp_find_trial_hints(tp_arena *arena, tp_onnx *onnx, tp_trial_hints *hints, tp_error *err);

#endif
