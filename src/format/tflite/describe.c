/* What `inspect` tells of the graph. */
#include "format/tflite/schema.h"

#include "format/operator_counts.h"

static const char *type_name(const tp_circle_tensor *tensor)
{
    return tensor->type == TP_TYPE_NONE ? "OTHER" : tp_type_name(tensor->type);
}

static void put_edges(tp_json_writer *json, const char *key, const tp_circle_tensors *edges)
{
    tp_json_begin_array(tp_json_put_key(json, key));
    for (size_t i = 0; i < edges->count; i++) {
        const tp_circle_tensor *tensor = edges->items[i];
        const tp_circle_quantization *q = &tensor->quantization;
        tp_json_begin_object(json);
        tp_json_put_text(tp_json_put_key(json, "name"), tensor->name);
        tp_json_put_text(tp_json_put_key(json, "type"), type_name(tensor));
        tp_json_begin_array(tp_json_put_key(json, "shape"));
        for (unsigned axis = 0; axis < tensor->shape.rank; axis++)
            tp_json_put_i64(json, tensor->dynamic >> axis & 1 ? -1 : (int64_t)tensor->shape.dims[axis]);
        tp_json_end_array(json);
        if (q->scale.count) {
            tp_json_put_float(tp_json_put_key(json, "scale"), q->scale.items[0]);
            tp_json_put_i64(tp_json_put_key(json, "zero_point"), q->zero_point_count ? q->zero_points[0] : 0);
        }
        tp_json_end_object(json);
    }
    tp_json_end_array(json);
}

static void put_signatures(tp_json_writer *json, const tp_circle *circle)
{
    tp_fb_field signatures = tp_fb_get(circle->table, MODEL_SIGNATURES, TP_FB_TABLES);
    tp_json_begin_array(tp_json_put_key(json, "signatures"));
    for (size_t i = 0; i < signatures.count; i++)
        tp_json_put_text(json, tp_fb_get(signatures.tables[i], SIGNATURE_KEY, TP_FB_STRING).data);
    tp_json_end_array(json);
}

static int count_quantization(tp_arena *arena, tp_operator_counts *t, const tp_circle_tensor *tensor,
                              tp_error *err)
{
    const tp_circle_quantization *q = &tensor->quantization;
    const char *role = tensor->data ? "constants" : "activations";
    if (tp_circle_is_quantized(tensor)) {
        const char *grain = q->scale.count > 1 ? "channel" : q->scale.count ? "tensor" : "block";
        return tp_operator_counts_add(
            arena, t, tp_arena_printf(arena, "%s %s, per %s", type_name(tensor), role, grain), err);
    }
    if (q->scale.count || q->min.count)
        return tp_operator_counts_add(
            arena, t,
            tp_arena_printf(arena, "%s %s, %s", type_name(tensor), role,
                            q->scale.count ? "rounded to a grid" : "with a recorded range"),
            err);
    return 0;
}

int tp_circle_describe(const tp_model *model, tp_json_writer *json, tp_error *err)
{
    const tp_circle *circle = tp_circle_of(model);
    if (!circle)
        return 0;
    tp_arena *arena = model->arena;
    tp_operator_counts operators = {0}, quantization = {0};
    for (const tp_circle_graph *graph = circle->graphs; graph < circle->graphs + circle->graph_count;
         graph++) {
        for (size_t i = 0; i < graph->operators.count; i++) {
            tp_label name = tp_circle_operator_name(graph->operators.items[i]);
            TP_TRY(tp_operator_counts_add(arena, &operators, tp_arena_strdup(arena, name.text), err));
        }
        for (size_t i = 0; i < graph->tensors.count; i++)
            TP_TRY(count_quantization(arena, &quantization, graph->tensors.items[i], err));
    }
    put_edges(json, "inputs", &circle->graphs->inputs);
    put_edges(json, "outputs", &circle->graphs->outputs);
    tp_operator_counts_put(&operators, tp_json_put_key(json, "operators"));
    tp_operator_counts_put(&quantization, tp_json_put_key(json, "quantization"));
    put_signatures(json, circle);
    tp_json_put_u64(tp_json_put_key(json, "subgraphs"), circle->graph_count);
    return 0;
}
