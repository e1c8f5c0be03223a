#include "cli/edge.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/limits.h"
#include "cli/print.h"
#include "cli/terminal.h"

int cli_read_calibration(const cli_call *call, tp_range_rule *rule, tp_calibration_options *options,
                         tp_error *err)
{
    static const char *const modes[] = {"percentile", "moving_average", NULL};
    static const char *const names[] = {"h5",        "hdf5", "list", "filelist", "dir",
                                        "directory", "npy",  "npz",  NULL};
    static const tp_sample_format formats[] = {TP_SAMPLES_HDF5, TP_SAMPLES_LIST, TP_SAMPLES_DIRECTORY,
                                               TP_SAMPLES_NUMPY};
    /* Samples run in parallel, so the threads that OpenBLAS starts when it is loaded would only spin. */
    (void)setenv("OPENBLAS_NUM_THREADS", "1", 1);
    int mode = 0, format = -1;
    if (cli_flag(call, "mode"))
        TP_TRY(cli_choose("mode", cli_value(call, "mode"), modes, &mode, err));
    if (cli_flag(call, "input_data_format"))
        TP_TRY(cli_choose("format of samples", cli_value(call, "input_data_format"), names, &format, err));
    *options = (tp_calibration_options){cli_value(call, "input_data"),
                                        format < 0 ? TP_SAMPLES_DETECT : formats[format / 2], rule};
    rule->moving_average = mode == 1;
    TP_TRY(cli_real(call, "min_percentile", &rule->min_percentile, err));
    TP_TRY(cli_real(call, "max_percentile", &rule->max_percentile, err));
    TP_TRY(cli_integer(call, "moving_avg_batch", 1, UINT32_MAX, &rule->batch, err));
    return cli_real(call, "moving_avg_const", &rule->constant, err);
}

static int run(cli_call *call, tp_error *err)
{
    const char *model = cli_value(call, "input_model"), *out = cli_value(call, "output_model");
    tp_range_rule rule = TP_RANGE_RULE_ONE;
    tp_calibration_options options;
    uint64_t threads = call->context.threads, count;
    TP_TRY(cli_expect_operands(call, 0, 0, "only options, such as --input_model IN", err));
    if (!model || !out)
        return cli_fail_usage(err, "expected --input_model IN and --output_model OUT");
    TP_TRY(cli_read_calibration(call, &rule, &options, err));
    TP_TRY(cli_integer(call, "num_threads", 1, TP_MAX_THREADS, &threads, err));
    call->context.threads = (unsigned)threads;
    TP_TRY(tp_edge_calibrate(model, out, &options, &call->context, &count, err));
    if (!call->quiet && call->context.dry_run)
        cli_print("%s: %" PRIu64 " sample%s checked; dry run, nothing written", out, count, tp_plural(count));
    else if (!call->quiet)
        cli_print("%s: ranges from %" PRIu64 " sample%s, %.2f s", out, count, tp_plural(count),
                  cli_elapsed());
    return 0;
}

static const cli_option options[] = {
    {"input_model", 0, "IN", "a float circle or TFLite model"},
    {"output_model", 0, "OUT", "the same model, with a range for every activation"},
    CLI_CALIBRATION_OPTIONS("1", "99"),
    {"num_threads", 0, "N", "the same as --threads"},
    CLI_ONE_IDLE_OPTIONS,
    {0},
};

const cli_command cli_command_calibrate = {
    .name = "calibrate",
    .summary = "record the ranges of a circle or TFLite model's activations",
    .usage = "--input_model IN --output_model OUT [--input_data PATH]",
    .description = "This is the stage between `quantize --quantize_dequantize_weights` and\n"
                   "`quantize --quantize_with_minmax`, and takes the options of ONE's record-minmax.",
    .examples =
        "tensorpress calibrate --input_model m.1.circle --output_model m.2.circle --input_data data.h5",
    .options = options,
    .writes = true,
    .run = run,
};
