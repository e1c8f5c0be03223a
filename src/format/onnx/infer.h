/* Following shapes through a graph, as far as its commonest operators allow.
 *
 * Triton compares a config with the shapes that ONNX Runtime infers, not with those in the file. So a size
 * is called fixed only where ONNX Runtime finds it too, and dynamic only where it truly varies. */
#ifndef TP_FORMAT_ONNX_INFER_H
#define TP_FORMAT_ONNX_INFER_H

#include "format/onnx/dataflow.h"

/* A dimension is a size, one of these, or a lower number that stands for a name. */
enum {
    TP_DIM_UNKNOWN = -1,
    TP_DIM_DYNAMIC = -2,
    TP_DIM_MERGED = -3, /* the batch and other dimensions, folded into one */
    TP_DIM_BATCH = -4,  /* the first dimension of the inputs */
};

static inline bool tp_dim_holds_batch(int64_t dim)
{
    return dim == TP_DIM_BATCH || dim == TP_DIM_MERGED;
}

enum {
    TP_MOST_INTS = 2 * TP_MAX_RANK /* a Pad has two for each dimension */
};

typedef struct tp_int_list {
    unsigned count;
    int64_t items[TP_MOST_INTS];
} tp_int_list;

typedef struct tp_inferred {
    bool has_rank;
    bool is_steady; /* no value of an input goes into it */
    unsigned rank;
    int64_t dims[TP_MAX_RANK];
    const tp_tensor *constant;
    const tp_int_list *folded; /* its values, if they were worked out from constants */
} tp_inferred;

typedef struct tp_inference {
    const tp_dataflow *flow;
    tp_inferred *values; /* by their index in the flow */
    tp_map symbols;
} tp_inference;

int tp_infer(const tp_dataflow *flow, tp_inference *inference, tp_error *err);

/* A value of the main graph. Never NULL: nothing is known about an unknown name. */
const tp_inferred *tp_inferred_value(const tp_inference *inference, tp_string name);

/* One node, as a rule sees it. */
typedef struct tp_infer_step {
    const tp_inference *inference;
    const tp_onnx_node *node;
    const tp_inferred *x; /* its first input */
} tp_infer_step;

tp_infer_step tp_infer_step_of(const tp_inference *inference, const tp_onnx_node *node);

/* Never NULL. */
const tp_inferred *tp_operator_input(const tp_infer_step *step, size_t index);

/* False unless the value is a short list of constant integers. */
bool tp_known_ints(const tp_inferred *value, tp_int_list *list);

/* A list that is an attribute in old opsets and an input in new ones. False unless it is constant. */
bool tp_operator_ints(const tp_infer_step *step, const char *attribute, size_t input, tp_int_list *list);

/* Leaves `y` without a rank if there is no rule. */
void tp_infer_output(const tp_infer_step *step, size_t output, tp_inferred *y);

/* How often the window fits along a spatial axis. Automatic padding and rounding up are not followed. */
int64_t tp_window_count(const tp_infer_step *step, unsigned axis);

/* Works out the values of the first output, whose shape it may complete. False if it cannot. */
bool tp_infer_values(const tp_infer_step *step, tp_inferred *y, tp_int_list *values);

#define TP_REDUCTIONS                                                                            \
    " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd " \
    "ReduceSum ReduceSumSquare "

#endif
