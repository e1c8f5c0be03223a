#include "model/checkpoint.h"

#include "base/words.h"
#include "format/format.h"
#include "model/fp8.h"
#include "model/gguf_scales.h"
#include "model/packed/packed.h"
#include "model/packed/restore.h"

#define USE_THE_ORIGINAL "start from the original F16 or BF16 checkpoint"

/* Some have modes that are not read too. Those are refused by their tensors. */
static const char *const known_methods[] = {
    "fp8",  "fbgemm_fp8", "modelopt",   "quark",        "mxfp4",
    "gptq", "awq",        "auto-round", "bitsandbytes", "compressed-tensors"};

static int check_method(const tp_checkpoint *checkpoint, tp_error *err)
{
    const char *method = tp_packed_method(checkpoint->config);
    if (!*method || tp_fits_any(method, tp_same_name, TP_WORDS(known_methods)))
        return 0;
    return tp_fail(err, TP_ERR_UNSUPPORTED,
                   "%s: the checkpoint is already quantized with %s (quantization_config), which is not "
                   "read; " USE_THE_ORIGINAL,
                   checkpoint->config_path, method);
}

static int check_is_real(const tp_tensor *tensor, tp_error *err)
{
    if (tp_type_is_integer(tensor->type) && tp_ends_with(tensor->name, ".weight"))
        return tp_tensor_fail(
            tensor, err, TP_ERR_UNSUPPORTED,
            "the checkpoint is already quantized to %s, in a layout that is not read; " USE_THE_ORIGINAL,
            tp_type_name(tensor->type));
    return 0;
}

int tp_checkpoint_read_config(tp_checkpoint *checkpoint, tp_error *err)
{
    if (checkpoint->config)
        return 0;
    TP_TRY(tp_model_side_file(checkpoint->stored, "config.json", &checkpoint->config_path, err));
    if (!checkpoint->config_path)
        return 0;
    return tp_json_load(checkpoint->arena, checkpoint->config_path, &checkpoint->config, err);
}

int tp_checkpoint_revise_config(tp_checkpoint *checkpoint, tp_error *err)
{
    const tp_source *revised = NULL;
    char *text;
    if (checkpoint->config_path)
        TP_TRY(tp_config_rewrite(checkpoint->arena, checkpoint->config_path, checkpoint->changes, &revised,
                                 err));
    if (!revised)
        return 0;
    TP_TRY(tp_source_load(checkpoint->arena, revised, 0, revised->size, &text, err));
    return tp_json_parse(checkpoint->arena, text, revised->size, &checkpoint->config, err);
}

static int apply_scales(tp_checkpoint *checkpoint, tp_error *err)
{
    tp_model *codes = checkpoint->values;
    if (codes->format && codes->format->dequantize && !checkpoint->keeps_graph_codes)
        TP_TRY(codes->format->dequantize(checkpoint->arena, codes, &checkpoint->values, err));
    else
        TP_TRY(tp_model_apply_fp8_scales(checkpoint->arena, codes, &checkpoint->values, err));
    TP_TRY(tp_model_apply_gguf_scales(checkpoint->arena, checkpoint->values, &checkpoint->values, err));
    checkpoint->changes.dequantized |= checkpoint->values != codes;
    return 0;
}

static int unpack(tp_checkpoint *checkpoint, const tp_model **turned, tp_error *err)
{
    TP_TRY(check_method(checkpoint, err));
    tp_unpacking unpacking = {checkpoint->config, .keeps_codes = checkpoint->keeps_codes};
    TP_TRY(tp_model_unpack(checkpoint->arena, checkpoint->values, &unpacking, &checkpoint->values, err));
    checkpoint->changes.dequantized = true;
    checkpoint->requantizes |= unpacking.has_decoded;
    *turned = unpacking.turned;
    return 0;
}

/* Each step that has work to do replaces `values` by a model that is derived from it. */
int tp_checkpoint_read_values(tp_checkpoint *checkpoint, tp_error *err)
{
    checkpoint->values = checkpoint->stored;
    bool is_graph = checkpoint->stored->format && checkpoint->stored->format->dequantize;
    bool is_packed = !is_graph && tp_packed_layout(checkpoint->stored);
    if (!is_packed && (is_graph || !tp_model_has_fp8(checkpoint->stored)))
        return apply_scales(checkpoint, err);
    TP_TRY(tp_checkpoint_read_config(checkpoint, err));
    tp_restoration restoration = {checkpoint->arena,   checkpoint->config,
                                  checkpoint->stored,  checkpoint->keeps_codes,
                                  &checkpoint->values, .requantizes = &checkpoint->requantizes};
    TP_TRY(tp_turn_conv1d_codes(&restoration, err));
    if (is_packed)
        TP_TRY(unpack(checkpoint, &restoration.turned, err));
    TP_TRY(apply_scales(checkpoint, err));
    return tp_restore_original_layout(&restoration, err);
}

int tp_checkpoint_require_values(tp_checkpoint *checkpoint, tp_error *err)
{
    TP_TRY(tp_checkpoint_read_config(checkpoint, err));
    TP_TRY(check_method(checkpoint, err));
    TP_TRY(tp_checkpoint_read_values(checkpoint, err));
    for (size_t i = 0; i < checkpoint->values->tensors.count; i++)
        TP_TRY(check_is_real(checkpoint->values->tensors.items[i], err));
    return 0;
}
