#include "optimize/pass.h"

static int rewrite(tp_pass_job *job, tp_tf_graph *graph, tp_node *node, tp_error *err)
{
    if (tp_tf_attr_int(node, "T") != TF_FLOAT)
        return tp_pass_left(job, graph, node, "its type is not float32", err);
    if (!tp_pass_may_run_on_cpu(node))
        return tp_pass_left(job, graph, node, "it is placed on another device than the CPU", err);
    TP_TRY(tp_tf_set_op(graph, node, "KPSoftmax", err));
    return tp_pass_rewrote(job, graph, node, node->op, err);
}

int tp_pass_softmax(tp_pass_job *job, tp_error *err)
{
    for (size_t g = 0; g < job->graphs.count; g++) {
        tp_tf_graph *graph = job->graphs.items[g];
        for (size_t i = 0; i < graph->graph.nodes.count; i++)
            if (!graph->graph.nodes.items[i]->removed && tp_node_is(graph->graph.nodes.items[i], "Softmax"))
                TP_TRY(rewrite(job, graph, graph->graph.nodes.items[i], err));
    }
    return 0;
}
