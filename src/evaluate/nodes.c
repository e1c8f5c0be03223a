#include "evaluate/nodes.h"

#include "base/checked.h"
#include "base/map.h"
#include "evaluate/pair.h"
#include "metric/meter.h"

#define SMALLEST_MASK 1e9F /* between nodes, a mask is often a round number */

enum {
    CHUNK_VALUES = 4096,
    LARGEST_VALUE = 16 /* bytes */
};

typedef TP_VECTOR(size_t) tensor_list;

typedef struct tracer {
    tp_runner runners[2];   /* the original and the candidate */
    tensor_list watched[2]; /* the same tensors in both */
    tp_meter *meters;
    _Atomic bool *is_narrowed; /* the candidate has it in another type */
    uint64_t sample_count;
} tracer;

typedef struct sample_trace {
    const tracer *tracer;
    const tp_floats *exact; /* of the watched tensors */
} sample_trace;

static int pair_tensors(tp_arena *arena, const tp_run_graph *original, const tp_run_graph *candidate,
                        tracer *t, tp_error *err)
{
    tp_map names = {0};
    for (size_t i = 0; i < candidate->tensors.count; i++)
        TP_TRY(tp_map_put(arena, &names, tp_string_of(candidate->tensors.items[i].name), i, err));
    for (size_t i = 0, like; i < original->tensors.count; i++)
        if (tp_map_find(&names, tp_string_of(original->tensors.items[i].name), &like)) {
            TP_TRY(TP_PUSH(arena, &t->watched[0], err, i));
            TP_TRY(TP_PUSH(arena, &t->watched[1], err, like));
        }
    return 0;
}

/* What saturating costs is then seen where it matters, at the next node. */
static int saturate(tp_arena *arena, tp_range limits, tp_floats *values, tp_error *err)
{
    if (limits.min == limits.max)
        return 0;
    float *data = TP_NEW_ARRAY(arena, float, values->count);
    if (!data)
        return tp_fail_memory(err);
    for (size_t i = 0; i < values->count; i++)
        data[i] = tp_lesser(limits.max, tp_greater(limits.min, values->data[i]));
    values->data = data;
    return 0;
}

static int compare(void *user, size_t index, const tp_array *result, tp_error *err)
{
    const sample_trace *s = user;
    size_t outputs = s->tracer->runners[1].graph->outputs.count;
    if (index < outputs || !tp_type_is_float(result->type))
        return 0;
    const tp_floats *exact = &s->exact[index - outputs];
    if (!tp_type_is_float(exact->type) || !tp_shape_equal(&exact->shape, &result->shape))
        return 0;
    s->tracer->is_narrowed[index - outputs] = exact->type != result->type;
    tp_arena arena = {0};
    tp_floats got, wanted = *exact;
    size_t tensor = s->tracer->watched[1].items[index - outputs];
    int status = tp_floats_of(&arena, result, &got, err);
    if (status == 0)
        status = saturate(&arena, s->tracer->runners[1].graph->tensors.items[tensor].limits, &wanted, err);
    if (status == 0)
        tp_meter_add_sums(&s->tracer->meters[index - outputs], tp_floats_error(&wanted, &got, SMALLEST_MASK));
    tp_arena_free(&arena);
    return status;
}

static int trace_sample(void *job, uint64_t index, tp_worker *worker, tp_error *err)
{
    const tracer *t = job;
    uint64_t sample = index * t->runners[0].samples->count / t->sample_count;
    tp_arena arena = {0};
    const tp_floats *exact;
    int status = tp_runner_collect(&t->runners[0], sample, &arena, &exact, worker, err);
    if (status == 0)
        status = tp_runner_run(&t->runners[1], sample, compare,
                               &(sample_trace){t, exact + t->runners[0].graph->outputs.count}, worker, err);
    tp_arena_free(&arena);
    return status;
}

static int compare_constants(const tp_tensor *a, const tp_tensor *b, bool *are_equal, tp_error *err)
{
    char bytes[2][CHUNK_VALUES * LARGEST_VALUE];
    *are_equal = a->type == b->type && tp_shape_equal(&a->shape, &b->shape) && !a->problem && !b->problem;
    for (uint64_t first = 0; *are_equal && first < a->count; first += CHUNK_VALUES) {
        size_t count = tp_min(CHUNK_VALUES, a->count - first);
        TP_TRY(tp_tensor_get_raw(a, first, count, bytes[0], err));
        TP_TRY(tp_tensor_get_raw(b, first, count, bytes[1], err));
        *are_equal = memcmp(bytes[0], bytes[1], tp_type_bytes(a->type, count)) == 0;
    }
    return 0;
}

