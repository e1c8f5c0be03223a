#include "api/evaluate.h"

#include "api/calibrate.h"
#include "evaluate/report.h"

static void release(void *call)
{
    tp_evaluation_free(((tp_evaluate_call *)call)->result);
}

static int run(tp_call *call, tp_error *err)
{
    tp_evaluate_call *c = (tp_evaluate_call *)call;
    TP_TRY(tp_evaluate(c->original, c->candidates, &c->options, &call->context, &c->result, err));
    call->exit_status = !c->result->passed;
    if (call->json)
        tp_json_put_evaluation(call->json, c->result);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_evaluate_call, member)

static const tp_option options[] = {
    {"original", TP_OPTION_TEXT, FIELD(original), "ORIGINAL", "a GGUF, a Hugging Face folder or an hf: name",
     .is_operand = true, .is_required = true},
    {"candidates", TP_OPTION_LIST, FIELD(candidates), "CANDIDATE", "the models to hold against it",
     .is_operand = true, .is_required = true},
    {"text", TP_OPTION_LIST, FIELD(options.texts), "PATH",
     "text, JSON Lines or a folder of them (repeatable; default: the original writes it)"},
    {"tokens", TP_OPTION_INTEGER, FIELD(options.tokens), "N", "tokens that each model reads (default: 8192)",
     .least = 1, .most = TP_MOST_TOKENS},
    {"max-kl", TP_OPTION_REAL, FIELD(options.max_kl), "X",
     "fail a candidate whose KL divergence is above this",
     .given = TP_MEMBER(tp_evaluate_call, options.has_max_kl)},
    {"min-cosine", TP_OPTION_REAL, FIELD(options.min_cosine), "X",
     "fail an embedding model whose mean cosine is below this"},
    {"html", TP_OPTION_TEXT, FIELD(options.html), "FILE",
     "also write a page that plots divergence against size"},
    TP_ENGINE_OPTIONS(tp_evaluate_call),
    {0},
};

const tp_job tp_job_evaluate = {"evaluate", sizeof(tp_evaluate_call), options, .writes = true,
                                .run = run, .release = release};
