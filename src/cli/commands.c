/* The list of commands, and what they share. */
#include "cli/command.h"

#include "base/text.h"

extern const cli_command cli_command_calibrate;
extern const cli_command cli_command_circle_quantizer;
extern const cli_command cli_command_compare;
extern const cli_command cli_command_convert;
extern const cli_command cli_command_dump;
extern const cli_command cli_command_edit;
extern const cli_command cli_command_evaluate;
extern const cli_command cli_command_generate;
extern const cli_command cli_command_inspect;
extern const cli_command cli_command_optimize;
extern const cli_command cli_command_package;
extern const cli_command cli_command_package_check;
extern const cli_command cli_command_quantize;
extern const cli_command cli_command_quantize_dir;
extern const cli_command cli_command_record_minmax;
extern const cli_command cli_command_release;
extern const cli_command cli_command_telechat;
extern const cli_command cli_command_verify;

/* clang-format off */
const cli_command *const cli_commands[] = {
    &cli_command_calibrate, &cli_command_record_minmax,
    &cli_command_compare,
    &cli_command_convert, &cli_command_telechat,
    &cli_command_dump,
    &cli_command_edit,
    &cli_command_evaluate,
    &cli_command_generate,
    &cli_command_inspect,
    &cli_command_optimize,
    &cli_command_package, &cli_command_package_check,
    &cli_command_quantize, &cli_command_circle_quantizer,
    &cli_command_quantize_dir,
    &cli_command_release,
    &cli_command_verify,
    NULL,
};
/* clang-format on */

#define FIELD(member) .field = TP_MEMBER(cli_line, member)

const tp_option cli_line_options[] = {
    {"json", TP_OPTION_FLAG, FIELD(json), NULL, "print the result as one JSON object"},
    {"quiet", TP_OPTION_FLAG, FIELD(quiet), NULL, "no progress, notes or summary"},
    {"help", TP_OPTION_FLAG, FIELD(help), NULL, "show this help", .letter = 'h'},
    {"version", TP_OPTION_FLAG, FIELD(version), NULL, "show the version and the kernels in use"},
    {0},
};

const tp_option *cli_option_at(const cli_command *command, size_t index)
{
    static const tp_option no_options[] = {{0}};
    static const tp_job no_job = {.options = no_options};
    const tp_option *option;
    for (size_t i = 0; (option = tp_job_option_at(command ? command->job : &no_job, i)); i++)
        if (!option->is_operand && index-- == 0)
            return option;
    for (option = command ? command->options : NULL; option && option->name; option++)
        if (index-- == 0)
            return option;
    for (option = cli_line_options; option->name; option++)
        if (index-- == 0)
            return option;
    return NULL;
}

bool cli_is_shared(const tp_option *option)
{
    return tp_option_is_in(tp_writing_options, option) || tp_option_is_in(tp_common_options, option) ||
           tp_option_is_in(cli_line_options, option);
}

bool cli_is_given(const cli_line *line, const char *name)
{
    for (size_t i = 0; i < line->given.count; i++)
        if (tp_same_name(line->given.items[i].name, name))
            return true;
    return false;
}

int cli_expect_operands(const cli_line *line, size_t least, size_t most, tp_error *err)
{
    if (line->operands.count < least)
        return cli_fail_usage(err, "expected %s", line->command->operands);
    if (line->operands.count > most)
        return cli_fail_usage(err, "unexpected '%s': expected %s", line->operands.items[most],
                              line->command->operands);
    return 0;
}