static int compare_nodes(const tracer *t, size_t pair, bool *are_equal, tp_error *err)
{
    const tp_graph_tensor *ours = t->runners[0].graph->tensors.items,
                          *theirs = t->runners[1].graph->tensors.items;
    const tp_graph_tensor *a = &ours[t->watched[0].items[pair]], *b = &theirs[t->watched[1].items[pair]];
    *are_equal = a->is_plain && b->is_plain && !t->is_narrowed[pair] &&
                 strcmp(a->operation, b->operation) == 0 && a->sources.count == b->sources.count &&
                 a->constants.count == b->constants.count;
    for (size_t i = 0; *are_equal && i < a->sources.count; i++)
        *are_equal = strcmp(ours[a->sources.items[i]].name, theirs[b->sources.items[i]].name) == 0;
    for (size_t i = 0; *are_equal && i < a->constants.count; i++)
        TP_TRY(compare_constants(a->constants.items[i], b->constants.items[i], are_equal, err));
    return 0;
}

/* A tensor that was not measured hands the error of its sources on. */
static int list_nodes(tp_arena *arena, const tracer *t, double *snr_db, tp_evaluated_model *figures,
                      tp_error *err)
{
    const tp_run_graph *graph = t->runners[0].graph;
    TP_VECTOR(tp_evaluated_node) nodes = {0};
    for (size_t i = 0, next = 0; i < graph->tensors.count; i++) {
        const tp_graph_tensor *tensor = &graph->tensors.items[i];
        bool is_watched = next < t->watched[0].count && t->watched[0].items[next] == i;
        tp_error_sums sums = is_watched ? tp_meter_read(&t->meters[next++]) : (tp_error_sums){0, 0};
        snr_db[i] = INFINITY;
        for (size_t k = 0; k < tensor->sources.count; k++)
            snr_db[i] = fmin(snr_db[i], snr_db[tensor->sources.items[k]]);
        if (!(sums.signal > 0))
            continue;
        tp_evaluated_node node = {tp_arena_strdup(arena, tensor->node),
                                  tp_arena_strdup(arena, tensor->operation), .snr_db = tp_snr_db(sums),
                                  .input_snr_db = snr_db[i]};
        TP_TRY(compare_nodes(t, next - 1, &node.is_unchanged, err));
        TP_TRY(node.name && node.operation ? TP_PUSH(arena, &nodes, err, node) : tp_fail_memory(err));
        snr_db[i] = node.snr_db;
    }
    figures->nodes = nodes.items;
    figures->node_count = nodes.count;
    return 0;
}

static int run(tp_arena *scratch, const tp_run_graph *const graphs[2], const tp_samples *samples,
               const tp_context *context, tracer *t, tp_error *err)
{
    TP_TRY(pair_tensors(scratch, graphs[0], graphs[1], t, err));
    t->meters = TP_NEW_ARRAY(scratch, tp_meter, t->watched[0].count + 1);
    t->is_narrowed = TP_NEW_ARRAY(scratch, _Atomic bool, t->watched[0].count + 1);
    if (!t->meters || !t->is_narrowed)
        return tp_fail_memory(err);
    for (size_t side = 0; side < 2; side++) {
        tp_graph_request request = {.watched = t->watched[side].items,
                                    .watched_count = t->watched[side].count};
        TP_TRY(tp_runner_open(scratch, graphs[side], samples, &request, context, &t->runners[side], err));
    }
    return tp_runner_for_each(&t->runners[0], t->sample_count, context, trace_sample, t, err);
}

int tp_trace_nodes(tp_arena *arena, const tp_run_graph *original, const tp_run_graph *candidate,
                   const tp_samples *samples, const tp_context *context, tp_evaluated_model *figures,
                   tp_error *err)
{
    tp_arena scratch = {0};
    tracer t = {.sample_count = tp_min(samples->count, TP_TRACED_SAMPLES)};
    double *snr_db = TP_NEW_ARRAY(&scratch, double, original->tensors.count + 1);
    int status = snr_db
                     ? run(&scratch, (const tp_run_graph *[]){original, candidate}, samples, context, &t, err)
                     : tp_fail_memory(err);
    if (status == 0)
        status = list_nodes(arena, &t, snr_db, figures, err);
    tp_arena_free(&scratch);
    return status;
}
