#include "run/interpreter/kernel.h"

#include <math.h>

#include "format/tflite/operator_rules.h"
#include "run/interpreter/rounding.h"

static inline float clamped(float x, float low, float high)
{
    x = x < low ? low : x;
    return x > high ? high : x;
}

static void clamp_all(float *values, size_t count, float low, float high)
{
    size_t at = 0;
    for (; at + TP_LANES <= count; at += TP_LANES)
        for (size_t lane = 0; lane < TP_LANES; lane++)
            values[at + lane] = clamped(values[at + lane], low, high);
    for (; at < count; at++)
        values[at] = clamped(values[at], low, high);
}

static void apply_activation(int activation, float *values, size_t count)
{
    static const float limits[][2] = {
        [TP_FUSED_RELU] = {0, INFINITY}, [TP_FUSED_RELU_N1_TO_1] = {-1, 1}, [TP_FUSED_RELU6] = {0, 6}};
    if (activation == TP_FUSED_TANH)
        for (size_t i = 0; i < count; i++)
            values[i] = tanhf(values[i]);
    else if (activation != TP_FUSED_NONE)
        clamp_all(values, count, limits[activation][0], limits[activation][1]);
}

/* Gives casts, integer divisions and quantized tensors their meaning. */
static void fit_to_type(const tp_circle_tensor *tensor, float *values, size_t count)
{
    if (tp_net_is_rounded(tensor))
        tp_net_round(tensor, values, values, count);
    else if (tp_type_is_integer(tensor->type) && !tp_circle_has_grid(tensor))
        for (size_t i = 0; i < count; i++)
            values[i] = tensor->type == TP_TYPE_BOOL ? (float)(values[i] != 0) : truncf(values[i]);
}

void tp_net_execute(tp_net_call *call, bool activate)
{
    const tp_net_node *node = call->node;
    if (node->out_count == 1 && node->out[0]->count == 0)
        return;
    if (node->hybrid.length) {
        float *rounded = call->scratch + node->scratch - node->in[node->hybrid.input]->count;
        tp_net_round_hybrid(node, call->in[node->hybrid.input], rounded);
        call->in[node->hybrid.input] = rounded;
    }
    node->kernel->run(call);
    if (activate)
        apply_activation(node->activation, call->out[0], node->out[0]->count);
    for (size_t i = 0; i < node->out_count; i++)
        fit_to_type(node->out[i]->tensor, call->out[i], node->out[i]->count);
}

int tp_net_call_init(tp_net_call *call, const tp_net *net, tp_worker *worker, tp_error *err)
{
    *call = (tp_net_call){0};
    call->in = tp_worker_scratch(worker, net->widest * sizeof(float *));
    call->out = tp_worker_scratch(worker, net->widest * sizeof(float *));
    call->scratch = tp_worker_scratch(worker, net->scratch * sizeof(float));
    return call->in && call->out && call->scratch ? 0 : tp_fail_memory(err);
}

int tp_net_session_init(tp_net_session *session, const tp_net *net, tp_worker *worker, tp_error *err)
{
    session->net = net;
    session->memory = tp_worker_scratch(worker, net->memory * sizeof(float));
    session->streamed = tp_worker_scratch(worker, net->streamed * sizeof(float));
    session->worker = worker;
    return session->memory && session->streamed ? tp_net_call_init(&session->call, net, worker, err)
                                                : tp_fail_memory(err);
}

float *tp_net_data(const tp_net_session *session, const tp_net_value *value)
{
    return value->constant ? (float *)value->constant
                           : session->memory + session->net->block_offsets[value->block];
}

static int find_inputs(tp_net_session *session, const tp_net_node *node, tp_error *err)
{
    float *room = session->streamed;
    for (size_t i = 0; i < tp_max(node->in_count, TP_NET_MIN_INPUTS); i++) {
        const tp_net_value *value = node->in[i];
        if (value && value->is_streamed) {
            TP_TRY(tp_tensor_read_floats(value->data, 0, value->count, room, session->worker, err));
            session->call.in[i] = room;
            room += value->count;
        } else {
            session->call.in[i] = value ? tp_net_data(session, value) : NULL;
        }
    }
    return 0;
}

int tp_net_walk(tp_net_session *session, tp_net_step step, void *user, tp_error *err)
{
    const tp_net *net = session->net;
    tp_net_call *call = &session->call;
    for (const tp_net_node *node = net->nodes; node < net->nodes + net->node_count; node++) {
        call->node = node;
        TP_TRY(find_inputs(session, node, err));
        for (size_t i = 0; i < node->out_count; i++)
            call->out[i] = tp_net_data(session, node->out[i]);
        TP_TRY(step(user, call, err));
    }
    return 0;
}

typedef struct observer {
    tp_net_observer observe;
    void *user;
} observer;

static int run_and_observe(void *user, tp_net_call *call, tp_error *err)
{
    const observer *o = user;
    if (!call->node->is_folded)
        tp_net_execute(call, true);
    if (call->problem)
        return tp_circle_blame(call->node->op, tp_fail_input(err, "%s", call->problem), err);
    return o->observe(o->user, call, err);
}

int tp_net_run(tp_net_session *session, tp_net_observer observe, void *user, tp_error *err)
{
    return tp_net_walk(session, run_and_observe, &(observer){observe, user}, err);
}
