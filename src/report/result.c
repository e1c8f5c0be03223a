#include "report/result.h"

#include "base/memory.h"
#include "metric/error.h"

typedef struct listed_model {
    tp_quantized_model model;
    TP_VECTOR(tp_quantized_tensor) tensors;
    TP_VECTOR(tp_quantized_layer) layers;
    tp_names float_nodes;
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

/* Gives `measured` texts and items of its own. */
static bool keep_measured(tp_arena *arena, tp_measured_outputs *measured)
{
    if (measured->count == 0)
        return true;
    tp_measured_output *items = tp_arena_copy(arena, measured->items, measured->count * sizeof *items);
    measured->items = items;
    for (size_t i = 0; i < measured->count; i++)
        if (!items || !(items[i].name = tp_arena_strdup(arena, items[i].name)))
            return false;
    return !measured->problem || (measured->problem = tp_arena_strdup(arena, measured->problem));
}

int tp_quantize_result_add_model(tp_quantize_result *result, const tp_quantized_model *model, tp_error *err)
{
    listed_model copy = {.model = *model};
    copy.model.path = tp_arena_strdup(&result->arena, model->path);
    copy.model.label = tp_arena_strdup(&result->arena, model->label);
    copy.model.tensor_count = copy.model.layer_count = copy.model.float_node_count = 0;
    if (!copy.model.path || !copy.model.label || !keep_measured(&result->arena, &copy.model.measured))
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

int tp_quantize_result_add_layer(tp_quantize_result *result, const tp_quantized_layer *layer, tp_error *err)
{
    listed_model *last = &result->models.items[result->models.count - 1];
    tp_quantized_layer copy = *layer;
    copy.name = tp_arena_strdup(&result->arena, layer->name);
    copy.operation = tp_arena_strdup(&result->arena, layer->operation);
    TP_TRY(copy.name && copy.operation ? TP_PUSH(&result->arena, &last->layers, err, copy)
                                       : tp_fail_memory(err));
    last->model.layer_count++;
    return 0;
}

int tp_quantize_result_add_float_nodes(tp_quantize_result *result, const tp_names *nodes, tp_error *err)
{
    listed_model *last = &result->models.items[result->models.count - 1];
    for (size_t i = 0; i < nodes->count; i++) {
        const char *name = tp_arena_strdup(&result->arena, nodes->items[i]);
        TP_TRY(name ? TP_PUSH(&result->arena, &last->float_nodes, err, name) : tp_fail_memory(err));
        last->model.float_node_count++;
    }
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

const tp_quantized_layer *tp_quantize_result_layer(const tp_quantize_result *result, size_t model,
                                                   size_t layer)
{
    const listed_model *listed = model < result->models.count ? &result->models.items[model] : NULL;
    return listed && layer < listed->layers.count ? &listed->layers.items[layer] : NULL;
}

const char *tp_quantize_result_float_node(const tp_quantize_result *result, size_t model, size_t node)
{
    const listed_model *listed = model < result->models.count ? &result->models.items[model] : NULL;
    return listed && node < listed->float_nodes.count ? listed->float_nodes.items[node] : NULL;
}

static void put_error(tp_json_writer *json, const char *key, tp_error_sums sums)
{
    tp_json_put_double(tp_json_put_key(json, key), sums.signal > 0 ? tp_relative_error(sums) : NAN);
}

static void put_tensor(tp_json_writer *json, const tp_quantized_tensor *tensor)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), tensor->name);
    tp_json_put_u64_array(tp_json_put_key(json, "shape"), tensor->shape, tensor->rank);
    tp_json_put_text(tp_json_put_key(json, "source_type"), tp_type_name(tensor->source_type));
    tp_json_put_text(tp_json_put_key(json, "type"), tp_type_name(tensor->type));
    tp_json_put_u64(tp_json_put_key(json, "bytes"), tensor->bytes);
    put_error(json, "error", (tp_error_sums){tensor->signal, tensor->noise});
    put_error(json, "output_error", (tp_error_sums){tensor->output_signal, tensor->output_noise});
    tp_json_put_text(tp_json_put_key(json, "note"), tensor->note);
    tp_json_end_object(json);
}

static void put_layer(tp_json_writer *json, const tp_quantized_layer *layer)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "name"), layer->name);
    tp_json_put_text(tp_json_put_key(json, "operation"), layer->operation);
    tp_json_put_text(tp_json_put_key(json, "type"), tp_type_name(layer->type));
    tp_json_put_double(tp_json_put_key(json, "snr_db"), layer->snr);
    tp_json_end_object(json);
}

void tp_json_put_measured_outputs(tp_json_writer *json, const tp_measured_outputs *measured)
{
    tp_json_begin_array(tp_json_put_key(json, "outputs"));
    for (size_t i = 0; i < measured->count; i++) {
        tp_json_begin_object(json);
        tp_json_put_text(tp_json_put_key(json, "name"), measured->items[i].name);
        tp_json_put_double(tp_json_put_key(json, "snr_db"), measured->items[i].snr_db);
        tp_json_put_double(tp_json_put_key(json, "top1"), measured->items[i].top1);
        tp_json_put_bool(tp_json_put_key(json, "exact"), measured->items[i].snr_db == INFINITY);
        tp_json_end_object(json);
    }
    tp_json_end_array(json);
    tp_json_put_double(tp_json_put_key(json, "snr_db"), measured->count ? measured->snr_db : NAN);
    tp_json_put_text(tp_json_put_key(json, "problem"), measured->problem);
}

static void put_model(tp_json_writer *json, const listed_model *listed)
{
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "path"), listed->model.path);
    tp_json_put_text(tp_json_put_key(json, "type"), listed->model.label);
    tp_json_put_u64(tp_json_put_key(json, "files"), listed->model.file_count);
    tp_json_put_u64(tp_json_put_key(json, "bytes"), listed->model.bytes);
    tp_json_put_u64(tp_json_put_key(json, "source_bytes"), listed->model.source_bytes);
    tp_json_put_bool(tp_json_put_key(json, "weighted"), listed->model.weighted);
    tp_json_begin_array(tp_json_put_key(json, "tensors"));
    for (size_t i = 0; i < listed->tensors.count; i++)
        put_tensor(json, &listed->tensors.items[i]);
    tp_json_end_array(json);
    tp_json_begin_array(tp_json_put_key(json, "layers"));
    for (size_t i = 0; i < listed->layers.count; i++)
        put_layer(json, &listed->layers.items[i]);
    tp_json_end_array(json);
    tp_json_put_u64(tp_json_put_key(json, "samples"), listed->model.measured.sample_count);
    tp_json_put_measured_outputs(json, &listed->model.measured);
    tp_json_begin_array(tp_json_put_key(json, "float_nodes"));
    for (size_t i = 0; i < listed->float_nodes.count; i++)
        tp_json_put_text(json, listed->float_nodes.items[i]);
    tp_json_end_array(json);
    tp_json_end_object(json);
}

void tp_json_put_quantize_result(tp_json_writer *json, const tp_quantize_result *result)
{
    tp_json_begin_array(tp_json_put_key(json, "outputs"));
    for (size_t i = 0; i < result->models.count; i++)
        put_model(json, &result->models.items[i]);
    tp_json_end_array(json);
}
