#include "api/edit.h"

#include "cli/print.h"

static int print(cli_line *line, tp_error *err)
{
    const tp_edit_call *c = (tp_edit_call *)line->call;
    (void)err;
    if (!line->quiet)
        cli_print("%s %s", c->call.context.dry_run ? "would write" : "wrote", c->out ? c->out : c->model);
    return 0;
}

const cli_command cli_command_edit = {
    .name = "edit",
    .job = &tp_job_edit,
    .summary = "set or delete the keys of a GGUF, or replace its chat template",
    .usage = "MODEL.gguf [OUT] [--set KEY=VALUE]... [--delete KEY]... [--chat-template FILE]",
    .operands = "MODEL.gguf [OUT]",
    .description = "Without OUT, the model is replaced. A list is given as JSON. For a new key of your own,\n"
                   "VALUE may start with int:, float:, bool: or str:.",
    .examples =
        "tensorpress edit smol.gguf --set tokenizer.ggml.eot_token_id=2 --set 'general.tags=[\"chat\"]'\n"
        "tensorpress edit smol.gguf fixed.gguf --chat-template chat_template.jinja",
    .print = print,
};
