#include "quantize/gguf/ternary.h"

#include "base/checked.h"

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

static int measure(const tp_tensor *tensor, tp_type type, uint64_t count, double *error, tp_error *err)
{
    float exact[TP_ENCODE_BATCH], rounded[TP_ENCODE_BATCH], blocks[TP_ENCODE_BATCH];
    tp_meter meter = {0};
    for (uint64_t first = 0; first < count; first += TP_ENCODE_BATCH) {
        size_t size = tp_min(TP_ENCODE_BATCH, count - first);
        TP_TRY(tp_tensor_get_floats(tensor, first, size, exact, err));
        tp_kernels_get()->encode[type](exact, NULL, blocks, size);
        tp_kernels_get()->decode[type](blocks, rounded, size);
        tp_meter_add(&meter, exact, rounded, size);
    }
    *error = tp_relative_error(tp_meter_read(&meter));
    return 0;
}

/* Q1_0 is the end of a scale of ever smaller types, and llama-quantize's scripts ask for it on any model. */
static int warn_unless_binary(const tp_gguf_job *job, const tp_variant *variant, tp_error *err)
{
    for (size_t i = 0; i < job->network.count && variant->preset; i++) {
        const tp_tensor *tensor = job->network.weights[i].tensor;
        double error = 0;
        if (variant->choices[i].type == TP_TYPE_Q1_0 && tensor->type != TP_TYPE_Q1_0)
            TP_TRY(measure(tensor, TP_TYPE_Q1_0, tp_min(tensor->count, TP_BLOCK_MULTIPLE), &error, err));
        if (error > MOST_ERROR) {
            tp_warn(
                job->context,
                "%s: tensor '%s' is not binary, and Q1_0 puts it %.0f%% off; a model that was not trained "
                "with binary weights will write nonsense, so use IQ1_M or --target-bpw",
                job->source->location, tensor->name, 100 * error);
            break;
        }
    }
    return 0;
}

/* Shards that appear one by one cannot wait for the stream's errors, so their job reads every value here. */
int tp_ternary_check_samples(const tp_gguf_job *job, const tp_variant *variant, tp_error *err)
{
    bool is_whole = tp_context_works_by_shard(job->context);
    if (job->context->dry_run || (job->context->allow_mismatch && !is_whole))
        return 0;
    TP_TRY(warn_unless_binary(job, variant, err));
    for (size_t i = 0; i < job->network.count; i++) {
        const tp_tensor *tensor = job->network.weights[i].tensor;
        tp_type type = variant->choices[i].type;
        double error;
        if (!becomes_ternary(job, variant, i))
            continue;
        TP_TRY(tp_check_cancelled(job->context, err));
        TP_TRY(measure(tensor, type, is_whole ? tensor->count : tp_min(tensor->count, TP_BLOCK_MULTIPLE),
                       &error, err));
        if (error > MOST_ERROR)
            return refuse(job, tensor, type, error, err);
    }
    return 0;
}

int tp_ternary_check_errors(const tp_gguf_job *job, const tp_variant *variant, tp_error *err)
{
    for (size_t i = 0; i < job->network.count && !tp_context_works_by_shard(job->context); i++) {
        double error = tp_relative_error(tp_meter_read(&variant->choices[i].meter));
        if (becomes_ternary(job, variant, i) && error > MOST_ERROR)
            return refuse(job, job->network.weights[i].tensor, variant->choices[i].type, error, err);
    }
    return 0;
}
