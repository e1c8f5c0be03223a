/* Measuring how large the values of the float model get on the samples. */
#include <math.h>

#include "quantize/onnx/job.h"

typedef struct peak_meter {
    float *peaks;
    TP_VECTOR(size_t) values; /* the index of each that is watched */
} peak_meter;

/* Float16 holds infinities, which are at home in masks. */
static float largest_finite(const float *values, size_t count)
{
    float largest = tp_kernels_get()->max_magnitude(values, count);
    if (isfinite(largest))
        return largest;
    largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = isfinite(values[i]) ? fmaxf(largest, fabsf(values[i])) : largest;
    return largest;
}

static int observe(void *user, size_t index, const tp_array *result, tp_error *err)
{
    (void)err;
    const peak_meter *meter = user;
    float *peak = &meter->peaks[meter->values.items[index]];
    if (result->type == TP_TYPE_F32 && result->count)
        *peak = fmaxf(*peak, largest_finite(result->data, result->count));
    return 0;
}

int tp_onnx_measure_peaks(tp_onnx_job *job, tp_error *err)
{
    const tp_dataflow *flow = &job->flow;
    peak_meter meter = {.peaks = TP_NEW_ARRAY(job->arena, float, flow->values.count + 1)};
    tp_names names = {0};
    if (!meter.peaks)
        return tp_fail_memory(err);
    for (size_t i = 0; i < job->graph->inputs.count; i++)
        TP_TRY(TP_PUSH(job->arena, &names, err, job->graph->inputs.items[i].name));
    for (size_t i = 0; i < job->graph->tensors.count; i++)
        TP_TRY(TP_PUSH(job->arena, &names, err, job->graph->tensors.items[i].name));
    for (size_t i = 0; i < names.count; i++)
        TP_TRY(TP_PUSH(job->arena, &meter.values, err,
                       tp_dataflow_find(flow, flow->scopes.items[0], tp_string_of(names.items[i]))->index));
    job->peaks = meter.peaks;
    TP_TRY(tp_onnx_watch(job, &names, observe, &meter, true, err));
    /* That run fused nothing, and so rounded otherwise than the candidates will. A vocoder magnifies that
     * past the error of float16, so its outputs are no reference. */
    return tp_reference_new(job->arena, job->graph, &job->samples, job->context, &job->reference, err);
}
