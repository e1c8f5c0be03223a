/* What `calibrate` and the forms of `quantize` for circle and TFLite share. */
#ifndef TP_CLI_EDGE_H
#define TP_CLI_EDGE_H

#include "cli/command.h"
#include "tensorpress/edge.h"

/* clang-format off */
#define CLI_CALIBRATION_OPTIONS(least, most) \
    {"input_data", 0, "PATH", "the samples; without them three random ones, which are good for timing only"}, \
    {"input_data_format", 0, "F", "h5, list, dir, npy or npz (default: whatever PATH is)"}, \
    {"mode", 0, "M", "how the samples' extremes become a range: percentile (default) or moving_average"}, \
    {"min_percentile", 0, "P", "of the samples' minima (default: " least ")"}, \
    {"max_percentile", 0, "P", "of the samples' maxima (default: " most ")"}, \
    {"moving_avg_batch", 0, "N", "samples in each step of the moving average (default: 16)"}, \
    {"moving_avg_const", 0, "C", "the weight of each new step (default: 0.1)"}

#define CLI_ONE_IDLE_OPTIONS \
    {"verbose", 'V', NULL, "accepted for ONE's scripts; has no effect"}, \
    {"generate_profile_data", 0, NULL, "accepted for ONE's scripts; has no effect"}
/* clang-format on */

/* `rule` comes with the defaults, and `options` then points to it. */
int cli_read_calibration(const cli_call *call, tp_range_rule *rule, tp_calibration_options *options,
                         tp_error *err);

#endif
