/* What static int8 knows of a graph. It goes by the indexes of nodes and values, and so holds for every copy.
 *
 * layers.c finds the layers, placement.c says which values are rounded, layer_ranges.c measures those,
 * layer_codes.c rounds the weights, and qdq.c edits the graph. */
#ifndef TP_QUANTIZE_ONNX_LAYERS_H
#define TP_QUANTIZE_ONNX_LAYERS_H

#include "metric/range.h"
#include "quantize/onnx/job.h"
#include "quantize/onnx/smoothing.h"

/* Operators that only pick or rearrange values, so that their outputs keep the grid of their first input. */
#define ONNX_MOVERS \
    " MaxPool Reshape Transpose Flatten Squeeze Unsqueeze Identity Slice Split DepthToSpace Resize "

/* A product or a convolution with constant weights, and the scaling and shifting that follows it:
 * output = gains * (weights x input) + bias. */
typedef struct tp_onnx_layer {
    bool reads_rows;       /* the channels are the first axis of the weights as the node reads them */
    size_t channels;       /* that have a scale of their own */
    size_t outputs;        /* more than that only in a ConvTranspose with groups, which share their scales */
    float *gains;          /* [channels]; NULL if all are 1 */
    float *bias;           /* [outputs] */
    const char *bias_name; /* NULL if the model has none */

    size_t inputs;      /* channels of the input; 0 where their means are of no use */
    double *input_sums; /* of each over the samples, with `input_count` terms */
    uint64_t input_count;
    const tp_smoothing *smoothing; /* or NULL; the layers that read one value share it */

    const tp_pack *pack; /* held, with the gains in it; layers may share one */
} tp_onnx_layer;

typedef enum tp_step_role {
    TP_STEP_FLOAT,
    TP_STEP_LAYER,
    TP_STEP_KERNEL, /* has an integer kernel, which pays between layers */
    TP_STEP_MOVER,
} tp_step_role;

typedef struct tp_onnx_step {
    tp_step_role role;
    tp_onnx_layer *layer;
    size_t output;  /* the value that comes of the node and of those that are folded into it */
    size_t clamped; /* that of a Relu or the like after them, for which rounding can stand; else the same */
} tp_onnx_step;

typedef struct tp_onnx_layers {
    tp_onnx_step *steps; /* for each node */
    size_t *readers;     /* for each value, the last node that reads it */
    tp_range *ranges;    /* for each value; NULL until they are measured */
} tp_onnx_layers;

/* value = (code - zero) * scale, for codes of 0 to 255. The scale is 0 for a range that no grid can cover. */
typedef struct tp_byte_grid {
    float scale, zero;
} tp_byte_grid;

tp_byte_grid tp_byte_grid_of(tp_range range);

/* The grid on which a layer's node gets its input. */
tp_byte_grid tp_layer_input_grid(const tp_onnx_layers *layers, const tp_onnx_node *node);

/* How many of a node's inputs, from the first on, are activations that it takes as integers, just as any
 * other node would. A layer that smooths its input takes a float. */
size_t tp_step_operands(const tp_onnx_step *step, const tp_onnx_node *node);

typedef struct tp_placement {
    bool *is_integer; /* for each node */
    bool *is_born;    /* for each value: its maker can give it only rounded */
    bool *is_wanted;  /* for each value: a node that computes in integers reads it */
} tp_placement;

/* Before the ranges are measured, it takes all of them for good. */
int tp_onnx_place(tp_onnx_job *job, tp_placement *placement, tp_error *err);

#endif
