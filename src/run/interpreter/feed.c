#include "run/interpreter/feed.h"

#include "kernel/kernels.h"

tp_port tp_net_port(const tp_circle *circle, const tp_circle_tensor *tensor)
{
    tp_port port = {tensor->name, tp_circle_signature_name(circle, tensor), tensor->type, .has_rank = true,
                    .rank = tensor->shape.rank};
    for (unsigned i = 0; i < port.rank; i++)
        port.dims[i] = (int64_t)tensor->shape.dims[i];
    return port;
}

int tp_net_open_samples(tp_arena *arena, const tp_calibration_options *options, const tp_circle *circle,
                        tp_outputs *outputs, const tp_context *context, tp_samples *samples, tp_error *err)
{
    const tp_circle_tensors *tensors = &circle->graphs->inputs;
    tp_ports inputs = {0};
    for (size_t i = 0; i < tensors->count; i++)
        TP_TRY(TP_PUSH(arena, &inputs, err, tp_net_port(circle, tensors->items[i])));
    return tp_samples_open(arena, options, &inputs, outputs, context, samples, err);
}

int tp_net_feed(const tp_net *net, const tp_array *inputs, tp_worker *worker, tp_net_session *session,
                tp_error *err)
{
    TP_TRY(tp_net_session_init(session, net, worker, err));
    for (size_t i = 0; i < net->graph->inputs.count; i++) {
        float *dst = tp_net_data(session, &net->values[net->graph->inputs.items[i]->index]);
        tp_kernels_get()->decode[inputs[i].type](inputs[i].data, dst, inputs[i].count);
    }
    return 0;
}

int tp_samples_load(const tp_samples *samples, uint64_t sample, const tp_net *net, tp_worker *worker,
                    tp_net_session *session, tp_error *err)
{
    tp_arena arena = {0};
    const tp_array *inputs;
    int status = tp_samples_read(samples, sample, &arena, &inputs, worker, err);
    if (status == 0)
        status = tp_net_feed(net, inputs, worker, session, err);
    tp_arena_free(&arena);
    return status;
}
