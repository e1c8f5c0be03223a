#include "api/inspect.h"

#include "api/convert.h"
#include "api/scale.h"
#include "model/checkpoint.h"
#include "model/packed/packed.h"
#include "tensor/metadata.h"

static void put_statistics(tp_json_writer *json, const tp_statistics *statistics)
{
    tp_json_put_double(tp_json_put_key(json, "min"), statistics->min);
    tp_json_put_double(tp_json_put_key(json, "max"), statistics->max);
    tp_json_put_double(tp_json_put_key(json, "mean"), statistics->mean);
    tp_json_put_double(tp_json_put_key(json, "std"), statistics->deviation);
    tp_json_put_u64(tp_json_put_key(json, "zeros"), statistics->zeros);
    tp_json_put_u64(tp_json_put_key(json, "nan"), statistics->nans);
    tp_json_put_u64(tp_json_put_key(json, "inf"), statistics->infinities);
}

static void put_tensor(tp_json_writer *json, const tp_tensor *tensor, const tp_statistics *statistics)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), tp_tensor_name(tensor));
    tp_json_put_text(tp_json_put_key(json, "type"), tp_type_name(tp_tensor_type(tensor)));
    tp_json_put_u64_array(tp_json_put_key(json, "shape"), tp_tensor_shape(tensor), tp_tensor_rank(tensor));
    tp_json_put_u64(tp_json_put_key(json, "bytes"), tp_tensor_bytes(tensor));
    if (statistics && statistics->measured)
        put_statistics(json, statistics);
    tp_json_end_object(json);
}

static void put_model(tp_json_writer *json, const tp_inspect_call *c)
{
    const tp_model *model = c->model;
    tp_json_put_text(tp_json_put_key(json, "format"), tp_model_format(model));
    for (size_t i = 0; i < tp_json_count(c->details); i++)
        tp_json_put_value(tp_json_put_string_key(json, tp_json_key(c->details, i)),
                          tp_json_at(c->details, i));
    tp_json_begin_object(tp_json_put_key(json, "metadata"));
    for (size_t i = 0; i < tp_model_metadata_count(model); i++)
        tp_json_put_metadata_value(tp_json_put_key(json, tp_model_metadata_key(model, i)),
                                   tp_model_metadata_value(model, i));
    tp_json_end_object(json);
    tp_json_begin_array(tp_json_put_key(json, "tensors"));
    for (size_t i = 0; i < tp_model_tensor_count(model); i++)
        put_tensor(json, tp_model_tensor(model, i), c->statistics ? &c->statistics[i] : NULL);
    tp_json_end_array(json);
}

static int read_details(tp_inspect_call *c, tp_error *err)
{
    const char *details;
    TP_TRY(tp_model_details(c->stored, &details, err));
    char *text = tp_arena_strdup(c->call.arena, details);
    return text ? tp_json_parse(c->call.arena, text, strlen(text), &c->details, err) : tp_fail_memory(err);
}

static int choose_tensors(tp_inspect_call *c, tp_error *err)
{
    tp_checkpoint checkpoint = {c->call.arena, &c->call.context, .stored = c->stored};
    const char *layout = tp_packed_layout(c->stored);
    if (c->decodes)
        TP_TRY(tp_checkpoint_read_values(&checkpoint, err));
    else if (layout)
        tp_info(&c->call.context,
                "%s: its weights are packed, as %s; --decode shows their real shapes and values", c->location,
                layout);
    c->model = c->decodes ? checkpoint.values : c->stored;
    return 0;
}

static void release(void *call)
{
    tp_model_free(((tp_inspect_call *)call)->stored);
}

static int run(tp_call *call, tp_error *err)
{
    tp_inspect_call *c = (tp_inspect_call *)call;
    c->open.index_only = !c->wants_statistics && !c->decodes;
    TP_TRY(tp_model_open(&c->stored, c->location, &c->open, &call->context, err));
    TP_TRY(read_details(c, err));
    TP_TRY(choose_tensors(c, err));
    if (c->wants_statistics) {
        c->statistics = TP_NEW_ARRAY(call->arena, tp_statistics, tp_model_tensor_count(c->model));
        TP_TRY(c->statistics ? tp_model_statistics(c->model, &call->context, c->statistics, err)
                             : tp_fail_memory(err));
    }
    if (call->json)
        put_model(call->json, c);
    return 0;
}

#define FIELD(member) .field = TP_MEMBER(tp_inspect_call, member)

static const tp_option options[] = {
    {"model", TP_OPTION_TEXT, FIELD(location), "MODEL", "a file, a folder or an hf: name", .is_operand = true,
     .is_required = true},
    {"stats", TP_OPTION_FLAG, FIELD(wants_statistics), NULL,
     "read every tensor for its range, mean, deviation, zeros, NaN and infinities"},
    {"decode", TP_OPTION_FLAG, FIELD(decodes), NULL,
     "show quantized weights as the real values that their codes and scales mean"},
    TP_STREAM_OPTION(NULL),
    TP_KEY_OPTION(tp_inspect_call),
    {0},
};

const tp_job tp_job_inspect = {"inspect", sizeof(tp_inspect_call), options, .run = run, .release = release};
