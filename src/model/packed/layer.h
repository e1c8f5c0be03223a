/* One packed linear layer, as each layout's reader describes it. */
#ifndef TP_MODEL_PACKED_LAYER_H
#define TP_MODEL_PACKED_LAYER_H

#include "model/packed/codes.h"
#include "tensor/model.h"

typedef struct tp_packed_layer {
    tp_arena *arena;
    const tp_model *model;
    const tp_json *settings; /* the config's object that describes the quantization; may be NULL */
    const char *name;        /* of the layer, with no ".weight" */
    tp_map *used;            /* the names of the tensors that are parts of some layer */
    bool wants_turned;
    tp_error *err;

    /* The reader's result */
    tp_scaled scaled;
    const tp_tensor *groups; /* I32: the group of each column; NULL if neighbours share one */
    tp_shape shape;          /* of the weight, if that is not the shape of the codes */
    tp_type blocks;          /* the type of ggml that could hold the same codes, or TP_TYPE_NONE */
    const tp_tensor *nibbles, *exponents; /* for MXFP4, the U8 codes and scales as they are stored */
    tp_scaled turned; /* with a row for each input, if it is stored so; else it has no codes */
} tp_packed_layer;

/* Finds the layer's tensor with this ending, and marks it as used. It is NULL if there is none, or for
 * tp_packed_need() an error. A `rank` of 0 takes any. */
int tp_packed_find(const tp_packed_layer *layer, const char *ending, const tp_tensor **tensor);
int tp_packed_need(const tp_packed_layer *layer, const char *ending, unsigned rank, const tp_tensor **tensor);

/* Sets `scaled.group` for `scaled.scales`, which have one or more columns for each row of the codes. `length`
 * is the group's if that is stated, else 0. */
int tp_packed_group_rows(tp_packed_layer *layer, uint64_t length);

/* Makes E2M1 values of U8 codes. */
int tp_packed_decode_fp4(tp_packed_layer *layer);

/* ggml's type for integers from -2^(bits-1) on, or with zero points from -(2^bits - 1) on. */
tp_type tp_packed_block_type(unsigned bits, bool has_zero_points);

/* The layouts. Each gets the tensor whose name gave it away. */
int tp_read_gptq_or_awq(tp_packed_layer *layer, const tp_tensor *qweight);
int tp_read_compressed_tensors(tp_packed_layer *layer, const tp_tensor *weight);
int tp_read_mlx(tp_packed_layer *layer, const tp_tensor *weight);
int tp_read_bitsandbytes_4bit(tp_packed_layer *layer, const tp_tensor *state);
int tp_read_bitsandbytes_8bit(tp_packed_layer *layer, const tp_tensor *scales);

#endif
