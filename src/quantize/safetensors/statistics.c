/* Statistics are measured on a GGUF, whose recipe renames, splits, stacks and reorders the checkpoint's
 * matrices. Tracing the recipe tells which of them reads which input, and in which order. */
#include <math.h>

#include "base/checked.h"
#include "model/architecture/map.h"
#include "model/architecture/trace.h"
#include "model/to_gguf.h"
#include "quantize/safetensors/job.h"
#include "tensor/cast.h"

enum {
    PROBE_STRIDE = 31 /* rows: fewer than a head has, and odd, as two matrices may take turns */
};

/* A matrix as the checkpoint has it. All layers that are cut from it read the same inputs. */
typedef struct source_matrix {
    uint64_t outputs, inputs;
    bool is_transposed;
    tp_input_statistics statistics;
} source_matrix;

typedef struct mapper {
    tp_serving_job *job;
    tp_traces traces;
    tp_worker worker;
    uint64_t longest;        /* of the covariances in use */
    uint64_t *first_sources; /* for each of the job's `sources`, its first matrix in `matrices` */
    TP_VECTOR(source_matrix) matrices;
} mapper;

/* With `row` for the output and `column` for the input, whichever way round the source is. */
static tp_provenance as_linear(const mapper *m, tp_provenance origin)
{
    origin.is_traced &= origin.source < m->matrices.count;
    if (!origin.is_traced || !m->matrices.items[origin.source].is_transposed)
        return origin;
    return (tp_provenance){true, origin.factor, origin.source, origin.column, origin.row};
}

/* Fills `columns` if the GGUF's row at `at` is a whole row of one source, in any order. */
static bool is_whole_row(const mapper *m, const float *seen, size_t length, const tp_provenance *first,
                         uint32_t *columns, bool *is_taken)
{
    memset(is_taken, 0, length);
    for (size_t i = 0; i < length; i++) {
        float at[TP_TRACE_COUNT];
        for (tp_trace kind = 0; kind < TP_TRACE_COUNT; kind++)
            at[kind] = seen[kind * length + i];
        tp_provenance o = as_linear(m, tp_provenance_of(at));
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
    source_matrix *source = &m->matrices.items[origin->source];
    const size_t length = tp_tensor_row_length(weight->tensor);
    const uint64_t experts = tp_expert_count(weight->tensor), rows = weight->tensor->count / length / experts;
    if (source->inputs != length || (experts > 1 && source->outputs % rows))
        return 0;
    float *seen = tp_worker_scratch(&m->worker, TP_TRACE_COUNT * length * sizeof *seen);
    uint32_t *columns = tp_worker_scratch(&m->worker, length * sizeof *columns);
    bool *is_taken = tp_worker_scratch(&m->worker, length), is_in_order = true;
    if (!seen || !columns || !is_taken)
        return tp_fail_memory(err);
    for (tp_trace kind = 0; kind < TP_TRACE_COUNT; kind++)
        TP_TRY(tp_tensor_read_floats(traced->by_kind[kind], row * length, length, seen + kind * length,
                                     &m->worker, err));
    if (!is_whole_row(m, seen, length, origin, columns, is_taken))
        return 0;
    for (size_t i = 0; i < length; i++)
        is_in_order &= columns[i] == i;
    tp_input_statistics *found = &source->statistics;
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
        origin = as_linear(m, origin);
        if (origin.is_traced && !m->matrices.items[origin.source].statistics.importance)
            TP_TRY(map_row(m, weight, &traced, row, &origin, err));
    }
    return tp_check_cancelled(m->job->context, err);
}

static int list_matrices(mapper *m, tp_error *err)
{
    const tp_serving_job *job = m->job;
    m->first_sources = TP_NEW_ARRAY(job->arena, uint64_t, job->sources->tensors.count);
    if (!m->first_sources)
        return tp_fail_memory(err);
    for (size_t i = 0; i < job->sources->tensors.count; i++)
        m->first_sources[i] = TP_UNTRACED;
    for (const tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++) {
        if (layer->kind != TP_LAYER_QUANTIZED || m->first_sources[layer->source] != TP_UNTRACED)
            continue;
        const tp_tensor *source = tp_layer_source(job, layer);
        const uint64_t experts = tp_expert_count(source), inputs = tp_tensor_row_length(layer->tensor);
        const source_matrix matrix = {source->count / experts / inputs, inputs,
                                      .is_transposed = layer->is_transposed};
        m->first_sources[layer->source] = m->matrices.count;
        for (uint64_t i = 0; i < experts; i++)
            TP_TRY(TP_PUSH(job->arena, &m->matrices, err, matrix));
    }
    return 0;
}

/* Tracers stand in for floats, so MXFP4 must look like those, and the config must not call for its scales. */
static int trace(mapper *m, tp_error *err)
{
    const tp_serving_job *job = m->job;
    tp_checkpoint checkpoint = job->checkpoint;
    tp_model *floats = job->sources;
    if (job->sources != checkpoint.values) {
        checkpoint.changes.dequantized = true;
        TP_TRY(tp_checkpoint_revise_config(&checkpoint, err));
        TP_TRY(tp_model_derive(job->arena, job->sources, &floats, err));
        for (size_t i = 0; i < job->sources->tensors.count; i++) {
            const tp_tensor *tensor = job->sources->tensors.items[i];
            if (tensor->type == TP_TYPE_MXFP4)
                TP_TRY(tp_tensor_cast(job->arena, tensor, TP_TYPE_F32, NULL, &tensor, err));
            TP_TRY(tp_model_add(floats, tensor, err));
        }
    }
    return tp_trace_recipe(&checkpoint, floats, m->first_sources, &m->traces, err);
}

static int hand_out(const mapper *m, tp_layer *layer, tp_error *err)
{
    const uint64_t count = tp_expert_count(layer->tensor);
    const source_matrix *matrices = &m->matrices.items[m->first_sources[layer->source] + layer->expert];
    layer->statistics = TP_NEW_ARRAY(m->job->arena, tp_input_statistics, count);
    if (!layer->statistics)
        return tp_fail_memory(err);
    for (uint64_t i = 0; i < count; i++)
        layer->statistics[i] = matrices[i].statistics;
    layer->lacks_covariance =
        !layer->is_table && !layer->statistics->covariance && m->job->imatrix.statistics.covariances.count;
    return 0;
}

static int map_network(mapper *m, const tp_network *network, tp_error *err)
{
    tp_serving_job *job = m->job;
    TP_TRY(list_matrices(m, err));
    TP_TRY(trace(m, err));
    for (size_t i = 0; i < network->count; i++)
        TP_TRY(map_weight(m, &network->weights[i], err));
    for (tp_layer *layer = job->layers.items; layer != TP_END(&job->layers); layer++)
        if (layer->kind == TP_LAYER_QUANTIZED)
            TP_TRY(hand_out(m, layer, err));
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
