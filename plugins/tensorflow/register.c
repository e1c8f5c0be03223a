/* The six operators, with the names, arguments and attributes that ANNC gives them. */
#include <stdio.h>
#include <stdlib.h>

#include "kernel.h"
#include "variable.h"

typedef struct fused_op {
    const char *name;
    void (*compute)(void *attributes, TF_OpKernelContext *context);
    const char *inputs[5], *outputs[5], *attributes[4]; /* each ends with NULL */
    bool may_read_variable;
} fused_op;

static void compute_sparse(void *attributes, TF_OpKernelContext *context)
{
    kp_run(kp_sparse_embedding, attributes, context);
}

static void compute_hashed(void *attributes, TF_OpKernelContext *context)
{
    kp_run(kp_hashed_embedding, attributes, context);
}

static void compute_bag(void *attributes, TF_OpKernelContext *context)
{
    kp_run(kp_bag_embedding, attributes, context);
}

static void compute_softmax(void *attributes, TF_OpKernelContext *context)
{
    kp_run(kp_softmax, attributes, context);
}

#define BUCKETS "num_buckets: int >= 1"
#define TABLE_TYPE "T_weight: {resource, float} = DT_FLOAT"

/* clang-format off */
static const fused_op ops[] = {
    {"KPFusedSparseEmbedding", compute_sparse, {"placeholder: string"},
     {"output_indices: int64", "output_values: int64", "empty_row_indicator: bool", "output_shape: int64"},
     {BUCKETS}, false},
    {"KPFusedDnnEmbeddingWithHashBucket", compute_hashed, {"placeholder: string", "variable: float"},
     {"output: float"}, {BUCKETS}, false},
    {"KPFusedEmbeddingWithHashBucket", compute_hashed, {"lookup: string", "weights: T_weight"},
     {"output: float"}, {BUCKETS, "combiner: int", TABLE_TYPE}, true},
    {"KPLookupEmbeddingByHash", compute_hashed, {"lookup: string", "weights: T_weight"},
     {"output: float"}, {BUCKETS, "combiner: int", TABLE_TYPE}, true},
    {"KPFusedEmbedding", compute_bag, {"weights: T_weight", "lookup: int64", "dense_shape: int64", "indices: int64"},
     {"output: float"}, {"combiner: int", TABLE_TYPE}, true},
    {"KPSoftmax", compute_softmax, {"logits: T"}, {"softmax: T"}, {"T: {float}"}, false},
};
/* clang-format on */

static void read_attribute(TF_OpKernelConstruction *node, const char *name, int64_t *value, TF_Status *status)
{
    if (TF_GetCode(status) == TF_OK && TF_OpKernelConstruction_HasAttr(node, name, status))
        TF_OpKernelConstruction_GetAttrInt64(node, name, value, status);
}

static void *read_attributes(TF_OpKernelConstruction *node)
{
    TF_Status *status = TF_NewStatus();
    kp_attributes *attributes = calloc(1, sizeof *attributes);
    if (attributes) {
        read_attribute(node, "num_buckets", &attributes->num_buckets, status);
        read_attribute(node, "combiner", &attributes->combiner, status);
        if (attributes->combiner != KP_SUM && attributes->combiner != KP_MEAN)
            TF_SetStatus(status, TF_INVALID_ARGUMENT, "combiner must be 0 (sum) or 1 (mean)");
    } else {
        TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
    }
    if (TF_GetCode(status) != TF_OK)
        TF_OpKernelConstruction_Failure(node, status);
    TF_DeleteStatus(status);
    return attributes;
}

static void register_op(const fused_op *op, TF_Status *status)
{
    TF_OpDefinitionBuilder *builder = TF_NewOpDefinitionBuilder(op->name);
    for (const char *const *spec = op->inputs; *spec; spec++)
        TF_OpDefinitionBuilderAddInput(builder, *spec);
    for (const char *const *spec = op->outputs; *spec; spec++)
        TF_OpDefinitionBuilderAddOutput(builder, *spec);
    for (const char *const *spec = op->attributes; *spec; spec++)
        TF_OpDefinitionBuilderAddAttr(builder, *spec);
    /* Or else TensorFlow may move the read past an assignment. */
    TF_OpDefinitionBuilderSetIsStateful(builder, op->may_read_variable);
    TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, TF_ShapeInferenceContextSetUnknownShape);
    TF_RegisterOpDefinition(builder, status);
    if (TF_GetCode(status) == TF_OK)
        TF_RegisterKernelBuilder(
            op->name, TF_NewKernelBuilder(op->name, "CPU", read_attributes, op->compute, free), status);
}

/* tf.load_op_library and TF_LoadLibrary call no entry point; they only load the library. */
__attribute__((constructor)) static void register_ops(void)
{
    TF_Status *status = TF_NewStatus();
    kp_find_variable_access();
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) {
        register_op(&ops[i], status);
        if (TF_GetCode(status) != TF_OK)
            fprintf(stderr, "tensorpress: cannot register %s: %s\n", ops[i].name, TF_Message(status));
    }
    TF_DeleteStatus(status);
}
