#include "model/architecture/map.h"

#include "model/architecture/mapping.h"
#include "model/tokenizer/tokenizer.h"

static tp_hf_mapping mapping_of(tp_checkpoint *checkpoint, tp_arena *arena)
{
    return (tp_hf_mapping){.arena = arena,
                           .context = checkpoint->context,
                           .checkpoint = checkpoint,
                           .source = checkpoint->stored};
}

bool tp_hf_is_known(tp_checkpoint *checkpoint)
{
    tp_arena scratch = {0};
    tp_hf_mapping mapping = mapping_of(checkpoint, &scratch);
    bool known = tp_hf_has_recipe(&mapping);
    tp_arena_free(&scratch);
    return known;
}

int tp_hf_check_bare(tp_checkpoint *checkpoint, tp_error *err)
{
    TP_TRY(tp_checkpoint_read_config(checkpoint, err));
    if (!tp_json_text(tp_json_get(checkpoint->config, "model_type")))
        return 0;
    tp_hf_mapping mapping = mapping_of(checkpoint, checkpoint->arena);
    int status = tp_hf_find_architecture(&mapping, err);
    if (status != TP_ERR_UNSUPPORTED)
        return status;
    return tp_mismatch(checkpoint->context, err, "%s; llama.cpp would not run a GGUF of the bare tensors",
                       err->message);
}

int tp_hf_apply_recipe(tp_hf_mapping *mapping, tp_error *err)
{
    TP_TRY(tp_model_derive(mapping->arena, mapping->source, &mapping->gguf, err));

    /* The keys come first, so that a fault of config.json is not reported as hundreds of wrong shapes. */
    TP_TRY(tp_hf_add_keys(mapping, err));
    tp_recipe_run run = {.recipe = mapping->recipe, .scope = mapping->scope, .context = mapping->context};
    TP_TRY(tp_recipe_apply(&run, mapping->source, mapping->gguf, err));
    return tp_hf_add_computed_tensors(mapping, err);
}

static int map_model(tp_hf_mapping *mapping, tp_error *err)
{
    TP_TRY(tp_hf_find_architecture(mapping, err));
    TP_TRY(tp_hf_prepare_weights(mapping, err));
    TP_TRY(tp_hf_make_scope(mapping, err));
    TP_TRY(tp_hf_read_modules(mapping, err));
    TP_TRY(tp_hf_apply_recipe(mapping, err));
    return tp_hf_drop_tied_output(mapping, err);
}

int tp_hf_map_tensors(tp_checkpoint *checkpoint, tp_model **gguf, tp_error *err)
{
    tp_hf_mapping mapping = mapping_of(checkpoint, checkpoint->arena);
    mapping.context = &(tp_context){.allow_mismatch = true};
    TP_TRY(map_model(&mapping, err));
    *gguf = mapping.gguf;
    return 0;
}

/* llama.cpp tokenizes differently when the name holds "phi3" or "phi-3". The tokenizer must decide that, and
 * not what a folder happens to be called. */
static int add_name(tp_model *gguf, bool strips_like_phi3, tp_error *err)
{
    const char *name = tp_hf_model_name(gguf->arena, gguf->folder);
    if (name && !tp_utf8_valid(tp_string_of(name)))
        name = "model";
    if (name && strips_like_phi3 && !tp_find_phi3(name))
        name = tp_arena_printf(gguf->arena, "%s (phi3)", name);
    for (const char *found; name && !strips_like_phi3 && (found = tp_find_phi3(name));) {
        const char *digit = strchr(found, '3');
        name = tp_arena_printf(gguf->arena, "%.*s %s", (int)(found - name) + 3, name, digit);
    }
    return name ? tp_metadata_set_text(&gguf->metadata, "general.name", name, err) : tp_fail_memory(err);
}

int tp_hf_to_gguf(tp_checkpoint *checkpoint, tp_model **gguf, tp_error *err)
{
    tp_hf_mapping mapping = mapping_of(checkpoint, checkpoint->arena);
    if (checkpoint->pre)
        TP_TRY(tp_tokenizer_check_pre(checkpoint->pre, err));
    TP_TRY(map_model(&mapping, err));

    *gguf = mapping.gguf;
    const tp_tensor *embedding = tp_model_find(*gguf, "token_embd.weight");
    if (!embedding)
        return tp_fail_input(err, "%s: the token embedding is missing", checkpoint->stored->location);
    tp_tokenizer_run run = {.source = *gguf,
                            .config = mapping.config,
                            .rows = embedding->shape.dims[0],
                            .pre = checkpoint->pre,
                            .context = checkpoint->context};
    tp_metadata tokenizer = {.arena = checkpoint->arena};
    TP_TRY(tp_tokenizer_to_gguf(&run, &tokenizer, err));
    TP_TRY(add_name(*gguf, run.strips_like_phi3, err));
    TP_TRY(tp_metadata_merge(&(*gguf)->metadata, &tokenizer, err));
    mapping.text = *gguf;
    TP_TRY(tp_hf_add_token_rows(&mapping, err));
    TP_TRY(tp_hf_find_projector(&mapping, err));
    return checkpoint->writes_projector ? tp_hf_map_projector(&mapping, &checkpoint->projector, err) : 0;
}
