#include "model/architecture/trace.h"

#include <math.h>

#include "base/checked.h"
#include "model/architecture/map.h"

typedef struct tracer {
    tp_trace kind;
    uint64_t first_source;
} tracer;

static int read_tracer(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    const tracer *t = tensor->state;
    uint64_t columns = tp_tensor_row_length(tensor),
             rows = tensor->shape.dims[tp_max(tensor->shape.rank, 2) - 2];
    (void)worker, (void)err;
    memset(dst, 0, count * sizeof(float));
    for (uint64_t i = first; t->first_source != TP_UNTRACED && i < first + count; i++) {
        const uint64_t values[] = {1, 2 + t->first_source + i / columns / rows, i / columns % rows,
                                   i % columns};
        ((float *)dst)[i - first] = (float)values[t->kind];
    }
    return 0;
}

static int add_tracer(tp_model *model, const tp_tensor *real, tracer state, tp_error *err)
{
    tp_tensor *made;
    if (!tp_type_is_float(real->type))
        return tp_model_add(model, real, err);
    TP_TRY(tp_tensor_new(model->arena, real->name, TP_TYPE_F32, &real->shape, &made, err));
    made->read = read_tracer;
    made->state = tp_arena_copy(model->arena, &state, sizeof state);
    return made->state ? tp_model_add(model, made, err) : tp_fail_memory(err);
}

int tp_trace_recipe(const tp_checkpoint *checkpoint, const tp_model *values, const uint64_t *first_sources,
                    tp_traces *traces, tp_error *err)
{
    tp_context silent = *checkpoint->context;
    silent.log = NULL;
    silent.allow_mismatch = true; /* whether the model runs rightly is for its own conversion to say */
    for (tp_trace kind = 0; kind < TP_TRACE_COUNT; kind++) {
        tp_checkpoint traced = *checkpoint;
        traced.context = &silent;
        TP_TRY(tp_model_derive(checkpoint->arena, values, &traced.stored, err));
        for (size_t i = 0; i < values->tensors.count; i++)
            TP_TRY(
                add_tracer(traced.stored, values->tensors.items[i], (tracer){kind, first_sources[i]}, err));
        TP_TRY(tp_metadata_merge(&traced.stored->metadata, &values->metadata, err));
        TP_TRY(tp_hf_map_tensors(&traced, &traces->by_kind[kind], err));
    }
    return 0;
}

bool tp_traces_find(const tp_traces *traces, const char *name, tp_traced *traced)
{
    for (tp_trace kind = 0; kind < TP_TRACE_COUNT; kind++)
        if (!(traced->by_kind[kind] = tp_model_find(traces->by_kind[kind], name)))
            return false;
    return true;
}

tp_provenance tp_provenance_of(const float seen[TP_TRACE_COUNT])
{
    const float one = seen[TP_TRACE_ONE];
    if (!(fabsf(seen[TP_TRACE_SOURCE] / one) > 1.5F))
        return (tp_provenance){0};
    return (tp_provenance){true, one, (uint64_t)llroundf(seen[TP_TRACE_SOURCE] / one) - 2,
                           (uint64_t)llroundf(seen[TP_TRACE_ROW] / one),
                           (uint64_t)llroundf(seen[TP_TRACE_COLUMN] / one)};
}

int tp_traced_provenance(const tp_traced *traced, uint64_t at, tp_provenance *origin, tp_worker *worker,
                         tp_error *err)
{
    float seen[TP_TRACE_COUNT] = {0};
    for (tp_trace kind = 0; kind < TP_TRACE_COUNT; kind++) {
        TP_TRY(tp_tensor_read_floats(traced->by_kind[kind], at, 1, &seen[kind], worker, err));
        if (kind == TP_TRACE_SOURCE && !tp_provenance_of(seen).is_traced)
            break;
    }
    *origin = tp_provenance_of(seen);
    return 0;
}
