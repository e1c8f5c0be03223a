#include "api/evaluate.h"

#include "api/calibrate.h"
#include "api/edge.h"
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
    {"original", TP_OPTION_TEXT, FIELD(original), "ORIGINAL",
     "a GGUF, a Hugging Face folder, an hf: name, or an ONNX, TFLite or circle graph", .is_operand = true,
     .is_required = true},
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
    {"input_data", TP_OPTION_TEXT, FIELD(options.samples), "PATH", "samples of a graph's inputs"},
    {"input_data_format", TP_OPTION_TEXT, FIELD(options.sample_format), "F",
     "h5, list, dir, npy or npz (default: whatever PATH is)", .parse = tp_parse_sample_format},
    {"min-snr", TP_OPTION_REAL, FIELD(options.min_snr), "DB",
     "fail a graph that has an output below this SNR",
     .given = TP_MEMBER(tp_evaluate_call, options.has_min_snr)},
    {"html", TP_OPTION_TEXT, FIELD(options.html), "FILE",
     "also write a page: the error against size, and where it enters a graph"},
    TP_ENGINE_OPTIONS(tp_evaluate_call),
    {0},
};

const tp_job tp_job_evaluate = {"evaluate", sizeof(tp_evaluate_call), options, .writes = true,
                                .run = run, .release = release};
