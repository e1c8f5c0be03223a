/* What happened to each weight, for the summary and the page. */
#include "quantize/onnx/job.h"
#include "report/result.h"

void tp_onnx_blame_node(tp_onnx_job *job, const tp_onnx_node *node, const char *reason)
{
    for (size_t i = 0; reason && i < node->inputs.count; i++) {
        const tp_onnx_value *input = node->inputs.items[i];
        if (input && input->weight && !job->reasons[input->weight->index])
            job->reasons[input->weight->index] = reason;
    }
}

const char *tp_onnx_operator_reason(const tp_onnx_job *job, const tp_onnx_node *node)
{
    return tp_arena_printf(job->arena, "stays float: read by %s%s", tp_onnx_operator(node->proto),
                           job->method == TP_ONNX_FP16 ? ", which computes in float32" : "");
}

int tp_onnx_add_weight_plan(tp_onnx_job *job, const tp_tensor *source, tp_weight_plan **weight_plan,
                            tp_error *err)
{
    *weight_plan = TP_NEW(job->arena, tp_weight_plan);
    if (!*weight_plan)
        return tp_fail_memory(err);
    **weight_plan = (tp_weight_plan){.source = source, .type = source->type, .bytes = source->bytes};
    return TP_PUSH(job->arena, &job->weight_plans, err, *weight_plan);
}

int tp_onnx_new_held_pack(tp_onnx_job *job, const tp_tensor *source, const tp_pack *design, tp_pack **pack,
                          tp_error *err)
{
    tp_weight_plan *weight_plan = TP_NEW(job->arena, tp_weight_plan);
    *pack = tp_arena_copy(job->arena, design, sizeof *design);
    if (!weight_plan || !*pack)
        return tp_fail_memory(err);
    weight_plan->source = source;
    (*pack)->weight_plan = weight_plan;
    if (job->options.html) {
        tp_tally *tally = weight_plan->meter.tally = TP_NEW(job->arena, tp_tally);
        if (!tally || !(tally->shapes = TP_NEW(job->arena, tp_tally_shapes)))
            return tp_fail_memory(err);
    }
    return tp_pack_reserve(job->arena, *pack, err);
}

int tp_onnx_add_held_plan(tp_onnx_job *job, const tp_pack *pack, tp_weight_plan **weight_plan, tp_error *err)
{
    *weight_plan = pack->weight_plan;
    return TP_PUSH(job->arena, &job->weight_plans, err, *weight_plan);
}

static int add_leftover(tp_onnx_job *job, const tp_tensor *source, const char *reason, tp_error *err)
{
    tp_weight_plan *weight_plan;
    if (!tp_type_is_float(source->type) || source->count <= 1)
        return 0;
    TP_TRY(tp_onnx_add_weight_plan(job, source, &weight_plan, err));
    weight_plan->note = reason;
    return 0;
}

static const char *find_reason(const tp_onnx_job *job, const tp_onnx_value *value)
{
    const tp_tensor *source = tp_onnx_values(value->tensor);
    if (job->method == TP_ONNX_FP16 && source->type != TP_TYPE_F32)
        return "stays as it is: only float32 is converted";
    if (job->method != TP_ONNX_FP16 && source->shape.rank < 2)
        return "stays float: it is a vector";
    if (job->reasons[value->index])
        return job->reasons[value->index];
    return value->uses ? "stays float: it is an output" : "stays float: nothing reads it";
}

int tp_onnx_list_leftovers(tp_onnx_job *job, tp_error *err)
{
    tp_map seen = {0};
    for (size_t i = 0; i < job->flow.values.count; i++) {
        const tp_onnx_value *value = job->flow.values.items[i];
        const tp_tensor *source = tp_onnx_values(value->tensor);
        if (source)
            TP_TRY(tp_map_put(job->flow.scratch, &seen, tp_string_of(source->name), 0, err));
        if (source && !value->is_removed && !source->input)
            TP_TRY(add_leftover(job, source, find_reason(job, value), err));
    }
    for (size_t i = 0; i < job->model->tensors.count; i++) {
        const tp_tensor *source = job->model->tensors.items[i];
        if (!tp_map_find(&seen, tp_string_of(source->name), NULL))
            TP_TRY(add_leftover(job, source, "stays float: it is sparse, or inside a function", err));
    }
    return 0;
}

int tp_onnx_add_rows(const tp_onnx_job *job, tp_report *report, tp_error *err)
{
    for (size_t i = 0; i < job->weight_plans.count; i++) {
        tp_weight_plan *weight_plan = job->weight_plans.items[i];
        const tp_tensor *source = weight_plan->source;
        tp_report_row row = {NULL,         source->name,      source->shape,
                             source->type, weight_plan->type, weight_plan->note};
        const tp_tally *held = weight_plan->meter.tally;
        TP_TRY(tp_report_add_row(report, &row, &weight_plan->meter.tally, err));
        if (held)
            tp_tally_merge(weight_plan->meter.tally, held);
        if (weight_plan->note)
            TP_TRY(tp_report_add_note(report, "Stayed float", source->name,
                                      strchr(weight_plan->note, ':') + 2, err));
    }
    return 0;
}

int tp_onnx_summarize(const tp_onnx_job *job, tp_quantize_result *result, tp_error *err)
{
    for (size_t i = 0; i < job->weight_plans.count; i++) {
        const tp_weight_plan *weight_plan = job->weight_plans.items[i];
        const tp_tensor *source = weight_plan->source;
        tp_error_sums sums = tp_meter_read(&weight_plan->meter);
        tp_quantized_tensor tensor = {
            source->name,       source->type,      weight_plan->type,          source->shape.rank,
            source->shape.dims, source->count,     weight_plan->bytes,         sums.signal,
            sums.noise,         weight_plan->note, weight_plan->output.signal, weight_plan->output.noise};
        TP_TRY(tp_quantize_result_add_tensor(result, &tensor, err));
    }
    return tp_quantize_result_add_float_nodes(result, &job->float_nodes, err);
}
