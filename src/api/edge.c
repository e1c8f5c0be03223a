#include "api/edge.h"

#include "base/checked.h"
#include "format/tflite/open.h"

tp_calibration_options tp_sample_settings_apply(tp_sample_settings *settings, const tp_range_rule *defaults)
{
    tp_range_rule *rule = &settings->rule;
    bool is_given = rule->moving_average || rule->batch || settings->has_min || settings->has_max ||
                    settings->has_constant;
    if (!is_given)
        return (tp_calibration_options){settings->data, settings->format, NULL};
    rule->min_percentile = settings->has_min ? rule->min_percentile : defaults->min_percentile;
    rule->max_percentile = settings->has_max ? rule->max_percentile : defaults->max_percentile;
    rule->constant = settings->has_constant ? rule->constant : defaults->constant;
    rule->batch = rule->batch ? rule->batch : defaults->batch;
    return (tp_calibration_options){settings->data, settings->format, rule};
}

int tp_parse_sample_format(tp_arena *arena, const char *text, void *format, tp_error *err)
{
    static const tp_sample_format formats[] = {TP_SAMPLES_HDF5,  TP_SAMPLES_HDF5,      TP_SAMPLES_LIST,
                                               TP_SAMPLES_LIST,  TP_SAMPLES_DIRECTORY, TP_SAMPLES_DIRECTORY,
                                               TP_SAMPLES_NUMPY, TP_SAMPLES_NUMPY};
    unsigned index;
    (void)arena;
    TP_TRY(tp_choose("format of samples", text, "h5|hdf5|list|filelist|dir|directory|npy|npz", &index, err));
    *(tp_sample_format *)format = formats[index];
    return 0;
}

static int record_minmax(tp_call *call, tp_error *err)
{
    tp_record_minmax_call *c = (tp_record_minmax_call *)call;
    tp_calibration_options options = tp_sample_settings_apply(&c->samples, &(tp_range_rule)TP_RANGE_RULE_ONE);
    TP_TRY(tp_edge_calibrate(c->model, c->out, &options, &call->context, &c->sample_count, err));
    if (call->json) {
        tp_json_put_text(tp_call_key(call, "path"), c->out);
        tp_json_put_u64(tp_call_key(call, "samples"), c->sample_count);
    }
    return 0;
}

static const tp_option record_minmax_options[] = {
    {"input_model", TP_OPTION_TEXT, .field = TP_MEMBER(tp_record_minmax_call, model), "IN",
     "a float circle or TFLite model", .is_required = true},
    {"output_model", TP_OPTION_TEXT, .field = TP_MEMBER(tp_record_minmax_call, out), "OUT",
     "the same model, with a range for every activation", .is_required = true},
    TP_SAMPLE_OPTIONS(tp_record_minmax_call, NULL, "1", "99"),
    {"num_threads", TP_OPTION_INTEGER, .field = TP_MEMBER(tp_call, context.threads), "N",
     "the same as --threads", .least = 1, .most = TP_MAX_THREADS},
    {0},
};

const tp_job tp_job_record_minmax = {"record-minmax", sizeof(tp_record_minmax_call), record_minmax_options,
                                     .writes = true, .run = record_minmax};

static tp_dumped_list list_of(const char *name, const float *values, size_t count)
{
    tp_dumped_list list = {.name = name, .count = count};
    for (size_t i = 0; i < tp_min(count, TP_DUMP_VALUES); i++)
        list.first[i] = values[i];
    return list;
}

