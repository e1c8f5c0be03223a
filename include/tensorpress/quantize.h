/* Quantizing any model: a language model to GGUF or safetensors, or an ONNX, TFLite or circle graph. */
#ifndef TENSORPRESS_QUANTIZE_H
#define TENSORPRESS_QUANTIZE_H

#include "tensorpress/edge.h"
#include "tensorpress/result.h"

/* The layouts of quantized safetensors. */
typedef enum tp_serving_layout {
    TP_LAYOUT_DEFAULT, /* compressed-tensors, if the type is a scheme */
    TP_LAYOUT_COMPRESSED_TENSORS,
    TP_LAYOUT_GPTQ,
    TP_LAYOUT_AWQ,
    TP_LAYOUT_MLX,
} tp_serving_layout;

/* Lists of strings end with NULL, and may be NULL. An option of another kind of model is refused. */
typedef struct tp_quantize_options {
    /* Exactly one of these three says how small the model gets. */
    const char *type;     /* "int8" and the like, or for GGUF presets with commas between, as "Q4_K_M,Q8_0" */
    uint64_t target_size; /* the most bytes that the output may take */
    double target_bpw;    /* the most bits per weight, over all tensors */

    /* GGUF */
    const char *imatrix;                /* the path of an importance matrix, in either form */
    const char *const *include_weights; /* use only its entries whose names hold one of these */
    const char *const *exclude_weights; /* or all but those */
    uint64_t memory; /* the most bytes for rounding with its covariances; 0: what the longest rows need */

    /* In place of `imatrix`, run the model first. tp_calibrate_options explains the five that follow. */
    bool calibrate;
    const char *const *texts;
    bool only_text;
    uint64_t tokens;
    const char *save_text;
    unsigned gpu_layers;

    tp_type output_type;                  /* of output.weight */
    tp_type embedding_type;               /* of token_embd.weight */
    const char *const *tensor_types;      /* "REGEX=TYPE"; the first that matches a name wins */
    const char *const *tensor_type_files; /* paths of files that hold more such words */
    bool leave_output;                    /* keep output.weight as it is */
    bool pure;                            /* the preset's base type everywhere */
    bool rescale; /* even out the columns of ffn_down; LoRA adapters then no longer fit */
    bool allow_requantize;

    const char *const *override_kv; /* "KEY=int:4", or float:, bool:, str: */
    const char *prune_layers;       /* layers to drop, such as "3,4" */

    const char *mmproj;  /* the path of one more GGUF, for the vision tower; the last model of the result */
    tp_type mmproj_type; /* of its matrices; none: F16, unless `type` is F32 or BF16 */

    bool keep_split;         /* one output file for each file of a split GGUF */
    uint64_t max_shard_size; /* 0: one file */

    /* A file or a built-in name, for the architecture of a Hugging Face model. NULL: by its model type. */
    const char *recipe;
    const char *pre; /* llama.cpp's name for the pre-tokenizer of a Hugging Face model */
    const char *key; /* where the weights are in a training checkpoint */

    const char *html; /* the path of a page that shows each tensor's error */

    /* Graphs, with samples: the noisiest nodes stay float until every output reaches this many decibels */
    double min_snr;
    bool has_min_snr; /* else the figure is one that only a broken model misses */

    /* ONNX, whose types are "int8", "int4" and "fp16". It takes `calibration`, `no_bias_correction` and
     * `memory` too. */
    bool weights_only;          /* compute in floats; for TFLite and circle too */
    bool dynamic;               /* int8 with samples: still find the activations' ranges as the model runs */
    bool full_range;            /* static int8: weights of 8 bits, which x86 without VNNI gets wrong */
    unsigned block_size;        /* int4: values that share a scale; 0 means 32 */
    bool asymmetric;            /* int4: give each block a zero point */
    bool float_inputs;          /* int4: do not round activations to 8 bits, which is slower and more exact */
    const char *const *include; /* regular expressions for the names of nodes and weights */
    const char *const *exclude;

    /* TFLite and circle: LiteRT's "int8" and "int16x8", ONE's "uint8" and "int16", and "int4" for weights */
    tp_calibration_options calibration;
    tp_edge_stage stage;
    tp_granularity granularity;
    const char *config; /* the path of a JSON file that gives some layers another type */
    tp_edge_types input_types;
    tp_edge_types output_types;
    bool tf_style_maxpool;   /* ONE: a max pool's output takes its input's parameters */
    bool save_min_max;       /* keep the ranges in the output */
    bool no_bias_correction; /* LiteRT: leave the mean error of the rounded weights in the outputs */
    bool measure_layers;     /* run the samples once more, for the result's layers */

    /* Hugging Face models */
    const char *const *loras; /* PEFT adapters to merge, named as models are */
    const char *base;         /* of a model that is itself an adapter; NULL: the one that it names */

    /* Safetensors, whose types are schemes such as "W4A16". They take `block_size` and `exclude` too, and
     * GGUF's options for statistics and shards. */
    tp_serving_layout layout;
} tp_quantize_options;

/* `model` is named as for tp_model_open(). A graph keeps its format, and all else becomes GGUF. `out` is a
 * file, or a folder that gets NAME-TYPE.EXTENSION for each type. NULL means that name beside the model, or
 * for GGUF ggml-model-TYPE.gguf. With a scheme, `out` is the new model's folder. `result` may be NULL. */
TP_API int tp_quantize(const char *model, const char *out, const tp_quantize_options *options,
                       const tp_context *context, tp_quantize_result **result, tp_error *err);

/* The name of the preset that a word or a number means: "Q4_K_M" for "q4_k" and for "15". A preset that
 * llama.cpp has and we cannot write is TP_ERR_UNSUPPORTED, and any other word TP_ERR_ARGUMENT. */
TP_API int tp_quantize_preset_name(const char *word, const char **name, tp_error *err);

#endif
