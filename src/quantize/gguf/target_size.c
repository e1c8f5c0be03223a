/* --target-size and --target-bpw: the mix of types with the least predicted KL divergence that fits. */
#include "quantize/gguf/job.h"

#include <math.h>

#include "base/checked.h"
#include "quantize/gguf/divergence.h"

typedef struct mix {
    tp_gguf_job *job;
    tp_variant *variant;
    tp_trial *trials;        /* for each weight */
    tp_knapsack_item *items; /* the same; a weight whose type is fixed has one option */
    unsigned *chosen;
    bool holds_quantized; /* some matrix stays only because it may not be requantized */
} mix;

/* What a tensor counts against the target. */
static uint64_t cost_of(const mix *m, tp_type type, const tp_tensor *tensor)
{
    uint64_t bytes = tp_type_bytes(type, tensor->count);
    return m->job->options->target_size ? tp_round_up(bytes, TP_GGUF_ALIGNMENT) : bytes;
}

/* What the variant, as it is built, counts against the target. */
static uint64_t size_of(const mix *m)
{
    const tp_variant *variant = m->variant;
    return m->job->options->target_size ? tp_gguf_size(variant->model, &variant->split)
                                        : tp_model_bytes(variant->model);
}

static uint64_t limit_of(const mix *m)
{
    const tp_quantize_options *options = m->job->options;
    double values = (double)tp_model_value_count(m->job->network.model);
    return options->target_size ? options->target_size
                                : (uint64_t)(fmin(options->target_bpw, 64) * values / 8);
}

static int list_candidates(mix *m, tp_error *err)
{
    const tp_network *network = &m->job->network;
    for (size_t i = 0; i < network->count; i++) {
        const tp_tensor *tensor = network->weights[i].tensor;
        tp_choice *choice = &m->variant->choices[i];
        if (choice->type == TP_TYPE_NONE && tp_type_is_quantized(tensor->type) &&
            !m->job->options->allow_requantize) {
            choice->type = tensor->type;
            choice->note = TP_KEPT_QUANTIZED;
            m->holds_quantized = true;
        }
        if (choice->type != TP_TYPE_NONE)
            continue;
        TP_TRY(tp_tensor_check_decodable(tensor, err));
        tp_trial_list_types(&network->weights[i], &m->trials[i]);
        choice->type = m->trials[i].types[0];
    }
    return 0;
}

static int fail_unreachable(const mix *m, tp_error *err)
{
    const tp_quantize_options *options = m->job->options;
    const tp_model *model = m->variant->model;
    uint64_t least = tp_gguf_size(model, &m->variant->split);
    double bits = 8 * (double)tp_model_bytes(model) / (double)tp_max(tp_model_value_count(model), 1);
    if (options->target_size)
        tp_error_set(err, TP_ERR_INPUT, "the size %s cannot be reached",
                     tp_size_text(options->target_size).text);
    else
        tp_error_set(err, TP_ERR_INPUT, "%s bits per weight cannot be reached",
                     tp_double_text(options->target_bpw).text);
    tp_error_append(
        err, ": the smallest mix takes %s (%llu bytes), at %.2f bits per weight; ask for that or more%s",
        tp_size_text(least).text, (unsigned long long)least, ceil(bits * 100) / 100,
        m->holds_quantized ? ", or give --allow-requantize" : "");
    tp_error_prefix(err, "%s", model->location);
    return TP_ERR_INPUT;
}

/* Turns measured errors into losses. A type that overflows is dropped; a tensor's own type never does. */
static void list_options(mix *m, size_t index)
{
    const tp_tensor *tensor = m->job->network.weights[index].tensor;
    tp_trial *trial = &m->trials[index];
    tp_knapsack_item *item = &m->items[index];
    for (unsigned i = 0; i < trial->count; i++) {
        double loss = i + 1 < trial->count ? tp_predict_divergence(&m->job->network, m->trials, index, i) : 0;
        if (!isfinite(loss))
            continue;
        trial->types[item->count] = trial->types[i];
        item->size[item->count] = cost_of(m, trial->types[i], tensor);
        item->loss[item->count++] = loss;
    }
    if (trial->count == 0)
        *item = (tp_knapsack_item){.count = 1, .size = {cost_of(m, m->variant->choices[index].type, tensor)}};
}

/* Builds the best mix whose tensors take at most `budget`, and tells what they do take. */
static int build_within(mix *m, uint64_t budget, uint64_t *used, tp_error *err)
{
    size_t count = m->job->network.count;
    TP_TRY(tp_knapsack_solve(m->job->arena, m->items, count, budget, m->chosen, err));
    *used = 0;
    for (size_t i = 0; i < count; i++) {
        if (m->trials[i].count)
            m->variant->choices[i].type = m->trials[i].types[m->chosen[i]];
        *used += m->items[i].size[m->chosen[i]];
    }
    return tp_variant_build(m->job, m->variant, err);
}

/* Headers take their part of the target, and more of it when larger tensors make more shards. */
static int fit(mix *m, tp_error *err)
{
    uint64_t limit = limit_of(m), used;
    TP_TRY(build_within(m, 0, &used, err));
    if (size_of(m) > limit)
        return fail_unreachable(m, err);
    uint64_t headers = 0;
    do {
        headers = tp_max(headers, size_of(m) - used);
        TP_TRY(build_within(m, limit - tp_min(headers, limit), &used, err));
    } while (size_of(m) > limit);
    return 0;
}

int tp_variant_fit_target(tp_gguf_job *job, tp_variant *variant, tp_error *err)
{
    size_t count = job->network.count;
    mix m = {.job = job,
             .variant = variant,
             .trials = TP_NEW_ARRAY(job->arena, tp_trial, count),
             .items = TP_NEW_ARRAY(job->arena, tp_knapsack_item, count),
             .chosen = TP_NEW_ARRAY(job->arena, unsigned, count)};
    if (!m.trials || !m.items || !m.chosen)
        return tp_fail_memory(err);
    TP_TRY(list_candidates(&m, err));
    TP_TRY(tp_variant_build(job, variant, err));
    if (size_of(&m) > limit_of(&m))
        return fail_unreachable(&m, err);
    if (job->is_rehearsal)
        return 0;
    if (!job->network.has_importance)
        tp_info(job->context,
                "with --imatrix or --calibrate, the types would be chosen better and rounded better");

    TP_TRY(tp_estimate_output_importance(job->arena, &job->network, err));
    TP_TRY(tp_trials_run(job->arena, &job->network, &job->feedback, m.trials, job->context, err));
    for (size_t i = 0; i < count; i++)
        list_options(&m, i);
    return fit(&m, err);
}
