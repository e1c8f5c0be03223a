#include "quantize/safetensors/scheme.h"

#include <stdio.h>

#include "base/checked.h"
#include "base/text.h"

/* clang-format off */
#define SCALES(suffix) {.name = (suffix)}
#define WEIGHT_PACKED(type) {"weight_packed", type, .packing = TP_PACK_ROWS}

static const tp_storage
    fp8 = {{{"weight", .type = TP_TYPE_F8_E4M3}, SCALES("weight_scale")}, .format = "float-quantized"},
    int8 = {{{"weight", .type = TP_TYPE_I8}, SCALES("weight_scale")}, .format = "int-quantized"},
    packed = {{WEIGHT_PACKED(TP_TYPE_I32), SCALES("weight_scale")}, "pack-quantized", .shape = "weight_shape"},
    asymmetric = {{WEIGHT_PACKED(TP_TYPE_I32), SCALES("weight_scale"),
                   {"weight_zero_point", TP_TYPE_I32, .packing = TP_PACK_COLUMNS}},
                  "pack-quantized", .shape = "weight_shape"},
    nvfp4 = {{WEIGHT_PACKED(TP_TYPE_U8), {"weight_scale", .type = TP_TYPE_F8_E4M3}},
             "nvfp4-pack-quantized", .global_scale = "weight_global_scale"},
    mxfp4 = {{WEIGHT_PACKED(TP_TYPE_U8), {"weight_scale", .type = TP_TYPE_F8_E8M0}},
             .format = "mxfp4-pack-quantized"},
    gptq = {{{"qweight", TP_TYPE_I32, TP_PACK_ROWS, .transposed = true},
             {"scales", TP_TYPE_F16, .transposed = true},
             {"qzeros", TP_TYPE_I32, TP_PACK_COLUMNS, .transposed = true, .less = 1}},
            .group_index = "g_idx"},
    awq = {.parts = {{"qweight", TP_TYPE_I32, TP_PACK_INTERLEAVED, .transposed = true},
                     {"scales", TP_TYPE_F16, .transposed = true},
                     {"qzeros", TP_TYPE_I32, TP_PACK_INTERLEAVED, .transposed = true}}},
    mlx = {.parts = {{"weight", TP_TYPE_U32, .packing = TP_PACK_ROWS}, SCALES("scales"), SCALES("biases")}};

#define COMPRESSED TP_LAYOUT_COMPRESSED_TENSORS

static const tp_scheme schemes[] = {
    {COMPRESSED, "FP8_DYNAMIC", TP_CODE_E4M3, 8, &fp8, TP_WHOLE_ROW, .has_fixed_group = true, .rounds_inputs = true},
    {COMPRESSED, "FP8_BLOCK", TP_CODE_E4M3, 8, &fp8, TP_SQUARE_BLOCK, .has_fixed_group = true, .is_square = true,
     .rounds_inputs = true, .in_experts = TP_EXPERTS_FAIL},
    {COMPRESSED, "W8A8", TP_CODE_INT8, 8, &int8, TP_WHOLE_ROW, .has_fixed_group = true, .rounds_inputs = true,
     .in_experts = TP_EXPERTS_FAIL},
    {COMPRESSED, "W8A16", TP_CODE_CENTERED, 8, &packed, .group = 128},
    {COMPRESSED, "W4A16", TP_CODE_CENTERED, 4, &packed, .group = 128},
    {COMPRESSED, "W4A16_ASYM", TP_CODE_ZERO_POINT, 4, &asymmetric, 128, .in_experts = TP_EXPERTS_FAIL},
    {COMPRESSED, "NVFP4A16", TP_CODE_E2M1, 4, &nvfp4, 16, .has_fixed_group = true,
     .in_experts = TP_EXPERTS_LOAD_WRONGLY},
    {COMPRESSED, "MXFP4A16", TP_CODE_E2M1, 4, &mxfp4, 32, .has_fixed_group = true},
    {TP_LAYOUT_GPTQ, "W4A16", TP_CODE_CENTERED, 4, &gptq, .group = 128},
    {TP_LAYOUT_GPTQ, "W8A16", TP_CODE_CENTERED, 8, &gptq, .group = 128},
    {TP_LAYOUT_AWQ, "W4A16", TP_CODE_ZERO_POINT, 4, &awq, .group = 128},
    {TP_LAYOUT_MLX, "W2A16", TP_CODE_BIASED, 2, &mlx, .group = 64},
    {TP_LAYOUT_MLX, "W3A16", TP_CODE_BIASED, 3, &mlx, .group = 64},
    {TP_LAYOUT_MLX, "W4A16", TP_CODE_BIASED, 4, &mlx, .group = 64},
    {TP_LAYOUT_MLX, "W5A16", TP_CODE_BIASED, 5, &mlx, .group = 64},
    {TP_LAYOUT_MLX, "W6A16", TP_CODE_BIASED, 6, &mlx, .group = 64},
    {TP_LAYOUT_MLX, "W8A16", TP_CODE_BIASED, 8, &mlx, .group = 64},
};
/* clang-format on */

const char *tp_layout_name(tp_serving_layout layout)
{
    static const char *const names[] = {[COMPRESSED] = "compressed-tensors",
                                        [TP_LAYOUT_GPTQ] = "gptq",
                                        [TP_LAYOUT_AWQ] = "awq",
                                        [TP_LAYOUT_MLX] = "mlx"};
    return layout < TP_COUNT_OF(names) ? names[layout] : NULL;
}

bool tp_is_scheme(const char *name)
{
    for (size_t i = 0; i < TP_COUNT_OF(schemes); i++)
        if (tp_same_name(name, schemes[i].name))
            return true;
    return false;
}

int tp_scheme_find(tp_serving_layout layout, const char *name, const tp_scheme **scheme, tp_error *err)
{
    tp_label list = {""};
    layout = layout ? layout : COMPRESSED;
    if (!tp_layout_name(layout))
        return tp_fail(err, TP_ERR_ARGUMENT, "there is no layout %d", (int)layout);
    for (*scheme = schemes; *scheme < schemes + TP_COUNT_OF(schemes); ++*scheme) {
        if ((*scheme)->layout != layout)
            continue;
        if (tp_same_name(name, (*scheme)->name))
            return 0;
        size_t used = strlen(list.text);
        (void)snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? ", " : "", (*scheme)->name);
    }
    return tp_fail(err, TP_ERR_ARGUMENT, "--to %s has no scheme '%s', but: %s", tp_layout_name(layout), name,
                   list.text);
}
