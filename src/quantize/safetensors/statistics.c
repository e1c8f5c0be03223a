/* Statistics are measured on a GGUF, whose recipe renames, splits, stacks and reorders the checkpoint's
 * matrices. Tracing the recipe tells which of them reads which input, and in which order. */
#include <math.h>

#include "base/checked.h"
#include "model/architecture/map.h"
#include "model/architecture/trace.h"
#include "model/to_gguf.h"
#include "quantize/safetensors/job.h"

enum {
    PROBE_STRIDE = 31 /* rows: fewer than a head has, and odd, as two matrices may take turns */
};

typedef struct mapper {
    tp_serving_job *job;
    tp_traces traces;
    tp_worker worker;
    uint64_t longest; /* of the covariances in use */
} mapper;

/* Fills `columns` if the GGUF's row at `at` is a whole row of one source, in any order. */
static bool is_whole_row(const float *seen, size_t length, const tp_provenance *first, uint32_t *columns,
                         bool *is_taken)
{
    memset(is_taken, 0, length);
    for (size_t i = 0; i < length; i++) {
        float at[TP_TRACE_COUNT];
        for (tp_trace kind = 0; kind < TP_TRACE_COUNT; kind++)
            at[kind] = seen[kind * length + i];
        tp_provenance o = tp_provenance_of(at);
        if (!o.is_traced || o.source != first->source || o.row != first->row || o.factor != first->factor ||
            o.column >= length || is_taken[o.column])
            return false;
        is_taken[o.column] = true;
        columns[i] = (uint32_t)o.column;
    }
    return true;
}

static int map_row(mapper *m, const tp_weight *weight, const tp_traced *traced, uint64_t row,
                   const tp_provenance *origin, tp_error *err)
{
    const tp_tensor *source = m->job->matrices->tensors.items[origin->source];
    const size_t length = tp_tensor_row_length(weight->tensor);
    const uint64_t experts = tp_expert_count(weight->tensor), rows = weight->tensor->count / length / experts;
    if (tp_tensor_row_length(source) != length || (experts > 1 && rows != source->shape.dims[0]))
        return 0;
    float *seen = tp_worker_scratch(&m->worker, TP_TRACE_COUNT * length * sizeof *seen);
    uint32_t *columns = tp_worker_scratch(&m->worker, length * sizeof *columns);
    bool *is_taken = tp_worker_scratch(&m->worker, length), is_in_order = true;
    if (!seen || !columns || !is_taken)
        return tp_fail_memory(err);
    for (tp_trace kind = 0; kind < TP_TRACE_COUNT; kind++)
        TP_TRY(tp_tensor_read_floats(traced->by_kind[kind], row * length, length, seen + kind * length,
                                     &m->worker, err));
    if (!is_whole_row(seen, length, origin, columns, is_taken))
        return 0;
    for (size_t i = 0; i < length; i++)
        is_in_order &= columns[i] == i;
    tp_input_statistics *found = &m->job->statistics[origin->source];
    *found = (tp_input_statistics){weight->importance, weight->covariance, row / rows, NULL};
    m->longest = tp_max(m->longest, weight->covariance ? length : 0);
    if (!is_in_order)
        found->columns = tp_arena_copy(m->job->arena, columns, length * sizeof *columns);
    return is_in_order || found->columns ? 0 : tp_fail_memory(err);
}

static int map_weight(mapper *m, const tp_weight *weight, tp_error *err)
{
    tp_traced traced;
    if (!weight->importance || !tp_traces_find(&m->traces, weight->tensor->name, &traced) ||
        !tp_shape_equal(&traced.by_kind[TP_TRACE_ONE]->shape, &weight->tensor->shape))
        return 0;
    const uint64_t length = tp_tensor_row_length(weight->tensor);
    for (uint64_t row = 0; row * length < weight->tensor->count; row += PROBE_STRIDE, m->worker.depth = 0) {
        tp_provenance origin;
        TP_TRY(tp_traced_provenance(&traced, row * length, &origin, &m->worker, err));
        if (origin.is_traced && origin.source < m->job->matrices->tensors.count &&
            !m->job->statistics[origin.source].importance)
            TP_TRY(map_row(m, weight, &traced, row, &origin, err));
    }
    return tp_check_cancelled(m->job->context, err);
}

