#include "api/release.h"

#include "api/calibrate.h"
#include "api/convert.h"
#include "release/record.h"
#include "run/llama/chunks.h"

static void release(void *call)
{
    tp_release_result_free(((tp_release_call *)call)->result);
}

static int run(tp_call *call, tp_error *err)
{
    tp_release_call *c = (tp_release_call *)call;
    TP_TRY(tp_release(c->model, c->folder, &c->options, &call->context, &c->result, err));
    if (!call->json)
        return 0;
    tp_json_put_text(tp_call_key(call, "path"), c->folder);
    tp_json_put_u64(tp_call_key(call, "disk_bytes"), c->result->disk_bytes);
    tp_json_put_released(call->json, c->result);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_release_call, member)

static const tp_option options[] = {
    {"model", TP_OPTION_TEXT, FIELD(model), "MODEL", "a GGUF, a Hugging Face folder or an hf: name",
     .is_operand = true, .is_required = true},
    {"out", TP_OPTION_TEXT, FIELD(folder), "DIR", "the folder to upload", .is_operand = true,
     .is_required = true},
    {"types", TP_OPTION_TEXT, FIELD(options.types), "TYPE,...",
     "the presets to make (default: five to ten, by the model's size)"},
    {"name", TP_OPTION_TEXT, FIELD(options.name), "NAME",
     "how the files' names start (default: the model's, or its adapter's)"},
    {"base-model", TP_OPTION_TEXT, FIELD(options.base_model), "OWNER/NAME",
     "for the card: the name on the hub of a local model, or of an adapter's base"},
    TP_LORA_OPTIONS(tp_release_call, NULL),
    TP_CALIBRATION_TEXT_OPTIONS(tp_release_call, NULL),
    {"evaluation-text", TP_OPTION_LIST, FIELD(options.evaluation_texts), "PATH",
     "other text, to measure on (repeatable; default: the model writes it)"},
    {"evaluation-tokens", TP_OPTION_INTEGER, FIELD(options.evaluation_tokens), "N",
     "tokens that each file reads (default: 8192, or --tokens if that is less)", .least = TP_CHUNK_TOKENS,
     .most = TP_MOST_TOKENS},
    {"max-shard-size", TP_OPTION_SIZE, FIELD(options.max_shard_size), "SIZE",
     "split a model into files of at most this size (default: 49GB)"},
    {"allow-requantize", TP_OPTION_FLAG, FIELD(options.allow_requantize), NULL,
     "also quantize tensors that are quantized already"},
    TP_ENGINE_OPTIONS(tp_release_call),
    {0},
};

const tp_job tp_job_release = {"release",  sizeof(tp_release_call), options, .writes = true,
                               .run = run, .release = release};
