/* What is done to a checkpoint's tensors before and after its recipe. */
#include "model/architecture/mapping.h"

#include "model/mxfp4.h"
#include "tensor/equal.h"

int tp_hf_unwrap(tp_hf_mapping *mapping, tp_error *err)
{
    const char *wrapper = tp_json_text(tp_hf_setting(mapping, "unwrap"));
    if (!wrapper)
        return 0;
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
    TP_TRY(tp_checkpoint_require_values(mapping->checkpoint, err));
    TP_TRY(tp_model_join_mxfp4(mapping->arena, mapping->checkpoint->values, mapping->config, &mapping->source,
                               err));
    return tp_hf_unwrap(mapping, err);
}

static int drop(tp_hf_mapping *mapping, const tp_tensor *tensor, tp_error *err)
{
    const tp_model *whole = mapping->gguf;
    TP_TRY(tp_model_derive(mapping->arena, whole, &mapping->gguf, err));
    for (size_t i = 0; i < whole->tensors.count; i++)
        if (whole->tensors.items[i] != tensor)
            TP_TRY(tp_model_add(mapping->gguf, whole->tensors.items[i], err));
    return tp_metadata_merge(&mapping->gguf->metadata, &whole->metadata, err);
}

int tp_hf_drop_tied_output(tp_hf_mapping *mapping, tp_error *err)
{
    const tp_tensor *embedding = tp_model_find(mapping->gguf, "token_embd.weight");
    const tp_tensor *output = tp_model_find(mapping->gguf, "output.weight");
    const tp_tensor *head = output ? output : tp_model_find(mapping->source, "lm_head.weight");
    if (!embedding || !head || !tp_scope_has(mapping->scope, "head_may_repeat"))
        return 0;
    if (!tp_shape_equal(&embedding->shape, &head->shape))
        return tp_fail_input(err, "%s: tensor 'lm_head.weight' has the shape %s, but the embedding has %s",
                             mapping->source->location, tp_shape_text(&head->shape).text,
                             tp_shape_text(&embedding->shape).text);
    tp_operand may_repeat;
    bool repeats;
    TP_TRY(tp_scope_evaluate(mapping->scope, "head_may_repeat", &may_repeat, err));
    if (!tp_operand_is_true(may_repeat))
        return 0;
    /* All of it, as a head may have been trained in the rows of a few new tokens alone. */
    TP_TRY(tp_tensors_equal(embedding, head, mapping->context, &repeats, err));
    if (repeats)
        return drop(mapping, output, err);
    if (!output)
        return tp_mismatch(
            mapping->context, err,
            "%s: lm_head.weight has values of its own, which transformers uses, but llama.cpp's "
            "%s has no output layer besides the embedding",
            mapping->source->location, mapping->architecture);
    tp_info(
        mapping->context,
        "%s: the embeddings are said to be tied, but lm_head.weight has values of its own; keeping it, as "
        "transformers does",
        mapping->config_path);
    return 0;
}
