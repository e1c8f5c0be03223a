#include "api/convert.h"

#include "api/scale.h"

static void put_summary(const tp_convert_call *c)
{
    const tp_call *call = &c->call;
    tp_json_put_text(tp_call_key(call, "path"), c->out);
    tp_json_put_text(tp_call_key(call, "format"), c->summary.target_format);
    tp_json_put_u64(tp_call_key(call, "tensors"), c->summary.target_tensors);
    tp_json_put_u64(tp_call_key(call, "files"), c->summary.files);
    tp_json_put_u64(tp_call_key(call, "bytes"), c->summary.file_bytes);
    tp_json_put_text(tp_call_key(call, "source_format"), c->summary.source_format);
    tp_json_put_u64(tp_call_key(call, "source_tensors"), c->summary.source_tensors);
    tp_json_put_u64(tp_call_key(call, "source_bytes"), c->summary.source_bytes);
}

static int run(tp_call *call, tp_error *err)
{
    tp_convert_call *c = (tp_convert_call *)call;
    c->options.open = &c->open;
    c->options.save = &c->save;
    TP_TRY(tp_convert(c->model, c->out, &c->options, &call->context, &c->summary, err));
    if (call->json)
        put_summary(c);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_convert_call, member)

static const tp_option options[] = {
    {"model", TP_OPTION_TEXT, FIELD(model), "MODEL", "a file, a folder or an hf: name", .is_operand = true,
     .is_required = true},
    {"out", TP_OPTION_TEXT, FIELD(out), "OUT", "a file or a folder", .is_operand = true, .is_required = true},
    {"to", TP_OPTION_TEXT, FIELD(save.format), "FORMAT", "the output's format (default: by OUT's extension)"},
    {"dtype", TP_OPTION_TYPE, FIELD(options.type), "TYPE",
     "f64, f32, f16, bf16, f8_e4m3[fnuz] or f8_e5m2[fnuz]; integers stay"},
    TP_LORA_OPTIONS(tp_convert_call, NULL),
    TP_RECIPE_OPTIONS(tp_convert_call, "rename and rearrange the tensors"),
    {"max-shard-size", TP_OPTION_SIZE, FIELD(save.max_shard_size), "SIZE",
     "split the output into shards, such as 5GB"},
    TP_PART_OPTIONS(NULL),
    TP_STREAM_OPTION(NULL),
    TP_KEY_OPTION(tp_convert_call),
    {"crc", TP_OPTION_FLAG, FIELD(save.crc), NULL, "append MindSpore's checksum"},
    {0},
};

const tp_job tp_job_convert = {"convert", sizeof(tp_convert_call), options, .writes = true, .run = run};
