/* What is done to a checkpoint's tensors before and after its recipe. */
#include "model/architecture/mapping.h"

#include "base/checked.h"

/* Takes `wrapper` out of every name that holds it. */
static int unwrap(tp_hf_mapping *mapping, const char *wrapper, tp_error *err)
{
    const tp_model *wrapped = mapping->source;
    TP_TRY(tp_model_derive(mapping->arena, wrapped, &mapping->source, err));
    for (size_t i = 0; i < wrapped->tensors.count; i++) {
        const tp_tensor *tensor = wrapped->tensors.items[i];
        const char *found = strstr(tensor->name, wrapper);
        if (found) {
            const char *name = tp_arena_printf(mapping->arena, "%.*s%s", (int)(found - tensor->name),
                                               tensor->name, found + strlen(wrapper));
            TP_TRY(name ? tp_tensor_rename(mapping->arena, tensor, name, &tensor, err) : tp_fail_memory(err));
        }
        TP_TRY(tp_model_add(mapping->source, tensor, err));
    }
    return 0;
}

int tp_hf_prepare_weights(tp_hf_mapping *mapping, tp_error *err)
{
    const char *wrapper = tp_json_text(tp_hf_setting(mapping, "unwrap"));
    TP_TRY(tp_checkpoint_require_values(mapping->checkpoint, err));
    mapping->source = mapping->checkpoint->values;
    return wrapper ? unwrap(mapping, wrapper, err) : 0;
}

/* A layer that was trained apart differs nearly everywhere, so a few stretches tell. */
static int look_alike(const tp_tensor *a, const tp_tensor *b, bool *alike, tp_error *err)
{
    enum {
        STRETCHES = 16,
        VALUES = 1024
    };
    float these[VALUES], those[VALUES];
    size_t count = tp_min(VALUES, a->count);
    *alike = true;
    for (uint64_t stretch = 0; stretch < STRETCHES && *alike; stretch++) {
        uint64_t first = (a->count - count) * stretch / (STRETCHES - 1);
        TP_TRY(tp_tensor_get_floats(a, first, count, these, err));
        TP_TRY(tp_tensor_get_floats(b, first, count, those, err));
        *alike = memcmp((const char *)these, (const char *)those, count * sizeof(float)) == 0;
    }
    return 0;
}

int tp_hf_drop_tied_output(tp_hf_mapping *mapping, tp_error *err)
{
    const tp_model *whole = mapping->gguf;
    const tp_tensor *embedding = tp_model_find(whole, "token_embd.weight");
    const tp_tensor *output = tp_model_find(whole, "output.weight");
    tp_operand tied;
    bool alike;
    if (!embedding || !output)
        return 0;
    if (!tp_shape_equal(&embedding->shape, &output->shape))
        return tp_fail_input(err, "%s: tensor 'lm_head.weight' has the shape %s, but the embedding has %s",
                             whole->location, tp_shape_text(&output->shape).text,
                             tp_shape_text(&embedding->shape).text);
    TP_TRY(tp_scope_evaluate(mapping->scope, "tied", &tied, err));
    if (!tp_operand_is_true(tied))
        return 0;
    TP_TRY(look_alike(embedding, output, &alike, err));
    if (!alike) {
        tp_warn(
            mapping->context,
            "%s: the embeddings are said to be tied, but lm_head.weight has values of its own; keeping it, "
            "as transformers does",
            mapping->config_path);
        return 0;
    }
    TP_TRY(tp_model_derive(mapping->arena, whole, &mapping->gguf, err));
    for (size_t i = 0; i < whole->tensors.count; i++)
        if (whole->tensors.items[i] != output)
            TP_TRY(tp_model_add(mapping->gguf, whole->tensors.items[i], err));
    return tp_metadata_merge(&mapping->gguf->metadata, &whole->metadata, err);
}
