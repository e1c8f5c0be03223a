/* Whatever the way back has missed shows when its result is mapped forward again. */
#include "model/back/way.h"

#include <math.h>

#include "base/checked.h"

/* A factor may have been through a logarithm, in floats. */
static bool is_close(double a, double b)
{
    return fabs(a - b) <= 1e-4 * fmax(fabs(a), fabs(b));
}

/* llama.cpp takes a single number for a list that repeats it. */
static bool is_same_value(const tp_value *a, const tp_value *b)
{
    if (a->type == TP_VALUE_STRING && !a->is_array)
        return tp_string_equal(tp_value_string(a), tp_value_string(b));
    for (size_t i = 0; i < tp_max(a->count, b->count); i++) {
        double x, y;
        if (!tp_value_double(a, a->is_array ? i : 0, &x) || !tp_value_double(b, b->is_array ? i : 0, &y) ||
            !is_close(x, y))
            return false;
    }
    return true;
}

static int refuse(const tp_way_back *way, const char *what, const char *name, tp_error *err)
{
    return tp_mismatch(
        way->export->context, err,
        "%s: the %s '%s' cannot be expressed in the config of a %s, so transformers may compute "
        "other outputs",
        way->export->gguf->location, what, name, tp_json_text(tp_json_get(way->choice, "type")));
}

static int check_keys(const tp_way_back *way, const tp_metadata *again, tp_error *err)
{
    const tp_metadata *keys = &way->export->gguf->metadata;
    for (const tp_metadata_item *item = keys->items.items; item != TP_END(&keys->items); item++) {
        const char *name = tp_back_own_key(way, item->key);
        const tp_value *value = tp_metadata_find(again, item->key);
        bool is_ignored;
        if (!name || (value && is_same_value(&item->value, value)))
            continue;
        TP_TRY(tp_back_holds(way, tp_back_member(way, "ignored", name), &is_ignored, err));
        if (!is_ignored)
            TP_TRY(refuse(way, "key", item->key, err));
    }
    return 0;
}

/* A tensor that the rules drop, such as a placeholder, comes back too. */
static int check_shapes(const tp_way_back *way, const tp_model *weights, const tp_model *again, tp_error *err)
{
    for (size_t i = 0; i < weights->tensors.count; i++) {
        const tp_tensor *tensor = weights->tensors.items[i], *twin = tp_model_find(again, tensor->name);
        if (!twin || !tp_shape_equal(&tensor->shape, &twin->shape))
            TP_TRY(refuse(way, "tensor", tensor->name, err));
    }
    return 0;
}

static int check_values(const tp_way_back *way, const tp_tensor *tensor, const tp_tensor *twin, tp_error *err)
{
    bool is_same = twin && tp_shape_equal(&tensor->shape, &twin->shape);
    for (uint64_t i = 0; i < tensor->count && is_same; i++) {
        float x, y;
        TP_TRY(tp_tensor_get_floats(tensor, i, 1, &x, err));
        TP_TRY(tp_tensor_get_floats(twin, i, 1, &y, err));
        is_same = is_close(x, y);
    }
    return is_same ? 0 : refuse(way, "tensor", tensor->name, err);
}

int tp_back_check(tp_way_back *way, const tp_model *weights, const tp_model *computed, tp_error *err)
{
    /* The recipe has had its say on the way back. */
    static const tp_context silent = {.allow_mismatch = true};
    tp_hf_mapping forward = {.arena = way->arena,
                             .context = &silent,
                             .checkpoint = &(tp_checkpoint){0},
                             .source = way->export->model,
                             .config_path = way->export->gguf->location,
                             .config = way->config,
                             .recipe = way->recipe,
                             .architecture = way->architecture};
    TP_TRY(tp_hf_make_scope(&forward, err));
    TP_TRY(tp_hf_apply_recipe(&forward, err));
    TP_TRY(check_keys(way, &forward.gguf->metadata, err));
    for (size_t i = 0; i < computed->tensors.count; i++) {
        const tp_tensor *tensor = computed->tensors.items[i];
        TP_TRY(check_values(way, tensor, tp_model_find(forward.gguf, tensor->name), err));
    }
    return check_shapes(way, weights, forward.gguf, err);
}
