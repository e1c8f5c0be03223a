#include "cli/generate.h"

#include <stdlib.h>

enum {
    MANUAL = CLI_FISH + 1
};

typedef struct generate_call {
    tp_call call;
    unsigned kind; /* a cli_shell, or MANUAL */
    bool has_kind;
    char *text;
} generate_call;

static int run(tp_call *call, tp_error *err)
{
    generate_call *c = (generate_call *)call;
    size_t size;
    FILE *out = open_memstream(&c->text, &size);
    if (!out)
        return tp_fail_memory(err);
    int status = 0;
    if (c->kind == MANUAL)
        cli_print_manual(out);
    else
        status = cli_print_completions(out, call->arena, (cli_shell)c->kind, err);
    if (fclose(out) != 0)
        return tp_fail_memory(err);
    if (call->json)
        tp_json_put_text(tp_call_key(call, "text"), c->text);
    return status;
}

static void release(void *call)
{
    free(((generate_call *)call)->text);
}

static int print(cli_line *line, tp_error *err)
{
    (void)err;
    (void)fputs(((generate_call *)line->call)->text, stdout);
    return 0;
}

static const tp_option options[] = {
    {"kind", TP_OPTION_CHOICE, .field = TP_MEMBER(generate_call, kind), "bash|zsh|fish|man", "",
     .is_operand = true, .is_required = true, .given = TP_MEMBER(generate_call, has_kind)},
    {0},
};

static const tp_job job = {"generate", sizeof(generate_call), options, .run = run, .release = release};

const cli_command cli_command_generate = {
    .name = "generate",
    .job = &job,
    .summary = "print the manual page, or completions for a shell",
    .usage = "man|bash|zsh|fish",
    .operands = "man, bash, zsh or fish",
    .examples = "tensorpress generate bash > tensorpress.bash\n"
                "tensorpress generate man > tensorpress.1",
    .words = "man bash zsh fish",
    .print = print,
};
