/* The command line of ONE's record-minmax. */
#include <inttypes.h>

#include "api/edge.h"
#include "cli/compat/one.h"
#include "cli/print.h"
#include "cli/terminal.h"

const tp_option cli_one_idle_options[] = {
    {"verbose", TP_OPTION_FLAG, .help = "accepted for ONE's scripts; has no effect", .letter = 'V'},
    {"generate_profile_data", TP_OPTION_FLAG, .help = "accepted for ONE's scripts; has no effect"},
    {0},
};

static bool claims(const cli_line *line)
{
    const char *model = line->operands.count ? line->operands.items[0] : "";
    return cli_is_given(line, "input_model") || cli_is_given(line, "output_model") ||
           cli_is_given(line, "input_data") || tp_ends_with_nocase(model, ".circle") ||
           tp_ends_with_nocase(model, ".tflite");
}

static int take_operands(cli_line *line, tp_error *err)
{
    size_t count = cli_is_given(line, "input_model") || cli_is_given(line, "output_model") ? 0 : 2;
    TP_TRY(cli_expect_operands(line, count, count, err));
    if (count == 0)
        return 0;
    TP_TRY(tp_call_set(line->call, "input_model", line->operands.items[0], err));
    return tp_call_set(line->call, "output_model", line->operands.items[1], err);
}

static int print(cli_line *line, tp_error *err)
{
    const tp_record_minmax_call *c = (tp_record_minmax_call *)line->call;
    uint64_t count = c->sample_count;
    (void)err;
    if (!line->quiet && c->call.context.dry_run)
        cli_print("%s: %" PRIu64 " sample%s checked; dry run, nothing written", c->out, count,
                  tp_plural(count));
    else if (!line->quiet)
        cli_print("%s: ranges from %" PRIu64 " sample%s, %.2f s", c->out, count, tp_plural(count),
                  cli_elapsed());
    return 0;
}

const cli_command cli_command_record_minmax = {
    .name = "calibrate",
    .job = &tp_job_record_minmax,
    .summary = "record the ranges of a circle or TFLite model's activations",
    .usage = "--input_model IN --output_model OUT [--input_data PATH]\n"
             "IN.circle OUT.circle [--input_data PATH]",
    .operands = "IN and OUT, or --input_model IN and --output_model OUT",
    .description = "This is the stage between `quantize --quantize_dequantize_weights` and\n"
                   "`quantize --quantize_with_minmax`, and takes the options of ONE's record-minmax.",
    .examples =
        "tensorpress calibrate --input_model m.1.circle --output_model m.2.circle --input_data data.h5",
    .options = cli_one_idle_options,
    .claims = claims,
    .take_operands = take_operands,
    .print = print,
};
