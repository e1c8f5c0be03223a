/* The names and numbers by which a GGUF says what it was quantized to. */
#ifndef TP_FORMAT_GGUF_FILE_TYPE_H
#define TP_FORMAT_GGUF_FILE_TYPE_H

#include "tensor/type.h"

/* The numbers of general.file_type, which is not the numbering of tensor types. */
typedef enum tp_file_type {
    TP_FILE_F32 = 0,
    TP_FILE_F16 = 1,
    TP_FILE_Q4_0 = 2,
    TP_FILE_Q4_1 = 3,
    TP_FILE_Q8_0 = 7,
    TP_FILE_Q5_0 = 8,
    TP_FILE_Q5_1 = 9,
    TP_FILE_Q2_K = 10,
    TP_FILE_Q3_K_S = 11,
    TP_FILE_Q3_K_M = 12,
    TP_FILE_Q3_K_L = 13,
    TP_FILE_Q4_K_S = 14,
    TP_FILE_Q4_K_M = 15,
    TP_FILE_Q5_K_S = 16,
    TP_FILE_Q5_K_M = 17,
    TP_FILE_Q6_K = 18,
    TP_FILE_IQ2_XXS = 19,
    TP_FILE_IQ2_XS = 20,
    TP_FILE_Q2_K_S = 21,
    TP_FILE_IQ3_XS = 22,
    TP_FILE_IQ3_XXS = 23,
    TP_FILE_IQ1_S = 24,
    TP_FILE_IQ4_NL = 25,
    TP_FILE_IQ3_S = 26,
    TP_FILE_IQ3_M = 27,
    TP_FILE_IQ2_S = 28,
    TP_FILE_IQ2_M = 29,
    TP_FILE_IQ4_XS = 30,
    TP_FILE_IQ1_M = 31,
    TP_FILE_BF16 = 32,
    TP_FILE_TQ1_0 = 36,
    TP_FILE_TQ2_0 = 37,
    TP_FILE_MXFP4_MOE = 38,
    TP_FILE_NVFP4 = 39,
    TP_FILE_Q1_0 = 40,
} tp_file_type;

typedef struct tp_preset {
    const char *name;
    tp_file_type file_type;
    tp_type base;      /* TP_TYPE_NONE for COPY */
    bool experts_only; /* the base type is for stacks of experts, and all else is Q8_0 */
    bool wide_ends;    /* the embedding and the output are Q8_0 */
} tp_preset;

/* `spelling` gets the preset's part in a file name, as llama-quantize spells it: "Q4_K" for "15". */
int tp_preset_find(const char *word, const tp_preset **preset, const char **spelling, tp_error *err);

/* The usual preset with this base type, or NULL. */
const tp_preset *tp_preset_of_type(tp_type type);

#endif
