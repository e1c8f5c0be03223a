#include "api/quantize_dir.h"

#include "base/context.h"

static void put_model(void *json, const tp_quantize_dir_result *model)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), model->name);
    tp_json_put_text(tp_json_put_key(json, "path"), model->output);
    tp_json_put_u64(tp_json_put_key(json, "files"), model->parts);
    tp_json_put_u64(tp_json_put_key(json, "bytes"), model->output_bytes);
    tp_json_put_u64(tp_json_put_key(json, "removed_files"), model->removed_files);
    tp_json_end_object(json);
}

static void pass_on_warning(void *user, tp_log_level level, const char *message)
{
    const tp_context *context = user;
    if (level == TP_LOG_WARNING)
        context->log(context->user, level, message);
}

/* Models are finished one by one, so the last one's warnings must be heard before the first is written. */
static int hear_warnings(tp_quantize_dir_call *c, tp_error *err)
{
    tp_context rehearsal = c->call.context;
    tp_quantize_dir_options options = c->options;
    rehearsal.dry_run = true;
    rehearsal.log = pass_on_warning;
    rehearsal.progress = NULL;
    rehearsal.user = &c->call.context;
    options.finished = NULL;
    TP_TRY(tp_quantize_dir(c->names, c->name_count, &options, &rehearsal, err));
    return tp_check_cancelled(&c->call.context, err);
}

static int run(tp_call *call, tp_error *err)
{
    tp_quantize_dir_call *c = (tp_quantize_dir_call *)call;
    if (call->strict)
        TP_TRY(hear_warnings(c, err));
    if (call->json) {
        c->options.finished = put_model;
        c->options.user = call->json;
        tp_json_begin_array(tp_call_key(call, "models"));
    }
    TP_TRY(tp_quantize_dir(c->names, c->name_count, &c->options, &call->context, err));
    if (call->json)
        tp_json_end_array(call->json);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_quantize_dir_call, member)

static const tp_option options[] = {
    {"names", TP_OPTION_LIST, FIELD(names), "NAME", "the models' folders", .is_operand = true,
     .is_required = true, .count = TP_MEMBER(tp_quantize_dir_call, name_count)},
    {"models-path", TP_OPTION_TEXT, FIELD(options.models_path), "DIR",
     "the folder that holds the models' folders (./models)", .letter = 'm'},
    {"type", TP_OPTION_TEXT, FIELD(options.type), "TYPE", "the type to quantize to (Q4_0)"},
    {"to", TP_OPTION_CHOICE, FIELD(options.to_gguf), "gguf",
     "join a ggml, ggmf or ggjt model's parts into one GGUF", .least = true},
    {"remove-16", TP_OPTION_FLAG, FIELD(options.remove_f16), NULL,
     "delete a model's f16 files once its outputs are synced and read back", .letter = 'r'},
    {"quantize-script-path", TP_OPTION_TEXT, FIELD(options.quantizer), "PATH",
     "run this program on each part, as PATH IN OUT TYPE_NUMBER", .letter = 'q'},
    {0},
};

const tp_job tp_job_quantize_dir = {"quantize-dir", sizeof(tp_quantize_dir_call), options, .writes = true,
                                    .run = run};
