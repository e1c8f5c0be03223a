/* Samples of a graph's inputs, and the stages of Samsung ONE's quantizer for circle and TFLite models. */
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
TP_API int tp_edge_calibrate(const char *model, const char *out, const tp_calibration_options *options,
                             const tp_context *context, uint64_t *sample_count, tp_error *err);

typedef enum tp_edge_stage {
    TP_STAGE_ALL,
    TP_STAGE_ROUND_WEIGHTS, /* ONE's first stage: the weights stay float, on their grid */
    TP_STAGE_WITH_RANGES,   /* its third, for a model from tp_edge_calibrate() */
    TP_STAGE_WEIGHTS_ONLY,  /* its --quantize_weights */
} tp_edge_stage;

typedef enum tp_granularity {
    TP_GRANULARITY_DEFAULT, /* per layer for U8, else per channel */
    TP_PER_LAYER,
    TP_PER_CHANNEL,
} tp_granularity;

/* One type for all float inputs or outputs, or one for each of the model's. None: the type's default. */
typedef struct tp_edge_types {
    const tp_type *items;
    size_t count;
} tp_edge_types;

/* Writes every tensor's values and quantization parameters to HDF5, as ONE's circle-tensordump does. */
TP_API int tp_edge_dump(const char *model, const char *out, const tp_context *context, tp_error *err);

#endif
