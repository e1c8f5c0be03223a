#include "model/checkpoint.h"

#include "base/checked.h"
#include "format/format.h"
#include "model/fp8.h"

#define USE_THE_ORIGINAL "start from the original F16 or BF16 checkpoint"

/* Methods that store 8-bit floats, at least in some of their modes. */
static const char *const fp8_methods[] = {"fp8", "fbgemm_fp8", "compressed-tensors", "modelopt", "quark"};

/* Names that give a packed checkpoint away, whatever its config.json says. */
static const struct {
    const char *suffix;
    const char *method;
} packed_names[] = {{".qweight", "GPTQ or AWQ"},
                    {".weight_packed", "compressed-tensors"},
                    {".absmax", "bitsandbytes"},
                    {".SCB", "bitsandbytes"}};

static int check_method(const tp_checkpoint *checkpoint, tp_error *err)
{
    const tp_json *quantization = tp_json_get(checkpoint->config, "quantization_config");
    const char *method = tp_json_text(tp_json_get(quantization, "quant_method"));
    if (method && tp_same_name(method, "mxfp4"))
        return 0;
    for (size_t i = 0; method && i < TP_COUNT_OF(fp8_methods); i++)
        if (tp_same_name(method, fp8_methods[i]))
            return 0;
    return method ? tp_fail(err, TP_ERR_UNSUPPORTED,
                            "%s: the checkpoint is already quantized with %s "
                            "(quantization_config); " USE_THE_ORIGINAL,
                            checkpoint->config_path, method)
                  : 0;
}

static int check_not_packed(const tp_tensor *tensor, tp_error *err)
{
    for (size_t i = 0; i < TP_COUNT_OF(packed_names); i++)
        if (tp_ends_with(tensor->name, packed_names[i].suffix))
            return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                                  "the checkpoint is already quantized with %s; " USE_THE_ORIGINAL,
                                  packed_names[i].method);
    if (tp_type_is_integer(tensor->type) && tp_ends_with(tensor->name, ".weight"))
        return tp_tensor_fail(tensor, err, TP_ERR_UNSUPPORTED,
                              "the checkpoint is already quantized to %s; " USE_THE_ORIGINAL,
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
    checkpoint->changes.dequantized |= checkpoint->values != codes;
    return 0;
}

/* Each step that has work to do replaces `values` by a model that is derived from it. */
int tp_checkpoint_read_values(tp_checkpoint *checkpoint, tp_error *err)
{
    checkpoint->values = checkpoint->stored;
    return apply_scales(checkpoint, err);
}

int tp_checkpoint_require_values(tp_checkpoint *checkpoint, tp_error *err)
{
    TP_TRY(tp_checkpoint_read_config(checkpoint, err));
    TP_TRY(check_method(checkpoint, err));
    for (size_t i = 0; i < checkpoint->stored->tensors.count; i++)
        TP_TRY(check_not_packed(checkpoint->stored->tensors.items[i], err));
    return tp_checkpoint_read_values(checkpoint, err);
}
