#include "package/helper/hints.h"

#include <math.h>

#include "format/onnx/dataflow.h"
#include "kernel/kernels.h"
#include "run/onnx/halves.h"

#define KEEP_VALUES \
    " Cast Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze "

enum {
    MOST_THRESHOLDS = 4 /* each costs up to ten runs */
};

static bool is_known(const tp_trial_hints *hints, tp_threshold threshold)
{
    for (const tp_threshold *known = hints->thresholds.items; known != TP_END(&hints->thresholds); known++)
        if (known->value == threshold.value && strcmp(known->input, threshold.input) == 0)
            return true;
    return false;
}

static int add_threshold(tp_arena *arena, const tp_onnx_node *test, size_t side, tp_trial_hints *hints,
                         tp_error *err)
{
    const tp_onnx_value *input = tp_onnx_look_back(tp_onnx_input(test, side), KEEP_VALUES);
    const tp_onnx_value *bound = tp_onnx_look_back(tp_onnx_input(test, 1 - side), KEEP_VALUES);
    const tp_tensor *constant = bound ? tp_onnx_values(bound->tensor) : NULL;
    if (!input || !input->is_input || input->tensor || input->scope->parent || !constant ||
        constant->count != 1 || !tp_kernels_get()->decode[constant->type])
        return 0;
    tp_threshold threshold = {tp_arena_strdup(arena, input->name), 0};
    TP_TRY(threshold.input ? tp_tensor_get_floats(constant, 0, 1, &threshold.value, err)
                           : tp_fail_memory(err));
    if (!isfinite(threshold.value) || hints->thresholds.count == MOST_THRESHOLDS ||
        is_known(hints, threshold))
        return 0;
    return TP_PUSH(arena, &hints->thresholds, err, threshold);
}

static bool quantizes(const tp_onnx_node *node)
{
    const char *name = tp_onnx_operator(node->proto);
    return strstr(name, "Quantize") || strstr(name, "Bits") || strstr(name, "Bnb4");
}

int tp_find_trial_hints(tp_arena *arena, tp_onnx *onnx, tp_trial_hints *hints, tp_error *err)
{
    tp_dataflow flow;
    TP_TRY(tp_dataflow_read(onnx, onnx->graph, &flow, err));
    *hints = (tp_trial_hints){.rounds = tp_onnx_has_halves(&flow)};
    for (size_t i = 0; i < flow.nodes.count; i++) {
        const tp_onnx_node *node = flow.nodes.items[i];
        hints->rounds |= quantizes(node);
        if (!tp_onnx_is(node, " Equal Greater GreaterOrEqual Less LessOrEqual "))
            continue;
        TP_TRY(add_threshold(arena, node, 0, hints, err));
        TP_TRY(add_threshold(arena, node, 1, hints, err));
    }
    tp_arena_free(flow.scratch);
    return 0;
}
