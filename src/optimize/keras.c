/* Keras 3's Embedding counts a negative id from the end of its table, in three operators that a hash never
 * needs. */
#include "optimize/ids.h"
#include "optimize/pass.h"

static const char wrapping[] = "wrapped = SelectV2(Less(=ids, 0), AddV2(=ids, rows), =ids)";

static int rewrite(tp_pass_job *job, const tp_graph_pattern *pattern, tp_tf_graph *graph, tp_node *gather,
                   tp_error *err)
{
    tp_match match = {.pattern = pattern};
    if (gather->inputs.count < 2 || !tp_match_at(&match, "wrapped", tp_node_input(gather, 1)))
        return 0;
    tp_edge ids = tp_match_edge(&match, "ids"), wrapped = tp_match_edge(&match, "wrapped");
    if (!tp_ids_are_below(ids, INT64_MAX) || tp_tf_shape_of(tp_match_edge(&match, "rows")).rank != 0)
        return 0;
    graph->edited = true;
    TP_TRY(tp_graph_replace(&graph->graph, wrapped, ids, err));
    return tp_pass_rewrote(job, graph, wrapped.node, "plain gather", err);
}

int tp_pass_keras_embedding(tp_pass_job *job, tp_error *err)
{
    const tp_graph_pattern *pattern;
    TP_TRY(tp_pattern_compile(job->arena, &tp_tf_dialect, wrapping, &pattern, err));
    for (size_t g = 0; g < job->graphs.count; g++) {
        tp_tf_graph *graph = job->graphs.items[g];
        for (size_t i = 0; i < graph->graph.nodes.count; i++) {
            tp_node *node = graph->graph.nodes.items[i];
            if (!node->removed && tp_node_is(node, "GatherV2/ResourceGather"))
                TP_TRY(rewrite(job, pattern, graph, node, err));
        }
    }
    return 0;
}
