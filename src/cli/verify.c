#include "api/verify.h"

#include <stdio.h>

#include "cli/print.h"
#include "cli/terminal.h"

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

static int watch(cli_line *line, tp_error *err)
{
    (void)err;
    ((tp_verify_call *)line->call)->options.report = report;
    return 0;
}

const cli_command cli_command_verify = {
    .name = "verify",
    .job = &tp_job_verify,
    .summary = "check a dump of tensors against golden values",
    .usage = "--input_h5 FILE --expect_dir DIR --mode MODE [--strict] [--junit FILE]",
    .operands = "only options",
    .description = "MODE is fake_quantization, record_minmax, quantization or weights_only_quantization.\n"
                   "The exit status is the number of failures, at most 125.",
    .examples =
        "tensorpress verify --input_h5 model.h5 --expect_dir expected/quantization --mode quantization\n"
        "tensorpress verify --input_h5 ranges.h5 --expect_dir ranges --mode record_minmax --junit out.xml",
    .abbreviates = true,
    .watch = watch,
};
