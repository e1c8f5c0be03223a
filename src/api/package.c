#include "api/package.h"

#include "api/quantize.h"

static void put_lines(tp_json_writer *json, const char *const *lines)
{
    size_t count = 0;
    while (lines[count])
        count++;
    tp_json_put_texts(json, lines, count);
}

static void put_item(tp_json_writer *json, const tp_package_item *item)
{
    static const char *const outcomes[] = {
        [TP_PACKAGE_DONE] = "done", [TP_PACKAGE_SKIPPED] = "skipped", [TP_PACKAGE_FAILED] = "failed"};
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), item->name);
    tp_json_put_text(tp_json_put_key(json, "outcome"), outcomes[item->outcome]);
    tp_json_put_text(tp_json_put_key(json, "source"), item->source);
    tp_json_put_text(tp_json_put_key(json, "folder"), item->folder);
    tp_json_put_text(tp_json_put_key(json, "zip"), item->zip);
    tp_json_put_text(tp_json_put_key(json, "request"), item->request);
    put_lines(tp_json_put_key(json, "problems"), item->problems);
    put_lines(tp_json_put_key(json, "notes"), item->notes);
    tp_json_end_object(json);
}

static void release(void *call)
{
    tp_package_result_free(((tp_package_call *)call)->result);
}

static void conclude(tp_call *call, const tp_package_result *result)
{
    for (size_t i = 0; i < tp_package_count(result); i++)
        if (tp_package_item_at(result, i)->outcome == TP_PACKAGE_FAILED)
            call->exit_status = 1;
    if (call->json) {
        tp_json_begin_array(tp_call_key(call, "models"));
        for (size_t i = 0; i < tp_package_count(result); i++)
            put_item(call->json, tp_package_item_at(result, i));
        tp_json_end_array(call->json);
        tp_json_put_text(tp_call_key(call, "server_command"), tp_package_server_command(result));
    }
}

static int run_package(tp_call *call, tp_error *err)
{
    tp_package_call *c = (tp_package_call *)call;
    for (const tp_option *option = call->job->options; option->name; option++)
        if (option->targets && !c->quantize.type && tp_option_is_set(option, call))
            return tp_fail(err, TP_ERR_ARGUMENT, "--%s goes with --quantize TYPE", option->name);
    c->options.quantize = c->quantize.type ? &c->quantize : NULL;
    TP_TRY(tp_package(c->location, &c->options, &call->context, &c->result, err));
    conclude(call, c->result);
    return 0;
}

static int run_check(tp_call *call, tp_error *err)
{
    tp_package_call *c = (tp_package_call *)call;
    TP_TRY(tp_package_check(c->location, &call->context, &c->result, err));
    conclude(call, c->result);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_package_call, member)
#define QUANTIZE_FIELD(member) FIELD(quantize.member)

static const tp_option package_options[] = {
    {"model", TP_OPTION_TEXT, FIELD(location), "DIR|FILE", "an ONNX file, a folder to search, or an hf: name",
     .is_operand = true, .is_required = true},
    {"output", TP_OPTION_TEXT, FIELD(options.repository), "REPOSITORY",
     "where the models go (default: beside each file)", .letter = 'o'},
    {"name", TP_OPTION_TEXT, FIELD(options.name), "NAME", "the model's name (default: the file's)"},
    {"model-version", TP_OPTION_INTEGER, FIELD(options.model_version), "N",
     "add this version, if it fits the model's config", .least = 1, .most = INT64_MAX},
    {"force", TP_OPTION_FLAG, FIELD(options.force), NULL,
     "replace the model, or with --model-version that version"},
    {"max-batch-size", TP_OPTION_INTEGER, FIELD(options.max_batch_size), "N",
     "0 for no batching (default: 64 where that is safe, else 0)", .most = INT32_MAX,
     .given = TP_MEMBER(tp_package_call, options.has_max_batch_size)},
    {"instances", TP_OPTION_INTEGER, FIELD(options.instances), "N",
     "copies of the model that run at once (default: 1)", .least = 1, .most = INT32_MAX},
    {"kind", TP_OPTION_CHOICE, FIELD(options.kind), "cpu|gpu|auto", "where they run (default: cpu)"},
    {"shape", TP_OPTION_LIST, FIELD(options.shapes), "NAME=DIMS",
     "an input's or output's whole shape, as in x=batch,3,224,224; repeatable",
     .count = TP_MEMBER(tp_package_call, options.shape_count)},
    {"labels", TP_OPTION_TEXT, FIELD(options.labels), "[OUTPUT=]FILE", "class names, one a line"},
    {"warmup", TP_OPTION_FLAG, FIELD(options.warmup), NULL,
     "have Triton run the model on zeros before it serves"},
    {"no-run", TP_OPTION_FLAG, FIELD(options.no_run), NULL, "do not try the model in ONNX Runtime first"},
    {"no-zip", TP_OPTION_FLAG, FIELD(options.no_zip), NULL, "write no NAME.zip"},
    {"quantize", TP_OPTION_TEXT, FIELD(quantize.type), "TYPE", "quantize on the way, to int8, int4 or fp16"},
    TP_ONNX_OPTIONS(QUANTIZE_FIELD),
    {0},
};

const tp_job tp_job_package = {"package",      sizeof(tp_package_call), package_options,
                               .writes = true, .run = run_package,      .release = release};

static const tp_option check_options[] = {
    {"repository", TP_OPTION_TEXT, FIELD(location), "REPOSITORY", "the folder that Triton would serve",
     .is_operand = true, .is_required = true},
    {0},
};

const tp_job tp_job_package_check = {"package-check", sizeof(tp_package_call), check_options,
                                     .run = run_check, .release = release};
