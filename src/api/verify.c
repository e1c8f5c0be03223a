#include "api/verify.h"

#include "base/checked.h"
#include "base/context.h"

/* In the order of tp_verify_mode */
#define MODES "fake_quantization|record_minmax|quantization|weights_only_quantization"

enum {
    HIGHEST_STATUS = 125 /* the shell has its own meanings for those above */
};

static void put_failure(void *json, tp_verify_event event, const char *text)
{
    if (event != TP_VERIFY_TENSOR)
        tp_json_put_text(json, text);
}

static void put_summary(const tp_call *call, const tp_verify_summary *summary)
{
    tp_json_put_u64(tp_call_key(call, "tensors"), summary->tensors);
    tp_json_put_u64(tp_call_key(call, "values"), summary->values);
    tp_json_put_u64(tp_call_key(call, "failures"), summary->failures);
    tp_json_put_u64(tp_call_key(call, "warnings"), summary->warnings);
}

static int run(tp_call *call, tp_error *err)
{
    tp_verify_call *c = (tp_verify_call *)call;
    unsigned mode;
    if (tp_choose("mode", c->mode, MODES, &mode, err) < 0) {
        /* compare_tensors.py counts this as one failure, and not as wrong usage. */
        tp_error_prefix(err, "Unsupported mode");
        return err->status = TP_ERR_INPUT;
    }
    c->options.mode = (tp_verify_mode)mode;
    if (call->json) {
        c->options.report = put_failure;
        c->options.user = call->json;
        tp_json_begin_array(tp_call_key(call, "messages"));
    }
    TP_TRY(tp_verify(c->dump, c->golden_folder, &c->options, &call->context, &c->summary, err));
    if (call->json) {
        tp_json_end_array(call->json);
        put_summary(call, &c->summary);
    }
    if (c->summary.failures > HIGHEST_STATUS)
        tp_info(&call->context, "%zu failures; the exit status stops at %d", c->summary.failures,
                HIGHEST_STATUS);
    call->exit_status = (int)tp_min(c->summary.failures, HIGHEST_STATUS);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_verify_call, member)

static const tp_option options[] = {
    {"input_h5", TP_OPTION_TEXT, FIELD(dump), "FILE", "the tensors, as 'dump --tensors_to_hdf5' writes them",
     .is_required = true},
    {"expect_dir", TP_OPTION_TEXT, FIELD(golden_folder), "DIR",
     "the golden values: NAME.json for each tensor to check", .is_required = true},
    {"mode", TP_OPTION_TEXT, FIELD(mode), "MODE", "the stage that the dump is from", .is_required = true},
    {"strict", TP_OPTION_FLAG, FIELD(options.strict), NULL,
     "fail on every warning, and check types and quantized_dimension"},
    {"relative", TP_OPTION_FLAG, FIELD(options.relative), NULL,
     "no absolute tolerance for real numbers, so that tiny scales are checked too"},
    {"junit", TP_OPTION_TEXT, FIELD(options.junit), "FILE", "also write the results as JUnit XML"},
    {0},
};

const tp_job tp_job_verify = {"verify", sizeof(tp_verify_call), options, .writes = true, .run = run};
