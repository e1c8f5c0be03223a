/* Post-training quantization of circle and TFLite models: the stages of Samsung ONE's quantizer, and integer
 * models for LiteRT. An output's format follows its extension, and is otherwise that of the input. */
#ifndef TENSORPRESS_EDGE_H
#define TENSORPRESS_EDGE_H

#include "tensorpress/result.h"

typedef enum tp_sample_format {
    TP_SAMPLES_DETECT,
    TP_SAMPLES_HDF5,      /* /value/N/M is input M of sample N */
    TP_SAMPLES_LIST,      /* a text file with the paths of one sample's raw files on each line */
    TP_SAMPLES_DIRECTORY, /* a raw file for each sample */
    TP_SAMPLES_NUMPY,     /* .npy or .npz: an array for each input, with the samples along its first axis */
} tp_sample_format;

/* How the minima and maxima of the single samples become one range. */
typedef struct tp_range_rule {
    bool moving_average;   /* else percentiles */
    double min_percentile; /* 0 to 100 */
    double max_percentile;
    uint64_t batch;  /* samples in each step of the moving average */
    double constant; /* the weight of each new step: above 0, and at most 1 */
} tp_range_rule;

#define TP_RANGE_RULE_ONE     \
    {                         \
        false, 1, 99, 16, 0.1 \
    }
#define TP_RANGE_RULE_LITERT   \
    {                          \
        false, 0, 100, 16, 0.1 \
    }

typedef struct tp_calibration_options {
    const char *data; /* NULL: three random samples, and a warning */
    tp_sample_format format;
    const tp_range_rule *rule; /* NULL: ONE's, or for a LiteRT model LiteRT's */
} tp_calibration_options;

/* ONE's second stage: runs the float model, and stores a range with every float activation. `options` and
 * `sample_count` may be NULL. */
int tp_edge_calibrate(const char *model, const char *out, const tp_calibration_options *options,
                      const tp_context *context, uint64_t *sample_count, tp_error *err);

typedef enum tp_edge_action {
    TP_EDGE_LITERT,        /* calibrate and quantize by LiteRT's rules: I8, or I16 beside I8 weights */
    TP_EDGE_ONE,           /* ONE's three stages in one go: U8 or I16 */
    TP_EDGE_ROUND_WEIGHTS, /* ONE's first stage: the weights stay float, on their grid */
    TP_EDGE_WITH_RANGES,   /* ONE's third stage, for a calibrated model */
    TP_EDGE_WEIGHTS_ONLY,  /* I4, I8 or I16 weights, and the rest float */
} tp_edge_action;

typedef enum tp_granularity {
    TP_GRANULARITY_DEFAULT, /* per layer for U8, else per channel */
    TP_PER_LAYER,
    TP_PER_CHANNEL,
} tp_granularity;

typedef struct tp_edge_layer {
    const char *name; /* of its first output, as a config names it */
    const char *operation;
    tp_type type;
    double snr; /* in decibels, of this layer alone given exact inputs; infinite if nothing differs */
} tp_edge_layer;

/* One type for all float inputs or outputs, or one for each of the model's. None: the action's default. */
typedef struct tp_edge_types {
    const tp_type *items;
    size_t count;
} tp_edge_types;

typedef struct tp_edge_options {
    tp_edge_action action;
    tp_type type;
    tp_granularity granularity;
    const char *config; /* the path of a JSON file that gives some layers another type */
    tp_edge_types input_types;
    tp_edge_types output_types;
    bool tf_style_maxpool;   /* ONE: a max pool's output takes its input's parameters */
    bool save_min_max;       /* keep the ranges in the output */
    bool no_bias_correction; /* LiteRT: leave the mean error of the rounded weights in the outputs */
    tp_calibration_options calibration;
    const char *html; /* the path of a page that shows each layer's and each constant's error */

    /* After a calibrated run has succeeded, sees every quantized layer, the noisiest first. May be NULL. */
    void (*show_layer)(void *user, const tp_edge_layer *layer);
    void *user;
} tp_edge_options;

/* `result` lists the constants that changed, and may be NULL. */
int tp_edge_quantize(const char *model, const char *out, const tp_edge_options *options,
                     const tp_context *context, tp_quantize_result **result, tp_error *err);

/* Writes every tensor's values and quantization parameters to HDF5, as ONE's circle-tensordump does. */
int tp_edge_dump(const char *model, const char *out, const tp_context *context, tp_error *err);

#endif
