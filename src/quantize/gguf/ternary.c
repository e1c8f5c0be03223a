#include "quantize/gguf/ternary.h"

/* Far above the rounding of a scale to F16, and far below what any other weights lose. */
static const double MOST_ERROR = 0.02;

/* A mix that is chosen by measurement has weighed the error already. */
static bool becomes_ternary(const tp_gguf_job *job, const tp_variant *variant, size_t index)
{
    tp_type type = variant->choices[index].type;
    return variant->preset && (type == TP_TYPE_TQ1_0 || type == TP_TYPE_TQ2_0) &&
           type != job->network.weights[index].tensor->type;
}

static int refuse(const tp_gguf_job *job, const tp_tensor *tensor, tp_type type, double error, tp_error *err)
{
    return tp_mismatch(job->context, err,
                       "%s: tensor '%s' is not ternary, so %s would put it %.0f%% off; for a model that was "
                       "not trained with ternary weights, use Q2_K or --target-bpw",
                       job->source->location, tensor->name, tp_type_name(type), 100 * error);
}

int tp_ternary_check_samples(const tp_gguf_job *job, const tp_variant *variant, tp_error *err)
{
    for (size_t i = 0; i < job->network.count && !job->context->dry_run && !job->context->allow_mismatch;
         i++) {
        const tp_tensor *tensor = job->network.weights[i].tensor;
        tp_type type = variant->choices[i].type;
        float exact[TP_BLOCK_MULTIPLE], rounded[TP_BLOCK_MULTIPLE], block[TP_BLOCK_MULTIPLE];
        if (!becomes_ternary(job, variant, i) || tensor->count == 0)
            continue;
        TP_TRY(tp_tensor_get_floats(tensor, 0, TP_BLOCK_MULTIPLE, exact, err));
        tp_kernels_get()->encode[type](exact, NULL, block, TP_BLOCK_MULTIPLE);
        tp_kernels_get()->decode[type](block, rounded, TP_BLOCK_MULTIPLE);
        double error = tp_relative_error(tp_error_of(exact, rounded, TP_BLOCK_MULTIPLE));
        if (error > MOST_ERROR)
            return refuse(job, tensor, type, error, err);
    }
    return 0;
}

int tp_ternary_check_errors(const tp_gguf_job *job, const tp_variant *variant, tp_error *err)
{
    for (size_t i = 0; i < job->network.count; i++) {
        double error = tp_relative_error(tp_meter_read(&variant->choices[i].meter));
        if (becomes_ternary(job, variant, i) && error > MOST_ERROR)
            return refuse(job, job->network.weights[i].tensor, variant->choices[i].type, error, err);
    }
    return 0;
}
