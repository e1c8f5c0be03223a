#include "api/calibrate.h"

static void put_summary(const tp_calibrate_call *c)
{
    const tp_call *call = &c->call;
    const tp_calibrate_summary *summary = &c->summary;
    tp_json_put_text(tp_call_key(call, "path"), c->out);
    tp_json_put_u64(tp_call_key(call, "bytes"), summary->bytes);
    tp_json_put_u64(tp_call_key(call, "text_tokens"), summary->text_tokens);
    tp_json_put_u64(tp_call_key(call, "own_tokens"), summary->own_tokens);
    tp_json_put_u64(tp_call_key(call, "matrices"), summary->matrices);
    tp_json_put_u64(tp_call_key(call, "covariances"), summary->covariances);
    tp_json_put_u64(tp_call_key(call, "sensitivities"), summary->sensitivities);
    tp_json_put_u64(tp_call_key(call, "experts"), summary->experts);
    tp_json_put_u64(tp_call_key(call, "borrowed_experts"), summary->borrowed_experts);
    tp_json_put_u64(tp_call_key(call, "passes"), summary->passes);
    tp_json_put_u64(tp_call_key(call, "memory"), summary->memory);
    tp_json_put_double(tp_call_key(call, "estimated_seconds"), summary->estimated_seconds);
    tp_json_put_text(tp_call_key(call, "engine"), summary->engine);
    tp_json_put_text(tp_call_key(call, "backend"), summary->backend);
}

static int run(tp_call *call, tp_error *err)
{
    tp_calibrate_call *c = (tp_calibrate_call *)call;
    TP_TRY(tp_calibrate(c->model, c->out, &c->options, &call->context, &c->summary, err));
    if (call->json)
        put_summary(c);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_calibrate_call, member)

static const tp_option options[] = {
    {"model", TP_OPTION_TEXT, FIELD(model), "MODEL", "a GGUF, a Hugging Face folder or an hf: name",
     .is_operand = true, .is_required = true},
    {"out", TP_OPTION_TEXT, FIELD(out), "OUT", "the statistics file", .is_operand = true,
     .is_required = true},
    TP_CALIBRATION_TEXT_OPTIONS(tp_calibrate_call, NULL),
    TP_SAVE_TEXT_OPTION(tp_calibrate_call, NULL),
    {"diagonal", TP_OPTION_FLAG, FIELD(options.diagonal), NULL,
     "a plain importance matrix without covariances, for llama-quantize"},
    TP_ENGINE_OPTIONS(tp_calibrate_call),
    {0},
};

const tp_job tp_job_calibrate = {"calibrate", sizeof(tp_calibrate_call), options, .writes = true, .run = run};
