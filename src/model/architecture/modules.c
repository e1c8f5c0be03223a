/* The modules.json of a sentence-transformers model. */
#include "model/architecture/mapping.h"

#include "base/path.h"

static int set_pooling(tp_hf_mapping *mapping, const char *folder, tp_error *err)
{
    const char *relative = tp_path_join(mapping->arena, folder, "config.json"), *path;
    const tp_json *pooling;
    if (!relative)
        return tp_fail_memory(err);
    TP_TRY(tp_path_inside(mapping->arena, mapping->source->folder, relative, &path, err));
    TP_TRY(tp_model_side_json(mapping->source, mapping->arena, relative, &pooling, err));
    if (!tp_json_is(pooling, TP_JSON_OBJECT))
        return tp_mismatch(mapping->context, err,
                           "%s is missing, so the pooling that modules.json names is unknown; copy it from "
                           "the original model",
                           path);
    return tp_scope_define(mapping->scope, "pooling", pooling, err);
}

/* llama.cpp's programs normalize embeddings themselves. */
static bool needs_nothing(const char *type)
{
    return tp_ends_with(type, ".Transformer") || tp_ends_with(type, ".Normalize") ||
           tp_ends_with(type, ".Dropout");
}

int tp_hf_read_modules(tp_hf_mapping *mapping, tp_error *err)
{
    const tp_json *modules;
    TP_TRY(tp_model_side_json(mapping->source, mapping->arena, "modules.json", &modules, err));
    for (size_t i = 0; i < tp_json_count(modules); i++) {
        const char *type = tp_json_string(tp_json_get(tp_json_at(modules, i), "type")).data;
        const char *folder = tp_json_string(tp_json_get(tp_json_at(modules, i), "path")).data;
        if (tp_ends_with(type, ".Pooling"))
            TP_TRY(set_pooling(mapping, folder, err));
        else if (!needs_nothing(type))
            TP_TRY(tp_mismatch(mapping->context, err,
                               "%s: the GGUF would lack the module '%s' (%s) of modules.json, and give other "
                               "embeddings",
                               mapping->source->location, folder, type));
    }
    return 0;
}
