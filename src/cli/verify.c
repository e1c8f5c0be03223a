#include "verify/verify.h"

#include <stdio.h>

#include "base/checked.h"
#include "base/context.h"
#include "cli/print.h"
#include "cli/terminal.h"

enum {
    HIGHEST_STATUS = 125 /* the shell has its own meanings for those above */
};

static void report(void *user, tp_verify_event event, const char *text)
{
    (void)user;
    tp_error problem;
    if (event == TP_VERIFY_PROBLEM) {
        tp_error_set(&problem, TP_ERR_INPUT, "%s", text);
        cli_report_error(&problem);
        return;
    }
    cli_print("%s%s", event == TP_VERIFY_TENSOR ? "Compare " : "", text);
    (void)fflush(stdout); /* keeps its place among the warnings in a log of both streams */
}

static int run(cli_call *call, tp_error *err)
{
    const char *dump = cli_value(call, "input_h5"), *folder = cli_value(call, "expect_dir");
    const char *mode_name = cli_value(call, "mode");
    TP_TRY(cli_expect_operands(call, 0, 0, "only options", err));
    if (!dump || !folder || !mode_name)
        return cli_fail_usage(err, "--%s is required", dump ? (folder ? "mode" : "expect_dir") : "input_h5");
    int mode;
    if (cli_choose("mode", mode_name, tp_verify_mode_names, &mode, err) < 0) {
        /* compare_tensors.py counts this as one failure, and not as wrong usage. */
        tp_error_prefix(err, "Unsupported mode");
        return TP_ERR_INPUT;
    }
    tp_verify_options options = {.mode = (tp_verify_mode)mode,
                                 .strict = cli_flag(call, "strict"),
                                 .relative = cli_flag(call, "relative"),
                                 .junit = cli_value(call, "junit"),
                                 .report = report};
    tp_verify_summary summary;
    TP_TRY(tp_verify(dump, folder, &options, &call->context, &summary, err));
    if (summary.failures > HIGHEST_STATUS)
        tp_info(&call->context, "%zu failures; the exit status stops at %d", summary.failures,
                HIGHEST_STATUS);
    return (int)tp_min(summary.failures, HIGHEST_STATUS);
}

static const cli_option options[] = {
    {"input_h5", 0, "FILE", "the tensors, as 'dump --tensors_to_hdf5' writes them"},
    {"expect_dir", 0, "DIR", "the golden values: NAME.json for each tensor to check"},
    {"mode", 0, "MODE", "the stage that the dump is from"},
    {"strict", 0, NULL, "fail on every warning, and check types and quantized_dimension"},
    {"relative", 0, NULL, "no absolute tolerance for real numbers, so that tiny scales are checked too"},
    {"junit", 0, "FILE", "also write the results as JUnit XML"},
    {0},
};

const cli_command cli_command_verify = {
    .name = "verify",
    .summary = "check a dump of tensors against golden values",
    .usage = "--input_h5 FILE --expect_dir DIR --mode MODE [--strict] [--junit FILE]",
    .description = "MODE is fake_quantization, record_minmax, quantization or weights_only_quantization.\n"
                   "The exit status is the number of failures, at most 125.",
    .examples =
        "tensorpress verify --input_h5 model.h5 --expect_dir expected/quantization --mode quantization\n"
        "tensorpress verify --input_h5 ranges.h5 --expect_dir ranges --mode record_minmax --junit out.xml",
    .options = options,
    .writes = true,
    .abbreviates = true,
    .run = run,
};
