/* What one of the two formats cannot say, or would take to mean something else. */
#include "format/tflite/schema.h"

#include "format/tflite/operator_rules.h"

enum {
    MAX_REASONS = 20,
    LAST_SHARED_TYPE = 17,
    WEIGHTS_FORMAT_SLOT = 1,
    SHUFFLED_16X1 = 127,
};

typedef struct checker {
    const tp_circle *circle;
    bool to_circle;
    size_t reasons;
    tp_error *err;
} checker;

static void refuse(checker *c, const char *kind, const char *name, const char *reason)
{
    if (c->reasons == 0)
        tp_error_set(c->err, TP_ERR_UNSUPPORTED, "%s: %s cannot express this model; write it as .%s",
                     c->circle->source->name, c->to_circle ? "circle" : "TFLite",
                     c->to_circle ? "tflite" : "circle");
    if (c->reasons++ < MAX_REASONS)
        tp_error_add_line(c->err, "%s '%s': %s", kind, name, reason);
}

static void check_tensor(checker *c, const tp_circle_tensor *tensor)
{
    int code = (int)tp_fb_signed(tensor->table, TENSOR_TYPE, 0);
    bool has_type = tensor->type == TP_TYPE_NONE ? code >= 0 && code <= LAST_SHARED_TYPE
                                                 : tp_circle_type_code(tensor->type, c->to_circle, &code);
    if (!has_type)
        refuse(c, tensor->type == TP_TYPE_NONE ? "tensor" : tp_type_name(tensor->type), tensor->name,
               "the other format lacks its type");
    if (tp_fb_unsigned(tensor->table, TENSOR_DIALECT))
        refuse(c, "tensor", tensor->name,
               c->to_circle ? "its values are in another file" : "it is compressed");
    const tp_fb_table *quantization = tp_fb_get(tensor->table, TENSOR_QUANTIZATION, TP_FB_TABLE).table;
    if (tp_fb_unsigned(quantization, QUANT_DETAILS_TYPE) > DETAILS_CUSTOM)
        refuse(c, "tensor", tensor->name,
               c->to_circle ? "it is quantized blockwise" : "it is quantized as MX");
}

static bool differ_in_scale(const tp_circle_tensor *a, const tp_circle_tensor *b)
{
    return a && b && tp_circle_is_quantized(a) && a->quantization.scale.count &&
           b->quantization.scale.count && a->quantization.scale.items[0] != b->quantization.scale.items[0];
}

/* LiteRT refuses some of ONE's quantization, and computes wrong numbers from some more. */
static const char *why_not_litert(const tp_circle_operator *op)
{
    const tp_circle_tensor *second = tp_circle_input(op, 1);
    bool is_quantized = second && tp_circle_is_quantized(second);
    bool per_channel = is_quantized && second->quantization.scale.count > 1;
    switch (op->code) {
    case TP_OP_FULLY_CONNECTED:
    case TP_OP_CONV_2D:
    case TP_OP_DEPTHWISE_CONV_2D:
    case TP_OP_TRANSPOSE_CONV:
        if (op->code == TP_OP_FULLY_CONNECTED &&
            tp_fb_signed(op->options, WEIGHTS_FORMAT_SLOT, 0) == SHUFFLED_16X1)
            return "its weights are shuffled 16x1";
        if (is_quantized && second->type == TP_TYPE_I16)
            return "LiteRT has no int16 weights";
        return per_channel && second->type == TP_TYPE_U8 ? "LiteRT has no per-channel uint8 weights" : NULL;
    case TP_OP_PRELU:
        return per_channel ? "LiteRT has no per-channel alpha" : NULL;
    case TP_OP_AVERAGE_POOL_2D:
    case TP_OP_MAX_POOL_2D:
    case TP_OP_PAD:
        return op->outputs.count && differ_in_scale(tp_circle_input(op, 0), op->outputs.items[0])
                   ? "LiteRT needs one scale for its input and its output"
                   : NULL;
    default:
        return op->code < 0 ? "only circle has this operator" : NULL;
    }
}

int tp_circle_check_target(const tp_circle *circle, bool to_circle, tp_error *err)
{
    checker c = {circle, to_circle, 0, err};
    for (const tp_circle_graph *graph = circle->graphs; graph < circle->graphs + circle->graph_count;
         graph++) {
        for (size_t i = 0; to_circle != circle->is_circle && i < graph->tensors.count; i++)
            check_tensor(&c, graph->tensors.items[i]);
        for (size_t i = 0; !to_circle && i < graph->operators.count; i++) {
            const tp_circle_operator *op = graph->operators.items[i];
            const char *reason = why_not_litert(op);
            if (reason)
                refuse(&c, tp_circle_operator_name(op).text, tp_circle_layer_name(op), reason);
        }
    }
    if (c.reasons > MAX_REASONS)
        tp_error_add_line(err, "and %zu more", c.reasons - MAX_REASONS);
    return c.reasons ? TP_ERR_UNSUPPORTED : 0;
}
