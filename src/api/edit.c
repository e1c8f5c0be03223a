#include "api/edit.h"

static int run(tp_call *call, tp_error *err)
{
    tp_edit_call *c = (tp_edit_call *)call;
    TP_TRY(tp_edit_gguf(c->model, c->out, &c->options, &call->context, err));
    if (call->json)
        tp_json_put_text(tp_call_key(call, "path"), c->out ? c->out : c->model);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_edit_call, member)

static const tp_option options[] = {
    {"model", TP_OPTION_TEXT, FIELD(model), "MODEL", "a GGUF", .is_operand = true, .is_required = true},
    {"out", TP_OPTION_TEXT, FIELD(out), "OUT", "the edited file (default: the model itself)",
     .is_operand = true},
    {"set", TP_OPTION_LIST, FIELD(options.set), "KEY=VALUE", "set a key, which keeps its type; repeatable"},
    {"delete", TP_OPTION_LIST, FIELD(options.remove), "KEY", "remove a key; repeatable"},
    {"chat-template", TP_OPTION_TEXT, FIELD(options.chat_template), "FILE",
     "replace the chat template, from a Jinja file or a tokenizer_config.json"},
    {0},
};

const tp_job tp_job_edit = {"edit", sizeof(tp_edit_call), options, .writes = true, .run = run};
