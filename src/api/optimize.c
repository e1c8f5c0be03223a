#include "api/optimize.h"

static void put_pass(tp_json_writer *json, const tp_optimize_pass *pass, const char *looks_for)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), pass->name);
    tp_json_put_bool(tp_json_put_key(json, "applies"), pass->applies);
    tp_json_put_u64(tp_json_put_key(json, "rewritten"), pass->rewritten);
    tp_json_put_text(tp_json_put_key(json, "looks_for"), looks_for);
    tp_json_end_object(json);
}

static void put_note(tp_json_writer *json, const tp_optimize_note *note)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "pass"), note->pass);
    tp_json_put_text(tp_json_put_key(json, "tags"), note->tags);
    tp_json_put_text(tp_json_put_key(json, "function"), note->function);
    tp_json_put_text(tp_json_put_key(json, "node"), note->node);
    tp_json_put_bool(tp_json_put_key(json, "rewritten"), note->rewritten);
    tp_json_put_text(tp_json_put_key(json, "detail"), note->detail);
    tp_json_end_object(json);
}

static void put_result(tp_json_writer *json, const char *path, const tp_optimize_result *result)
{
    tp_json_put_text(tp_json_put_key(json, "path"), path);
    tp_json_put_u64(tp_json_put_key(json, "bytes"), result->bytes);
    tp_json_put_u64(tp_json_put_key(json, "nodes_before"), result->nodes_before);
    tp_json_put_u64(tp_json_put_key(json, "nodes_after"), result->nodes_after);
    tp_json_begin_array(tp_json_put_key(json, "passes"));
    for (size_t i = 0; i < result->pass_count; i++)
        put_pass(json, &result->passes[i], result->looks_for[i]);
    tp_json_end_array(json);
    tp_json_begin_array(tp_json_put_key(json, "notes"));
    for (size_t i = 0; i < result->note_count; i++)
        put_note(json, &result->notes[i]);
    tp_json_end_array(json);
}

static void release(void *call)
{
    tp_optimize_result_free(((tp_optimize_call *)call)->result);
}

static int run(tp_call *call, tp_error *err)
{
    tp_optimize_call *c = (tp_optimize_call *)call;
    if (!c->input || !c->output)
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "give the SavedModel with -I DIR, and where to write it with -O DIR");
    TP_TRY(tp_optimize(c->input, c->output, &c->options, &call->context, &c->result, err));
    if (call->json)
        put_result(call->json, c->output, c->result);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_optimize_call, member)

static const tp_option options[] = {
    {"passes", TP_OPTION_LIST, FIELD(options.passes), "PASS", "the passes to run (default: all that help)",
     .is_operand = true, .count = TP_MEMBER(tp_optimize_call, options.pass_count)},
    {"input", TP_OPTION_TEXT, FIELD(input), "DIR", "the SavedModel, or its saved_model.pb", .letter = 'I'},
    {"output", TP_OPTION_TEXT, FIELD(output), "DIR", "a new or empty folder, or a SavedModel to replace",
     .letter = 'O'},
    {"target", TP_OPTION_CHOICE, FIELD(options.target), "stock|kunpeng",
     "any TensorFlow (default), or ANNC's fused operators"},
    {0},
};

const tp_job tp_job_optimize = {"optimize", sizeof(tp_optimize_call), options, .writes = true,
                                .run = run, .release = release};
