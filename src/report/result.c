#include "report/result.h"

#include "base/memory.h"

typedef struct listed_model {
    tp_quantized_model model;
    TP_VECTOR(tp_quantized_tensor) tensors;
} listed_model;

struct tp_quantize_result {
    tp_arena arena;
    TP_VECTOR(listed_model) models;
};

int tp_quantize_result_new(tp_quantize_result **result, tp_error *err)
{
    *result = tp_calloc(1, sizeof **result);
    return *result ? 0 : tp_fail_memory(err);
}

void tp_quantize_result_free(tp_quantize_result *result)
{
    if (result)
        tp_arena_free(&result->arena);
    tp_free(result);
}

int tp_quantize_result_hand_over(tp_quantize_result *made, int status, tp_quantize_result **result)
{
    if (result)
        *result = status < 0 ? NULL : made;
    if (!result || status < 0)
        tp_quantize_result_free(made);
    return status;
}

int tp_quantize_result_add_model(tp_quantize_result *result, const tp_quantized_model *model, tp_error *err)
{
    listed_model copy = {.model = *model};
    copy.model.path = tp_arena_strdup(&result->arena, model->path);
    copy.model.label = tp_arena_strdup(&result->arena, model->label);
    copy.model.tensor_count = 0;
    if (!copy.model.path || !copy.model.label)
        return tp_fail_memory(err);
    return TP_PUSH(&result->arena, &result->models, err, copy);
}

int tp_quantize_result_add_tensor(tp_quantize_result *result, const tp_quantized_tensor *tensor,
                                  tp_error *err)
{
    listed_model *last = &result->models.items[result->models.count - 1];
    tp_quantized_tensor copy = *tensor;
    copy.name = tp_arena_strdup(&result->arena, tensor->name);
    copy.shape = tp_arena_copy(&result->arena, tensor->shape, tensor->rank * sizeof *tensor->shape);
    copy.note = tensor->note ? tp_arena_strdup(&result->arena, tensor->note) : NULL;
    if (!copy.name || !copy.shape || (tensor->note && !copy.note))
        return tp_fail_memory(err);
    TP_TRY(TP_PUSH(&result->arena, &last->tensors, err, copy));
    last->model.tensor_count++;
    return 0;
}

size_t tp_quantize_result_count(const tp_quantize_result *result)
{
    return result->models.count;
}

const tp_quantized_model *tp_quantize_result_model(const tp_quantize_result *result, size_t model)
{
    return model < result->models.count ? &result->models.items[model].model : NULL;
}

const tp_quantized_tensor *tp_quantize_result_tensor(const tp_quantize_result *result, size_t model,
                                                     size_t tensor)
{
    const listed_model *listed = model < result->models.count ? &result->models.items[model] : NULL;
    return listed && tensor < listed->tensors.count ? &listed->tensors.items[tensor] : NULL;
}