static int list_tensor(tp_dump_call *c, size_t subgraph, const tp_circle_tensor *tensor, tp_error *err)
{
    const tp_circle_quantization *q = &tensor->quantization;
    float weights[TP_DUMP_VALUES], zero_points[TP_DUMP_VALUES];
    tp_error ignored;
    uint64_t count =
        tensor->data && tp_tensor_check_decodable(tensor->data, &ignored) == 0 ? tensor->data->count : 0;
    if (count)
        TP_TRY(tp_tensor_get_floats(tensor->data, 0, tp_min(count, TP_DUMP_VALUES), weights, err));
    for (size_t i = 0; i < tp_min(q->zero_point_count, TP_DUMP_VALUES); i++)
        zero_points[i] = (float)q->zero_points[i];
    tp_dumped_tensor dumped = {
        tensor,
        subgraph,
        {list_of("weights", weights, count), list_of("min", q->min.items, q->min.count),
         list_of("max", q->max.items, q->max.count), list_of("scale", q->scale.items, q->scale.count),
         list_of("zero_point", zero_points, q->zero_point_count)}};
    return TP_PUSH(c->call.arena, &c->tensors, err, dumped);
}

static int list_tensors(tp_dump_call *c, tp_error *err)
{
    const tp_circle *circle;
    tp_writer unused;
    TP_TRY(tp_circle_open(c->call.arena, c->model, &c->call.context, &circle, &unused, err));
    c->subgraph_count = circle->graph_count;
    for (size_t g = 0; g < circle->graph_count; g++)
        for (size_t i = 0; i < circle->graphs[g].tensors.count; i++)
            TP_TRY(list_tensor(c, g, circle->graphs[g].tensors.items[i], err));
    return 0;
}

static void put_tensor(tp_json_writer *json, const tp_dumped_tensor *dumped)
{
    const tp_circle_tensor *tensor = dumped->tensor;
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), tensor->name);
    tp_json_put_u64(tp_json_put_key(json, "subgraph"), dumped->subgraph);
    tp_json_put_text(tp_json_put_key(json, "type"), tp_type_name(tensor->type));
    tp_json_put_u64_array(tp_json_put_key(json, "shape"), tensor->shape.dims, tensor->shape.rank);
    tp_json_put_i64(tp_json_put_key(json, "quantized_dimension"), tensor->quantization.axis);
    for (const tp_dumped_list *list = dumped->lists; list < dumped->lists + TP_COUNT_OF(dumped->lists);
         list++) {
        tp_json_begin_array(tp_json_put_key(json, list->name));
        for (size_t i = 0; i < tp_min(list->count, TP_DUMP_VALUES); i++)
            tp_json_put_float(json, list->first[i]);
        tp_json_end_array(json);
    }
    tp_json_end_object(json);
}

static int dump(tp_call *call, tp_error *err)
{
    tp_dump_call *c = (tp_dump_call *)call;
    if (c->out && c->lists_tensors)
        return tp_fail(err, TP_ERR_ARGUMENT, "give either --tensors or --tensors_to_hdf5");
    TP_TRY(c->out ? tp_edge_dump(c->model, c->out, &call->context, err) : list_tensors(c, err));
    if (!call->json)
        return 0;
    tp_json_put_text(tp_call_key(call, "path"), c->out);
    tp_json_begin_array(tp_call_key(call, "tensors"));
    for (size_t i = 0; i < c->tensors.count; i++)
        put_tensor(call->json, &c->tensors.items[i]);
    tp_json_end_array(call->json);
    return 0;
}

static const tp_option dump_options[] = {
    {"model", TP_OPTION_TEXT, .field = TP_MEMBER(tp_dump_call, model), "MODEL", "a circle or TFLite model",
     .is_operand = true, .is_required = true},
    {"tensors_to_hdf5", TP_OPTION_TEXT, .field = TP_MEMBER(tp_dump_call, out), "OUT",
     "write every tensor's values and parameters to an HDF5 file, for `verify`"},
    {"tensors", TP_OPTION_FLAG, .field = TP_MEMBER(tp_dump_call, lists_tensors), NULL,
     "list them, with the first values of each (default)"},
    {0},
};

const tp_job tp_job_dump = {"dump", sizeof(tp_dump_call), dump_options, .writes = true, .run = dump};
