/* Rewriting a TensorFlow SavedModel so that it serves faster, with the same results. */
#ifndef TENSORPRESS_OPTIMIZE_H
#define TENSORPRESS_OPTIMIZE_H

#include "tensorpress/core.h"

typedef enum tp_optimize_target {
    TP_TARGET_STOCK,   /* operators that every TensorFlow has */
    TP_TARGET_KUNPENG, /* ANNC's fused operators, which need its kernels or our plug-in */
} tp_optimize_target;

typedef struct tp_optimize_options {
    tp_optimize_target target;
    const char *const *passes; /* run in this order, but "layout_matmul" last; none: all that help */
    size_t pass_count;
} tp_optimize_options;

/* What a pass did to one lookup or node, or why it left it alone. */
typedef struct tp_optimize_note {
    const char *pass;
    const char *tags;     /* of the MetaGraph */
    const char *function; /* NULL in the top-level graph */
    const char *node;
    bool rewritten;
    const char *detail; /* the form that it now has, or the condition that failed */
} tp_optimize_note;

typedef struct tp_optimize_pass {
    const char *name;
    const char *subject; /* what it rewrites, such as "lookup" */
    bool applies;        /* false if it does nothing for the target */
    size_t rewritten;
} tp_optimize_pass;

typedef struct tp_optimize_result {
    const tp_optimize_pass *passes; /* in the order in which they ran */
    size_t pass_count;
    const tp_optimize_note *notes; /* nothing is listed as left alone that a later pass rewrote */
    size_t note_count;
    size_t nodes_before; /* in all graphs and functions */
    size_t nodes_after;
    uint64_t bytes;               /* written */
    const char *const *looks_for; /* by pass: what it would rewrite, in words */
} tp_optimize_result;

/* `source` is a SavedModel's folder or its saved_model.pb. `destination` becomes a whole SavedModel; it is
 * new, empty, or holds a SavedModel to replace. `result` may be NULL. */
TP_API int tp_optimize(const char *source, const char *destination, const tp_optimize_options *options,
                       const tp_context *context, tp_optimize_result **result, tp_error *err);

TP_API void tp_optimize_result_free(tp_optimize_result *result);

#endif
