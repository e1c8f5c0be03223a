#include "quantize/onnx/builder.h"

#include "tensor/cast.h"

static const char *new_name(tp_builder *b, const char *suffix)
{
    const char *name = b->status == 0 && suffix ? tp_dataflow_new_name(b->flow, b->stem, suffix) : NULL;
    if (!name && b->status == 0)
        b->status = tp_fail_memory(b->err);
    return name ? name : "";
}

static int import_domain(const tp_builder *b, const char *domain)
{
    tp_message *opset;
    if (!*domain || tp_onnx_opset(b->flow->onnx, domain))
        return 0;
    TP_TRY(tp_message_add_child(b->flow->arena, b->flow->onnx->root, ONNX_MODEL_OPSET, &opset, b->err));
    TP_TRY(tp_message_add_string(b->flow->arena, opset, ONNX_OPSET_DOMAIN, tp_string_of(domain), b->err));
    return tp_message_add_int(b->flow->arena, opset, ONNX_OPSET_VERSION, 1, b->err);
}

static int add_node(tp_builder *b, const char *domain, const char *name, const char *const *inputs,
                    const char *output)
{
    tp_arena *arena = b->flow->arena;
    TP_TRY(import_domain(b, domain));
    TP_TRY(tp_onnx_new_node(arena, domain, name, inputs, output, &b->last, b->err));
    return TP_PUSH(b->flow->scratch, b->nodes, b->err, b->last);
}

const char *tp_build_node(tp_builder *b, const char *domain, const char *name, const char *const *inputs)
{
    const char *output = new_name(b, tp_arena_printf(b->flow->arena, "/%s", name));
    if (b->status == 0)
        b->status = add_node(b, domain, name, inputs, output);
    return output;
}

const char *tp_build_cast(tp_builder *b, const char *input, tp_type type)
{
    const char *output = tp_build(b, "Cast", input);
    tp_build_attribute(b, "to", tp_onnx_element_code(type));
    return output;
}

static int add_scalar(const tp_builder *b, const char *name, float value, tp_type type)
{
    tp_arena *arena = b->flow->arena;
    const float *kept = tp_arena_copy(arena, &value, sizeof value);
    const tp_tensor *values;
    tp_message *tensor;
    TP_TRY(kept ? tp_tensor_of_memory(arena, name, TP_TYPE_F32, &(tp_shape){0}, kept, &values, b->err)
                : tp_fail_memory(b->err));
    TP_TRY(tp_tensor_cast(arena, values, type, NULL, &values, b->err));
    TP_TRY(tp_onnx_new_tensor(arena, values, &tensor, b->err));
    return TP_PUSH(b->flow->scratch, &b->scope->initializers, b->err, tensor);
}

const char *tp_build_scalar(tp_builder *b, const char *suffix, float value, tp_type type)
{
    const char *name = new_name(b, suffix);
    if (b->status == 0)
        b->status = add_scalar(b, name, value, type);
    return name;
}

void tp_build_attribute(tp_builder *b, const char *name, int64_t value)
{
    if (b->status == 0)
        b->status = tp_onnx_set_attribute_int(b->flow->arena, b->last, name, value, b->err);
}

const char *tp_build_output(tp_builder *b, const char *suffix)
{
    const char *name = new_name(b, suffix);
    if (b->status == 0)
        b->status =
            tp_message_add_string(b->flow->arena, b->last, ONNX_NODE_OUTPUT, tp_string_of(name), b->err);
    return name;
}

int tp_build_finish(tp_builder *b, const char *output)
{
    TP_TRY(b->status);
    return tp_message_set_string(b->flow->arena, b->last, ONNX_NODE_OUTPUT, tp_string_of(output), b->err);
}
