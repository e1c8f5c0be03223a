#include "format/gguf/file_type.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

/* Of several with one base type, the usual one comes first. */
static const tp_preset presets[] = {
    {"F32", TP_FILE_F32, TP_TYPE_F32, false},           {"F16", TP_FILE_F16, TP_TYPE_F16, false},
    {"BF16", TP_FILE_BF16, TP_TYPE_BF16, false},        {"Q8_0", TP_FILE_Q8_0, TP_TYPE_Q8_0, false},
    {"Q6_K", TP_FILE_Q6_K, TP_TYPE_Q6_K, false},        {"Q5_K_M", TP_FILE_Q5_K_M, TP_TYPE_Q5_K, false},
    {"Q5_K_S", TP_FILE_Q5_K_S, TP_TYPE_Q5_K, false},    {"Q5_1", TP_FILE_Q5_1, TP_TYPE_Q5_1, false},
    {"Q5_0", TP_FILE_Q5_0, TP_TYPE_Q5_0, false},        {"Q4_K_M", TP_FILE_Q4_K_M, TP_TYPE_Q4_K, false},
    {"Q4_K_S", TP_FILE_Q4_K_S, TP_TYPE_Q4_K, false},    {"Q4_1", TP_FILE_Q4_1, TP_TYPE_Q4_1, false},
    {"Q4_0", TP_FILE_Q4_0, TP_TYPE_Q4_0, false},        {"IQ4_NL", TP_FILE_IQ4_NL, TP_TYPE_IQ4_NL, false},
    {"IQ4_XS", TP_FILE_IQ4_XS, TP_TYPE_IQ4_XS, false},  {"MXFP4_MOE", TP_FILE_MXFP4_MOE, TP_TYPE_MXFP4, true},
    {"MXFP4", TP_FILE_MXFP4_MOE, TP_TYPE_MXFP4, false}, {"Q3_K_M", TP_FILE_Q3_K_M, TP_TYPE_Q3_K, false},
    {"Q3_K_S", TP_FILE_Q3_K_S, TP_TYPE_Q3_K, false},    {"Q3_K_L", TP_FILE_Q3_K_L, TP_TYPE_Q3_K, false},
    {"Q2_K", TP_FILE_Q2_K, TP_TYPE_Q2_K, false},        {"Q2_K_S", TP_FILE_Q2_K_S, TP_TYPE_Q2_K, false},
    {"TQ2_0", TP_FILE_TQ2_0, TP_TYPE_TQ2_0, false},     {"TQ1_0", TP_FILE_TQ1_0, TP_TYPE_TQ1_0, false},
    {"COPY", TP_FILE_F32, TP_TYPE_NONE, false},
};

static const struct {
    const char *name;
    uint64_t number;
} unsupported[] = {
    {"IQ2_XXS", 19}, {"IQ2_XS", 20}, {"IQ3_XS", 22}, {"IQ3_XXS", 23}, {"IQ1_S", 24}, {"IQ3_S", 26},
    {"IQ3_M", 27},   {"IQ2_S", 28},  {"IQ2_M", 29},  {"IQ1_M", 31},   {"NVFP4", 39}, {"Q1_0", 40},
};

const tp_preset *tp_preset_of_type(tp_type type)
{
    for (size_t i = 0; type != TP_TYPE_NONE && i < TP_COUNT_OF(presets); i++)
        if (presets[i].base == type)
            return &presets[i];
    return NULL;
}

static int fail_unknown(const char *word, uint64_t number, tp_error *err)
{
    for (size_t i = 0; i < TP_COUNT_OF(unsupported); i++)
        if (tp_same_name(word, unsupported[i].name) || number == unsupported[i].number)
            return tp_fail(err, TP_ERR_UNSUPPORTED,
                           "encoding to %s is not supported; for a file as small, use Q2_K, Q3_K_S or "
                           "--target-bpw",
                           unsupported[i].name);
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
        *spelling = tp_ends_with(presets[i].name, "_M") ? tp_type_name(presets[i].base) : presets[i].name;
        if (presets[i].base && (number == presets[i].file_type || tp_type_from_name(word) == presets[i].base))
            return 0;
    }
    return fail_unknown(word, number, err);
}
