#include "model/lora/lora.h"

#include "base/path.h"
#include "format/format.h"
#include "model/lora/gguf_adapter.h"
#include "model/lora/merge.h"
#include "remote/hub/hub.h"

/* What the config names is a folder where it was trained, or else a repository. NULL without memory. */
static const char *location_of_base(tp_arena *arena, const tp_adapter *adapter, const char *name)
{
    const char *revision = tp_json_text(tp_json_get(adapter->config, "revision"));
    if (tp_path_is_folder(name) || strchr("/.~", *name))
        return name;
    return tp_arena_printf(arena, TP_HUB_PREFIX "%s%s%s", name, revision ? "@" : "",
                           revision ? revision : "");
}

/* Makes the adapter's base the checkpoint's `stored`. */
static int load_base(tp_checkpoint *checkpoint, const tp_adapter *adapter, tp_error *err)
{
    const char *location = checkpoint->base, *own = adapter->model->location;
    const char *named = tp_json_string(tp_json_get(adapter->config, "base_model_name_or_path")).data;
    if (!location && !*named)
        return tp_fail_input(
            err, "%s: this is a LoRA adapter, and it does not name its base; give --base MODEL", own);
    if (!location && !(location = location_of_base(checkpoint->arena, adapter, named)))
        return tp_fail_memory(err);
    int status =
        tp_model_load(checkpoint->arena, location, NULL, checkpoint->context, &checkpoint->stored, err);
    if (status < 0 && status != TP_ERR_CANCELLED && !checkpoint->base)
        tp_error_append(err, "; that is the base of the adapter %s, so give --base MODEL", own);
    TP_TRY(status);
    if (!checkpoint->base)
        tp_info(checkpoint->context, "%s: the adapter's base is %s", own, location);
    return 0;
}

static int check_base(const tp_model *base, tp_error *err)
{
    if (base->format->folder_file)
        return 0;
    return tp_fail_input(
        err,
        "%s: an adapter fits a Hugging Face model, and this is %s; start from the original, or make "
        "a GGUF adapter with 'convert ADAPTER OUT.gguf'",
        base->location, tp_model_format(base));
}

/* An adapter may be reached in several ways, and is merged at the first. `done` has the others' files. */
static int merge_once(tp_checkpoint *checkpoint, const tp_adapter *adapter, tp_names *done, tp_error *err)
{
    const char *file = adapter->model->inputs->items[0];
    for (size_t i = 0; i < done->count; i++)
        if (strcmp(done->items[i], file) == 0 || tp_path_same_file(done->items[i], file)) {
            tp_info(checkpoint->context, "%s: this adapter is merged already", adapter->model->location);
            return 0;
        }
    TP_TRY(TP_PUSH(checkpoint->arena, done, err, file));
    TP_TRY(check_base(checkpoint->stored, err));
    return tp_lora_merge(checkpoint, adapter, err);
}

/* transformers loads a folder's own adapter over its weights. Naming the weights' file leaves it out. */
static int merge_adapter_beside(tp_checkpoint *checkpoint, tp_names *done, tp_error *err)
{
    tp_model *base = checkpoint->stored;
    const char *config, *location = base->folder;
    tp_adapter adapter;
    if (!tp_path_is_folder(base->path))
        return 0;
    TP_TRY(tp_model_side_file(base, TP_ADAPTER_CONFIG, &config, err));
    if (!config)
        return 0;
    if (tp_starts_with(base->location, TP_HUB_PREFIX))
        location = tp_path_join(checkpoint->arena, base->location, "adapter_model.safetensors");
    int status = location ? tp_adapter_load(checkpoint->arena, location, checkpoint->context, &adapter, err)
                          : tp_fail_memory(err);
    if (status < 0 && status != TP_ERR_CANCELLED)
        tp_error_append(err, "; to leave the folder's adapter out, name the file of the weights");
    TP_TRY(status);
    tp_info(checkpoint->context, "%s: merging the adapter that lies beside the weights, as transformers does",
            base->location);
    return merge_once(checkpoint, &adapter, done, err);
}

int tp_checkpoint_merge_adapters(tp_checkpoint *checkpoint, tp_error *err)
{
    tp_adapter adapter;
    tp_names done = {0};
    if (checkpoint->merged)
        return 0;
    if (tp_is_adapter(checkpoint->stored)) {
        TP_TRY(tp_adapter_read(checkpoint->arena, checkpoint->stored, &adapter, err));
        tp_model_drop_tensors(checkpoint->stored);
        TP_TRY(load_base(checkpoint, &adapter, err));
        TP_TRY(merge_adapter_beside(checkpoint, &done, err));
        TP_TRY(merge_once(checkpoint, &adapter, &done, err));
    } else if (checkpoint->base) {
        return tp_fail_input(
            err, "%s: --base goes with an adapter, and this is none; for a base, give --lora ADAPTER",
            checkpoint->stored->location);
    } else {
        TP_TRY(merge_adapter_beside(checkpoint, &done, err));
    }
    for (const char *const *lora = checkpoint->loras; lora && *lora; lora++) {
        TP_TRY(tp_adapter_load(checkpoint->arena, *lora, checkpoint->context, &adapter, err));
        TP_TRY(merge_once(checkpoint, &adapter, &done, err));
    }
    return checkpoint->merged ? tp_checkpoint_revise_config(checkpoint, err) : 0;
}

int tp_checkpoint_to_gguf_adapter(tp_checkpoint *checkpoint, tp_model **gguf, tp_error *err)
{
    tp_checkpoint base = *checkpoint;
    tp_adapter adapter;
    *gguf = NULL;
    if (!tp_is_adapter(checkpoint->stored) || (checkpoint->loras && *checkpoint->loras))
        return 0;
    TP_TRY(tp_adapter_read(checkpoint->arena, checkpoint->stored, &adapter, err));
    tp_context *streaming = TP_NEW(checkpoint->arena, tp_context); /* the base's weights are not needed */
    if (!streaming)
        return tp_fail_memory(err);
    *streaming = *tp_context_or_default(checkpoint->context);
    streaming->stream = true;
    base.context = streaming;
    TP_TRY(load_base(&base, &adapter, err));
    TP_TRY(check_base(base.stored, err));
    return tp_lora_to_gguf(&base, &adapter, gguf, err);
}
