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

static int add_constant(const tp_builder *b, const char *name, const tp_tensor *values)
{
    tp_message *tensor;
    TP_TRY(tp_tensor_rename(b->flow->arena, values, name, &values, b->err));
    TP_TRY(tp_onnx_new_tensor(b->flow->arena, values, &tensor, b->err));
    return TP_PUSH(b->flow->scratch, &b->scope->initializers, b->err, tensor);
}

const char *tp_build_constant(tp_builder *b, const char *suffix, const tp_tensor *values)
{
    const char *name = new_name(b, suffix);
    if (b->status == 0)
        b->status = add_constant(b, name, values);
    return name;
}

const char *tp_build_vector(tp_builder *b, const char *suffix, tp_type type, const void *values, size_t count)
{
    const tp_tensor *vector = NULL;
    if (b->status == 0)
        b->status = tp_tensor_of_memory(b->flow->arena, suffix, type, &(tp_shape){1, {count}}, values,
                                        &vector, b->err);
    return tp_build_constant(b, suffix, vector);
}

static int make_scalar(const tp_builder *b, const char *name, float value, tp_type type,
                       const tp_tensor **scalar)
{
    tp_arena *arena = b->flow->arena;
    tp_type kept_type = type == TP_TYPE_U8 ? type : TP_TYPE_F32;
    const void *kept = type == TP_TYPE_U8 ? tp_arena_copy(arena, &(uint8_t){(uint8_t)value}, 1)
                                          : tp_arena_copy(arena, &value, sizeof value);
    TP_TRY(kept ? tp_tensor_of_memory(arena, name, kept_type, &(tp_shape){0}, kept, scalar, b->err)
                : tp_fail_memory(b->err));
    return tp_tensor_cast(arena, *scalar, type, NULL, scalar, b->err);
}

const char *tp_build_scalar(tp_builder *b, const char *suffix, float value, tp_type type)
{
    const tp_tensor *scalar = NULL;
    if (b->status == 0)
        b->status = make_scalar(b, suffix, value, type, &scalar);
    return tp_build_constant(b, suffix, scalar);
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
