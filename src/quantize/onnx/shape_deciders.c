/* Which nodes' values decide a shape, as a voice's durations decide the length of its sound. */
#include "quantize/onnx/job.h"

static bool sets_shape(const tp_onnx_node *node, size_t slot)
{
    return tp_onnx_is(node, " ConstantOfShape NonMaxSuppression NonZero Range Unique ") ||
           (slot > 0 && tp_onnx_is(node, " Compress Expand Pad Reshape Resize Slice Tile TopK "));
}

/* Whether the inputs' values reach the node, and not only their shapes. `varies` has the earlier nodes. */
static bool varies_with_inputs(const tp_onnx_node *node, const bool *varies)
{
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const tp_onnx_value *input = node->inputs.items[slot];
        if (input && !input->weight && (!input->producer || varies[input->producer->index]))
            return !tp_onnx_is(node, " Shape Size ");
    }
    return false;
}

bool *tp_onnx_shape_deciders(const tp_dataflow *flow)
{
    bool *varies = TP_NEW_ARRAY(flow->scratch, bool, flow->nodes.count);
    bool *decides = TP_NEW_ARRAY(flow->scratch, bool, flow->nodes.count);
    if (!varies || !decides)
        return NULL;
    for (size_t i = 0; i < flow->nodes.count; i++)
        varies[i] = varies_with_inputs(flow->nodes.items[i], varies);
    for (size_t i = flow->nodes.count; i-- > 0;) {
        const tp_onnx_node *node = flow->nodes.items[i];
        for (size_t slot = 0; slot < node->inputs.count; slot++) {
            const tp_onnx_value *input = node->inputs.items[slot];
            if (input && input->producer && (decides[i] || sets_shape(node, slot)))
                decides[input->producer->index] = varies[input->producer->index];
        }
    }
    return decides;
}
