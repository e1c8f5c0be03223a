#include "cli/generate.h"

static int run(cli_call *call, tp_error *err)
{
    static const char *const kinds[] = {
        [CLI_BASH] = "bash", [CLI_ZSH] = "zsh", [CLI_FISH] = "fish", "man", NULL};
    int kind;
    TP_TRY(cli_expect_operands(call, 1, 1, "man, bash, zsh or fish", err));
    TP_TRY(cli_choose("kind of file", call->operands.items[0], kinds, &kind, err));
    if (kind <= CLI_FISH)
        return cli_print_completions(call->arena, (cli_shell)kind, err);
    cli_print_manual();
    return 0;
}

const cli_command cli_command_generate = {
    .name = "generate",
    .summary = "print the manual page, or completions for a shell",
    .usage = "man|bash|zsh|fish",
    .examples = "tensorpress generate bash > tensorpress.bash\n"
                "tensorpress generate man > tensorpress.1",
    .words = "man bash zsh fish",
    .run = run,
};