/* For each of the source's tensors, its layer. A view in its place has other rows than the recipe reads. */
static void find_sources(const tp_serving_job *job, uint64_t *sources)
{
    const tp_model *values = job->checkpoint.values;
    const tp_layer *untraced = NULL;
    for (size_t i = 0; i < values->tensors.count; i++)
        sources[i] = TP_UNTRACED;
    for (const tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++) {
        size_t i;
        if (layer->kind != TP_LAYER_QUANTIZED)
            continue;
        if (layer->tensor->shape.rank == 2 &&
            tp_map_find(&values->tensor_index, tp_string_of(layer->tensor->name), &i) &&
            values->tensors.items[i] == layer->tensor)
            sources[i] = layer->place;
        else if (!untraced && !layer->is_table)
            untraced = layer;
    }
    if (untraced)
        tp_warn(job->context,
                "%s and its like are rounded without statistics, as the source holds them in another shape",
                untraced->module);
}

static int map_network(mapper *m, const tp_network *network, tp_error *err)
{
    tp_serving_job *job = m->job;
    const size_t count = job->layers.count;
    uint64_t *sources = TP_NEW_ARRAY(job->arena, uint64_t, job->checkpoint.values->tensors.count);
    job->statistics = TP_NEW_ARRAY(job->arena, tp_input_statistics, count);
    if (!sources || !job->statistics)
        return tp_fail_memory(err);
    find_sources(job, sources);
    TP_TRY(tp_trace_recipe(&job->checkpoint, job->checkpoint.values, sources, &m->traces, err));
    for (size_t i = 0; i < network->count; i++)
        TP_TRY(map_weight(m, &network->weights[i], err));
    for (size_t i = 0; i < count; i++)
        job->layers.items[i].lacks_covariance =
            job->layers.items[i].kind == TP_LAYER_QUANTIZED && !job->layers.items[i].is_table &&
            !job->statistics[i].covariance && job->imatrix.statistics.covariances.count;
    TP_TRY(tp_feedback_init(job->arena, job->options->memory, m->longest, job->context, &job->feedback, err));
    if (job->scheme->is_square && job->feedback.tile_values < TP_SQUARE_BLOCK * m->longest)
        return tp_fail(err, TP_ERR_ARGUMENT, "--memory %s is too little for %s, which rounds %d rows at once",
                       tp_size_text(job->options->memory).text, job->scheme->name, TP_SQUARE_BLOCK);
    return 0;
}

int tp_serving_find_statistics(tp_quantize_job *driver, tp_error *err)
{
    tp_serving_job *job = driver->state;
    tp_checkpoint checkpoint = job->checkpoint;
    tp_model *gguf;
    tp_network network;
    if (job->options->calibrate) {
        checkpoint = tp_serving_source(driver);
        TP_TRY(tp_checkpoint_to_gguf(&checkpoint, &gguf, err));
        TP_TRY(tp_calibrated_measure(driver, &job->calibrated, gguf, &job->imatrix, err));
    } else {
        TP_TRY(tp_outputs_protect(driver->writer.outputs, job->options->imatrix, err));
        TP_TRY(tp_hf_map_tensors(&checkpoint, &gguf, err));
    }
    TP_TRY(tp_network_open(job->arena, gguf, &network, err));
    TP_TRY(tp_imatrix_attach(&job->imatrix, &network, job->context, err));
    mapper m = {.job = job};
    int status = map_network(&m, &network, err);
    tp_worker_free(&m.worker);
    return status;
}
