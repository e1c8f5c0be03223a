#include "quantize/tflite/fake_quantize.h"

#include "format/tflite/operator_rules.h"
#include "run/interpreter/rounding.h"

int tp_fake_quant_plan(tp_arena *arena, const tp_net_node *node, const tp_circle_operator *op,
                       tp_fake_quant *layer, tp_error *err)
{
    *layer = (tp_fake_quant){op, TP_NEW_ARRAY(arena, const tp_tensor *, op->inputs.count), 0};
    if (!layer->constants)
        return tp_fail_memory(err);
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tp_circle_tensor *tensor = op->inputs.items[i];
        if (!tp_circle_has_grid(tensor))
            continue;
        if (tensor->data)
            TP_TRY(tp_circle_dequantize(arena, tensor, &layer->constants[i], err));
        layer->floats += tensor->data ? tensor->data->count : node->in[i]->count;
    }
    return 0;
}

int tp_fake_quant_run(const tp_fake_quant *layer, tp_net_call *call, float *room, tp_worker *worker,
                      tp_error *err)
{
    const tp_net_node *node = call->node;
    for (size_t i = 0; i < layer->op->inputs.count; i++) {
        const tp_circle_tensor *tensor = layer->op->inputs.items[i];
        if (!tp_circle_has_grid(tensor))
            continue;
        size_t count = tensor->data ? layer->constants[i]->count : node->in[i]->count;
        if (tensor->data)
            TP_TRY(tp_tensor_read_floats(layer->constants[i], 0, count, room, worker, err));
        else
            tp_net_round(tensor, call->in[i], room, count);
        call->in[i] = room;
        room += count;
    }
    tp_net_execute(call, true);
    for (size_t i = 0; i < node->out_count; i++) {
        const tp_circle_tensor *tensor = layer->op->outputs.items[i];
        if (tp_circle_has_grid(tensor))
            tp_net_round(tensor, call->out[i], call->out[i], node->out[i]->count);
    }
    return 0;
}
