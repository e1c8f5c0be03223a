#include "optimize/pass.h"

static int add_note(tp_pass_job *job, tp_pass_note note, tp_error *err)
{
    return note.detail ? TP_PUSH(job->arena, &job->notes, err, note) : tp_fail_memory(err);
}

int tp_pass_rewrote(tp_pass_job *job, const tp_tf_graph *graph, const tp_node *node, const char *form,
                    tp_error *err)
{
    tp_string address = {tp_arena_copy(job->arena, (const void *)&node, sizeof node), sizeof node};
    TP_TRY(address.data ? tp_map_put(job->arena, &job->settled, address, 0, err) : tp_fail_memory(err));
    return add_note(job, (tp_pass_note){job->pass, graph, node, true, form}, err);
}

int tp_pass_left(tp_pass_job *job, const tp_tf_graph *graph, const tp_node *node, const char *condition,
                 tp_error *err)
{
    return add_note(job, (tp_pass_note){job->pass, graph, node, false, condition}, err);
}

bool tp_pass_has_rewritten(const tp_pass_job *job, const tp_node *node)
{
    return tp_map_find(&job->settled, (tp_string){(const char *)&node, sizeof node}, NULL);
}

bool tp_pass_may_run_on_cpu(const tp_node *node)
{
    const char *device = tp_tf_device(node).data;
    return strstr(device, "device:CPU") ||
           !(strstr(device, "device:") || strstr(device, "/gpu:") || strstr(device, "/GPU:"));
}
