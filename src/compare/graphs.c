/* The constants of two TFLite or circle models that have the same operators are paired by where they are
 * read. Their names say less: one may have a copy for each reader, or none, and converters number them anew.
 */
#include "compare/job.h"

#include "format/tflite/dataflow.h"

typedef struct graph_side {
    const tp_circle_graph *graph;
    const tp_circle_link *links;
    const tp_tensor **values; /* by tensor index: what the compared model holds for a constant */
    tp_circle_operators layers;
} graph_side;

static bool only_converts(const tp_circle_operator *op)
{
    return op->code == TP_OP_QUANTIZE || op->code == TP_OP_DEQUANTIZE || op->code == TP_OP_DENSIFY;
}

/* A model lists the constants of its graphs in order; `*listed` counts those of the earlier graphs. */
static int open_side(tp_compare_job *job, size_t side, size_t index, size_t *listed, graph_side *s,
                     tp_error *err)
{
    const tp_model *stored = job->stored[side];
    const tp_circle_graph *graph = &tp_circle_of(stored)->graphs[index];
    *s = (graph_side){graph, tp_circle_links(&job->arena, graph),
                      TP_NEW_ARRAY(&job->arena, const tp_tensor *, graph->tensors.count), .layers = {0}};
    if (!s->links || !s->values)
        return tp_fail_memory(err);
    for (size_t i = 0; i < graph->tensors.count && *listed < stored->tensors.count; i++)
        if (graph->tensors.items[i]->data)
            s->values[i] = tp_model_find(job->models[side], stored->tensors.items[(*listed)++]->name);
    for (size_t i = 0; i < graph->operators.count; i++)
        if (!only_converts(graph->operators.items[i]))
            TP_TRY(TP_PUSH(&job->arena, &s->layers, err, graph->operators.items[i]));
    return 0;
}

static bool have_same_layers(const graph_side *a, const graph_side *b)
{
    bool same = a->layers.count == b->layers.count;
    for (size_t i = 0; same && i < a->layers.count; i++)
        same = a->layers.items[i]->code == b->layers.items[i]->code;
    return same;
}

/* NULL unless the input is a constant, perhaps a converted one. */
static const tp_tensor *constant_at(const graph_side *s, size_t layer, size_t input)
{
    enum {
        MOST_CONVERSIONS = 3
    };
    const tp_circle_tensor *tensor = tp_circle_input(s->layers.items[layer], input);
    for (int i = 0; tensor && !tensor->data && i < MOST_CONVERSIONS; i++) {
        const tp_circle_operator *producer = s->links[tensor->index].producer;
        tensor = producer && only_converts(producer) ? tp_circle_input(producer, 0) : NULL;
    }
    return tensor ? s->values[tensor->index] : NULL;
}

static int match_layers(tp_arena *arena, const graph_side sides[2], tp_tensor_matches *matches, tp_error *err)
{
    tp_map seen = {0};
    for (size_t i = 0; i < sides[0].layers.count; i++)
        for (size_t k = 0; k < sides[0].layers.items[i]->inputs.count; k++) {
            tp_tensor_match match = {constant_at(&sides[0], i, k), constant_at(&sides[1], i, k)};
            if (!match.a || !match.b || tp_map_find(&seen, (tp_string){(char *)&match, sizeof match}, NULL))
                continue;
            tp_string key = {tp_arena_copy(arena, &match, sizeof match), sizeof match};
            TP_TRY(key.data ? tp_map_put(arena, &seen, key, 0, err) : tp_fail_memory(err));
            TP_TRY(TP_PUSH(arena, matches, err, match));
        }
    return 0;
}

int tp_compare_match_graphs(tp_compare_job *job, tp_tensor_matches *matches, tp_error *err)
{
    const tp_circle *a = tp_circle_of(job->stored[0]), *b = tp_circle_of(job->stored[1]);
    if (!a || !b || a->graph_count != b->graph_count || job->options->recipe)
        return 0;
    size_t listed[2] = {0};
    for (size_t i = 0; i < a->graph_count; i++) {
        graph_side sides[2];
        for (size_t side = 0; side < 2; side++)
            TP_TRY(open_side(job, side, i, &listed[side], &sides[side], err));
        if (have_same_layers(&sides[0], &sides[1]))
            TP_TRY(match_layers(&job->arena, sides, matches, err));
    }
    return 0;
}
