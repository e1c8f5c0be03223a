/* The jobs that only circle and TFLite models have, and the options for their samples. */
#ifndef TP_API_EDGE_H
#define TP_API_EDGE_H

#include "api/job.h"
#include "format/tflite/tflite.h"
#include "tensorpress/edge.h"

/* A tp_calibration_options while it is being set. Which rule it starts from depends on the type. */
typedef struct tp_sample_settings {
    const char *data;
    tp_sample_format format;
    tp_range_rule rule;
    bool has_min, has_max, has_constant;
} tp_sample_settings;

/* The options point into `settings`, whose rule is completed from `defaults`. */
tp_calibration_options tp_sample_settings_apply(tp_sample_settings *settings, const tp_range_rule *defaults);

int tp_parse_sample_format(tp_arena *arena, const char *text, void *format, tp_error *err);

/* Rows for a `call` with a tp_sample_settings named `samples`. */
/* clang-format off */
#define TP_SAMPLE_OPTIONS(call, only, lowest, highest) \
    {"input_data", TP_OPTION_TEXT, .field = TP_MEMBER(call, samples.data), "PATH", \
     "samples of the model's inputs, to calibrate on", .targets = (only), .is_common = true}, \
    {"input_data_format", TP_OPTION_TEXT, .field = TP_MEMBER(call, samples.format), "F", \
     "h5, list, dir, npy or npz (default: whatever PATH is)", .targets = (only), .parse = tp_parse_sample_format}, \
    {"mode", TP_OPTION_CHOICE, .field = TP_MEMBER(call, samples.rule.moving_average), "percentile|moving_average", \
     "how the samples' extremes become a range (default: percentile)", .targets = (only)}, \
    {"min_percentile", TP_OPTION_REAL, .field = TP_MEMBER(call, samples.rule.min_percentile), "P", \
     "of the samples' minima (default: " lowest ")", .targets = (only), .given = TP_MEMBER(call, samples.has_min)}, \
    {"max_percentile", TP_OPTION_REAL, .field = TP_MEMBER(call, samples.rule.max_percentile), "P", \
     "of the samples' maxima (default: " highest ")", .targets = (only), .given = TP_MEMBER(call, samples.has_max)}, \
    {"moving_avg_batch", TP_OPTION_INTEGER, .field = TP_MEMBER(call, samples.rule.batch), "N", \
     "samples in each step of the moving average (default: 16)", .targets = (only), .least = 1, .most = UINT32_MAX}, \
    {"moving_avg_const", TP_OPTION_REAL, .field = TP_MEMBER(call, samples.rule.constant), "C", \
     "the weight of each new step (default: 0.1)", .targets = (only), .given = TP_MEMBER(call, samples.has_constant)}
/* clang-format on */

typedef struct tp_record_minmax_call {
    tp_call call;
    const char *model, *out;
    tp_sample_settings samples;
    uint64_t sample_count;
} tp_record_minmax_call;

enum {
    TP_DUMP_VALUES = 8 /* of each list, in a dump that is not to a file */
};

typedef struct tp_dumped_list {
    const char *name; /* "weights", "min", "max", "scale" or "zero_point" */
    uint64_t count;
    float first[TP_DUMP_VALUES];
} tp_dumped_list;

typedef struct tp_dumped_tensor {
    const tp_circle_tensor *tensor;
    size_t subgraph;
    tp_dumped_list lists[5];
} tp_dumped_tensor;

typedef struct tp_dump_call {
    tp_call call;
    const char *model, *out;
    bool lists_tensors;
    size_t subgraph_count;
    TP_VECTOR(tp_dumped_tensor) tensors; /* empty if they went to a file */
} tp_dump_call;

extern const tp_job tp_job_record_minmax, tp_job_dump;

#endif
