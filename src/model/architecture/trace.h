/* A recipe splits, joins, reorders, scales and transposes weights. Rather than know each recipe, we run it on
 * tracers: weights whose values say where they stand. What arrives at a place of a GGUF matrix then tells
 * which row and column of which weight belongs there. */
#ifndef TP_MODEL_ARCHITECTURE_TRACE_H
#define TP_MODEL_ARCHITECTURE_TRACE_H

#include "model/checkpoint.h"

#define TP_UNTRACED UINT64_MAX

/* What a tracer holds. In a weight that is not traced, all are 0. */
typedef enum tp_trace {
    TP_TRACE_ONE,    /* 1, which shows the recipe's factor */
    TP_TRACE_SOURCE, /* 2 + the number of its matrix */
    TP_TRACE_ROW,
    TP_TRACE_COLUMN,
    TP_TRACE_COUNT
} tp_trace;

typedef struct tp_traces {
    tp_model *by_kind[TP_TRACE_COUNT]; /* under GGUF's names */
} tp_traces;

/* `first_sources` numbers the matrices of each tensor of `values` from there on, or is TP_UNTRACED. */
int tp_trace_recipe(const tp_checkpoint *checkpoint, const tp_model *values, const uint64_t *first_sources,
                    tp_traces *traces, tp_error *err);

/* One tensor of the GGUF. */
typedef struct tp_traced {
    const tp_tensor *by_kind[TP_TRACE_COUNT];
} tp_traced;

bool tp_traces_find(const tp_traces *traces, const char *name, tp_traced *traced);

/* Where one of its values comes from. */
typedef struct tp_provenance {
    bool is_traced;
    float factor;
    uint64_t source, row, column;
} tp_provenance;

tp_provenance tp_provenance_of(const float seen[TP_TRACE_COUNT]);
int tp_traced_provenance(const tp_traced *traced, uint64_t at, tp_provenance *origin, tp_worker *worker,
                         tp_error *err);

#endif
