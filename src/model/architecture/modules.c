/* The modules.json of a sentence-transformers model. */
#include "model/architecture/mapping.h"

#include "base/checked.h"
#include "base/path.h"
#include "format/format.h"

/* llama.cpp's names for the Dense modules, which are also the recipe's for their configs and weights. */
static const char *const dense_names[] = {"dense_2", "dense_3"};

typedef struct pipeline {
    tp_hf_mapping *mapping;
    size_t dense_count;
    bool is_normalized;
} pipeline;

/* `config` is NULL if there is none. */
static int read_config(tp_hf_mapping *mapping, const char *folder, const char **path, const tp_json **config,
                       tp_error *err)
{
    const char *relative = tp_path_join(mapping->arena, folder, "config.json");
    if (!relative)
        return tp_fail_memory(err);
    TP_TRY(tp_path_inside(mapping->arena, mapping->source->folder, relative, path, err));
    return tp_model_side_json(mapping->source, mapping->arena, relative, config, err);
}

static int set_pooling(tp_hf_mapping *mapping, const char *folder, tp_error *err)
{
    const char *path;
    const tp_json *pooling;
    TP_TRY(read_config(mapping, folder, &path, &pooling, err));
    if (!tp_json_is(pooling, TP_JSON_OBJECT))
        return tp_mismatch(mapping->context, err,
                           "%s is missing, so the pooling that modules.json names is unknown; copy it from "
                           "the original model",
                           path);
    return tp_scope_define(mapping->scope, "pooling", pooling, err);
}

static int refuse(const tp_hf_mapping *mapping, const char *folder, const char *type, const char *why,
                  tp_error *err)
{
    return tp_mismatch(mapping->context, err,
                       "%s: the GGUF would lack the module '%s' (%s) of modules.json, and give other "
                       "embeddings, as %s",
                       mapping->source->location, folder, type, why);
}

/* `why` is NULL if llama.cpp runs this Dense module. Its defaults are a bias and a tanh. */
static int find_obstacle(const pipeline *p, const tp_json *config, const char **why, tp_error *err)
{
    tp_operand most = {0};
    bool takes_bias;
    if (tp_scope_has(p->mapping->scope, "dense_modules"))
        TP_TRY(tp_scope_evaluate(p->mapping->scope, "dense_modules", &most, err));
    TP_TRY(tp_hf_flag(p->mapping, "dense_bias", &takes_bias, err));
    *why = NULL;
    if ((double)p->dense_count >= most.number || p->dense_count == TP_COUNT_OF(dense_names))
        *why = "llama.cpp has no place for it in this architecture";
    else if (!config)
        *why = "its config.json is missing";
    else if (!tp_ends_with(tp_json_string(tp_json_get(config, "activation_function")).data, ".Identity"))
        *why = "llama.cpp lacks its activation function";
    else if (tp_json_bool(tp_json_get(config, "bias"), true) && !takes_bias)
        *why = "llama.cpp lacks its bias";
    else if (tp_json_bool(tp_json_get(config, "use_residual"), false))
        *why = "llama.cpp lacks its residual";
    else if (p->is_normalized)
        *why = "llama.cpp normalizes only at the end";
    return 0;
}

/* Adds the weights in `folder` to the source, with `prefix` before their names. */
static int add_weights(tp_hf_mapping *mapping, const char *folder, const char *prefix, tp_error *err)
{
    const tp_model *before = mapping->source;
    const char *path;
    tp_model *module;
    TP_TRY(tp_path_inside(mapping->arena, before->folder, folder, &path, err));
    TP_TRY(tp_model_load(mapping->arena, path, NULL, mapping->context, &module, err));
    for (size_t i = 0; i < module->inputs->count; i++)
        TP_TRY(TP_PUSH(mapping->arena, before->inputs, err, module->inputs->items[i]));

    TP_TRY(tp_model_derive(mapping->arena, before, &mapping->source, err));
    for (size_t i = 0; i < before->tensors.count; i++)
        TP_TRY(tp_model_add(mapping->source, before->tensors.items[i], err));
    for (size_t i = 0; i < module->tensors.count; i++) {
        const tp_tensor *tensor = module->tensors.items[i];
        const char *name = tp_arena_printf(mapping->arena, "%s.%s", prefix, tensor->name);
        TP_TRY(name ? tp_tensor_rename(mapping->arena, tensor, name, &tensor, err) : tp_fail_memory(err));
        TP_TRY(tp_model_add(mapping->source, tensor, err));
    }
    return 0;
}

static int add_dense(pipeline *p, const char *folder, const char *type, tp_error *err)
{
    const char *path, *why;
    const tp_json *config;
    TP_TRY(read_config(p->mapping, folder, &path, &config, err));
    TP_TRY(find_obstacle(p, config, &why, err));
    if (why)
        return refuse(p->mapping, folder, type, why, err);
    const char *name = dense_names[p->dense_count++];
    TP_TRY(tp_scope_define(p->mapping->scope, name, config, err));
    return add_weights(p->mapping, folder, name, err);
}

static int read_module(pipeline *p, const tp_json *module, tp_error *err)
{
    const char *type = tp_json_string(tp_json_get(module, "type")).data;
    const char *folder = tp_json_string(tp_json_get(module, "path")).data;
    if (tp_ends_with(type, ".Pooling"))
        return set_pooling(p->mapping, folder, err);
    if (tp_ends_with(type, ".Dense"))
        return add_dense(p, folder, type, err);

    bool normalizes = tp_ends_with(type, ".Normalize"); /* llama.cpp's programs do that themselves */
    bool is_covered = normalizes || tp_ends_with(type, ".Transformer") || tp_ends_with(type, ".Dropout");
    p->is_normalized |= normalizes;
    if (tp_ends_with(type, ".LogitScore"))
        TP_TRY(tp_hf_flag(p->mapping, "scores_tokens", &is_covered, err));
    return is_covered ? 0 : refuse(p->mapping, folder, type, "llama.cpp has no such step", err);
}

int tp_hf_read_modules(tp_hf_mapping *mapping, tp_error *err)
{
    pipeline p = {.mapping = mapping};
    const tp_json *modules;
    TP_TRY(tp_model_side_json(mapping->source, mapping->arena, "modules.json", &modules, err));
    for (size_t i = 0; i < tp_json_count(modules); i++)
        TP_TRY(read_module(&p, tp_json_at(modules, i), err));
    return 0;
}
