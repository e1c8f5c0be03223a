/* Writing a run of new nodes as nested calls. A failure sticks, so only the end needs a check. */
#ifndef TP_QUANTIZE_ONNX_BUILDER_H
#define TP_QUANTIZE_ONNX_BUILDER_H

#include "format/onnx/dataflow.h"

#define ONNX_RUNTIME_DOMAIN "com.microsoft"

typedef struct tp_builder {
    tp_dataflow *flow;
    tp_onnx_scope *scope;
    tp_messages *nodes; /* gets them */
    const char *stem;   /* of new names */
    tp_error *err;
    int status;
    tp_message *last;
} tp_builder;

/* Adds a node and returns the name of its output. The inputs end at the first NULL. */
#define tp_build(builder, operator, ...) \
    tp_build_node(builder, "", operator,(const char *[]){__VA_ARGS__, NULL})
const char *tp_build_node(tp_builder *b, const char *domain, const char *name, const char *const *inputs);
const char *tp_build_cast(tp_builder *b, const char *input, tp_type type);

/* New initializers. Values are borrowed. */
const char *tp_build_constant(tp_builder *b, const char *suffix, const tp_tensor *values);
const char *tp_build_vector(tp_builder *b, const char *suffix, tp_type type, const void *values,
                            size_t count);
const char *tp_build_scalar(tp_builder *b, const char *suffix, float value, tp_type type);

/* These change the last node: an attribute, one more output, and the name of its first output. */
void tp_build_attribute(tp_builder *b, const char *name, int64_t value);
const char *tp_build_output(tp_builder *b, const char *suffix);
int tp_build_finish(tp_builder *b, const char *output);

#endif
