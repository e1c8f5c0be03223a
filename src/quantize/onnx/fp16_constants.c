#include "quantize/onnx/fp16_constants.h"

#include <math.h>

#include "base/checked.h"

enum {
    CHUNK_VALUES = 2048,
    LARGEST_SETTING = 8,
    ATTRIBUTE_KIND_TENSOR = 4
};

/* Infinities are at home in masks, so they are left out of the error. */
static int measure_with_infinities(const tp_weight_plan *weight_plan, float *exact, float *rounded,
                                   size_t count, tp_error_sums *sums, tp_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (isnan(exact[i]))
            return tp_weight_plan_refuse(weight_plan, exact[i], err);
        if (isinf(exact[i]))
            exact[i] = rounded[i] = 0;
    }
    tp_kernels_get()->squared_error(exact, rounded, NULL, count, sums);
    return 0;
}

static int measure(const tp_weight_plan *weight_plan, float *exact, const void *halves, size_t count,
                   tp_error_sums *sums, tp_error *err)
{
    float rounded[CHUNK_VALUES];
    tp_error_sums before = *sums;
    tp_kernels_get()->decode[TP_TYPE_F16](halves, rounded, count);
    tp_tally_observe(weight_plan->meter.tally, exact, rounded, count);
    tp_kernels_get()->squared_error(exact, rounded, NULL, count, sums);
    if (isfinite(sums->signal))
        return 0;
    *sums = before;
    return measure_with_infinities(weight_plan, exact, rounded, count, sums, err);
}

static int read_halves(const tp_tensor *tensor, uint64_t first, size_t count, void *dst, tp_worker *worker,
                       tp_error *err)
{
    tp_weight_plan *weight_plan = (tp_weight_plan *)tensor->state;
    size_t padded = tp_round_up(count, TP_STRIP_WIDTH);
    float *values = tp_worker_scratch(worker, padded * sizeof *values);
    TP_TRY(values ? tp_tensor_read(tensor->input, first, count, values, worker, err) : tp_fail_memory(err));
    memset(values + count, 0, (padded - count) * sizeof *values);
    tp_error_sums sums = {0, 0};
    for (size_t done = 0; done < count; done += CHUNK_VALUES) {
        size_t length = tp_min(CHUNK_VALUES, count - done);
        char *halves = (char *)dst + 2 * done;
        if (tp_kernels_get()->clamp_to_half(values + done, tp_round_up(length, TP_STRIP_WIDTH)))
            return tp_fail(err, TP_ERR_UNSUPPORTED, "float16 cannot hold its values; keep it with --exclude");
        tp_kernels_get()->encode[TP_TYPE_F16](values + done, NULL, halves, length);
        if (weight_plan)
            TP_TRY(measure(weight_plan, values + done, halves, length, &sums, err));
    }
    if (weight_plan)
        tp_meter_add_sums(&weight_plan->meter, sums);
    return 0;
}

int tp_fp16_tensor(tp_arena *arena, const tp_tensor *source, tp_weight_plan *weight_plan,
                   const tp_tensor **tensor, tp_error *err)
{
    return tp_tensor_elementwise(arena, source, TP_TYPE_F16, (tp_producer){read_halves, .state = weight_plan},
                                 tensor, err);
}

static int set_value(tp_arena *arena, tp_message *proto, const tp_shape *shape, const void *data,
                     tp_message **tensor, tp_error *err)
{
    const tp_tensor *values;
    tp_message *attribute;
    const char *name = tp_message_string_at(proto, ONNX_NODE_OUTPUT, 0).data;
    TP_TRY(tp_tensor_of_memory(arena, name, TP_TYPE_F32, shape, data, &values, err));
    TP_TRY(tp_onnx_new_tensor(arena, values, tensor, err));
    tp_message_remove(proto, ONNX_NODE_ATTRIBUTE);
    TP_TRY(tp_message_add_child(arena, proto, ONNX_NODE_ATTRIBUTE, &attribute, err));
    TP_TRY(tp_message_add_string(arena, attribute, ONNX_ATTRIBUTE_NAME, tp_string_of("value"), err));
    TP_TRY(
        tp_message_set_children(arena, attribute, ONNX_ATTRIBUTE_TENSOR, &(tp_messages){tensor, 1, 1}, err));
    return tp_message_add_int(arena, attribute, ONNX_ATTRIBUTE_TYPE, ATTRIBUTE_KIND_TENSOR, err);
}

int tp_fp16_spell_out(tp_arena *arena, tp_onnx_node *node, tp_error *err)
{
    static const float zero = 0;
    tp_onnx_value *value = node->outputs.count == 1 ? node->outputs.items[0] : NULL;
    const tp_message *one = tp_onnx_attribute(node->proto, "value_float");
    const tp_message *many = tp_onnx_attribute(node->proto, "value_floats");
    tp_message *tensor;
    if (value && tp_onnx_is(node, " ConstantOfShape ") && !tp_onnx_attribute(node->proto, "value"))
        return set_value(arena, node->proto, &(tp_shape){1, {1}}, &zero, &tensor, err);
    if (!value || !(one || many) || !tp_onnx_is(node, " Constant "))
        return 0;
    tp_numbers numbers = {0};
    TP_TRY(one ? TP_PUSH(arena, &numbers, err, (uint64_t)tp_message_int(one, ONNX_ATTRIBUTE_FLOAT))
               : tp_message_numbers(arena, many, ONNX_ATTRIBUTE_FLOATS, &numbers, err));
    uint32_t *bits = TP_NEW_ARRAY(arena, uint32_t, numbers.count + 1);
    if (!bits)
        return tp_fail_memory(err);
    for (size_t i = 0; i < numbers.count; i++)
        bits[i] = (uint32_t)numbers.items[i];
    value->weight = value;
    return set_value(arena, node->proto, &(tp_shape){!one, {numbers.count}}, bits, &value->tensor, err);
}

int tp_fp16_is_setting(const tp_tensor *values, bool *is_setting, tp_error *err)
{
    float numbers[LARGEST_SETTING];
    *is_setting = values->count <= LARGEST_SETTING;
    if (!*is_setting || values->type != TP_TYPE_F32)
        return 0;
    TP_TRY(tp_tensor_get_floats(values, 0, values->count, numbers, err));
    for (size_t i = 0; i < values->count; i++)
        *is_setting &= numbers[i] == 0 || (fabsf(numbers[i]) >= 0x1p-24F && fabsf(numbers[i]) <= 65504);
    return 0;
}
