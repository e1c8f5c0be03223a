#include "format/gguf/file_type.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

/* Of several with one base type or one number, the usual one comes first. */
static const tp_preset presets[] = {
    {"F32", TP_FILE_F32, .base = TP_TYPE_F32},
    {"F16", TP_FILE_F16, .base = TP_TYPE_F16},
    {"BF16", TP_FILE_BF16, .base = TP_TYPE_BF16},
    {"Q8_0", TP_FILE_Q8_0, .base = TP_TYPE_Q8_0},
    {"Q6_K", TP_FILE_Q6_K, .base = TP_TYPE_Q6_K},
    {"Q6_K_L", TP_FILE_Q6_K, .base = TP_TYPE_Q6_K, .wide_ends = true},
    {"Q5_K_M", TP_FILE_Q5_K_M, .base = TP_TYPE_Q5_K},
    {"Q5_K_S", TP_FILE_Q5_K_S, .base = TP_TYPE_Q5_K},
    {"Q5_K_L", TP_FILE_Q5_K_M, .base = TP_TYPE_Q5_K, .wide_ends = true},
    {"Q5_1", TP_FILE_Q5_1, .base = TP_TYPE_Q5_1},
    {"Q5_0", TP_FILE_Q5_0, .base = TP_TYPE_Q5_0},
    {"Q4_K_M", TP_FILE_Q4_K_M, .base = TP_TYPE_Q4_K},
    {"Q4_K_S", TP_FILE_Q4_K_S, .base = TP_TYPE_Q4_K},
    {"Q4_K_L", TP_FILE_Q4_K_M, .base = TP_TYPE_Q4_K, .wide_ends = true},
    {"Q4_1", TP_FILE_Q4_1, .base = TP_TYPE_Q4_1},
    {"Q4_0", TP_FILE_Q4_0, .base = TP_TYPE_Q4_0},
    {"IQ4_NL", TP_FILE_IQ4_NL, .base = TP_TYPE_IQ4_NL},
    {"IQ4_XS", TP_FILE_IQ4_XS, .base = TP_TYPE_IQ4_XS},
    {"NVFP4", TP_FILE_NVFP4, .base = TP_TYPE_NVFP4},
    {"MXFP4_MOE", TP_FILE_MXFP4_MOE, .base = TP_TYPE_MXFP4, .experts_only = true},
    {"MXFP4", TP_FILE_MXFP4_MOE, .base = TP_TYPE_MXFP4},
    {"Q3_K_M", TP_FILE_Q3_K_M, .base = TP_TYPE_Q3_K},
    {"Q3_K_S", TP_FILE_Q3_K_S, .base = TP_TYPE_Q3_K},
    {"Q3_K_L", TP_FILE_Q3_K_L, .base = TP_TYPE_Q3_K},
    {"Q3_K_XL", TP_FILE_Q3_K_L, .base = TP_TYPE_Q3_K, .wide_ends = true},
    {"IQ3_S", TP_FILE_IQ3_S, .base = TP_TYPE_IQ3_S},
    {"IQ3_M", TP_FILE_IQ3_M, .base = TP_TYPE_IQ3_S},
    {"IQ3_XS", TP_FILE_IQ3_XS, .base = TP_TYPE_IQ3_S},
    {"IQ3_XXS", TP_FILE_IQ3_XXS, .base = TP_TYPE_IQ3_XXS},
    {"Q2_K", TP_FILE_Q2_K, .base = TP_TYPE_Q2_K},
    {"Q2_K_S", TP_FILE_Q2_K_S, .base = TP_TYPE_Q2_K},
    {"Q2_K_L", TP_FILE_Q2_K, .base = TP_TYPE_Q2_K, .wide_ends = true},
    {"IQ2_M", TP_FILE_IQ2_M, .base = TP_TYPE_IQ2_S},
    {"IQ2_XS", TP_FILE_IQ2_XS, .base = TP_TYPE_IQ2_XS},
    {"IQ2_S", TP_FILE_IQ2_S, .base = TP_TYPE_IQ2_XS},
    {"IQ2_XXS", TP_FILE_IQ2_XXS, .base = TP_TYPE_IQ2_XXS},
    {"IQ1_M", TP_FILE_IQ1_M, .base = TP_TYPE_IQ1_M},
    {"IQ1_S", TP_FILE_IQ1_S, .base = TP_TYPE_IQ1_S},
    {"TQ2_0", TP_FILE_TQ2_0, .base = TP_TYPE_TQ2_0},
    {"TQ1_0", TP_FILE_TQ1_0, .base = TP_TYPE_TQ1_0},
    {"Q1_0", TP_FILE_Q1_0, .base = TP_TYPE_Q1_0},
    {"COPY", TP_FILE_F32, .base = TP_TYPE_NONE},
};

const tp_preset *tp_preset_of_type(tp_type type)
{
    for (size_t i = 0; type != TP_TYPE_NONE && i < TP_COUNT_OF(presets); i++)
        if (presets[i].base == type)
            return &presets[i];
    return NULL;
}

static int fail_unknown(const char *word, tp_error *err)
{
    tp_suggestion suggestion = {.word = word};
    tp_error_set(err, TP_ERR_ARGUMENT, "unknown type '%s'", word);
    for (size_t i = 0; i < TP_COUNT_OF(presets); i++) {
        tp_suggest(&suggestion, presets[i].name);
        tp_error_append(err, "%s%s", i ? ", " : " (known: ", presets[i].name);
    }
    tp_error_append(err, ")%s", tp_suggestion_text(&suggestion).text);
    return TP_ERR_ARGUMENT;
}

int tp_preset_find(const char *word, const tp_preset **preset, const char **spelling, tp_error *err)
{
    uint64_t number;
    if (!tp_parse_u64(tp_string_of(word), &number))
        number = UINT64_MAX;
    for (size_t i = 0; i < TP_COUNT_OF(presets); i++) {
        *preset = &presets[i];
        *spelling = presets[i].name;
        if (tp_same_name(word, presets[i].name))
            return 0;
    }
    for (size_t i = 0; i < TP_COUNT_OF(presets); i++) {
        *preset = &presets[i];
        *spelling = tp_ends_with(presets[i].name, "_K_M") ? tp_type_name(presets[i].base) : presets[i].name;
        if (presets[i].base && (number == presets[i].file_type || tp_type_from_name(word) == presets[i].base))
            return 0;
    }
    return fail_unknown(word, err);
}
