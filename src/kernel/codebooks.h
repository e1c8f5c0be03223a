/* The grids: fixed sets of vectors that IQ1 to IQ3 choose from. An entry has a digit for each coordinate,
 * which names a level. Its word is those digits side by side, the first one lowest. */
#ifndef TP_KERNEL_CODEBOOKS_H
#define TP_KERNEL_CODEBOOKS_H

#include <stdint.h>

typedef enum tp_codebook_name {
    TP_CODEBOOK_IQ1,
    TP_CODEBOOK_IQ2_XXS,
    TP_CODEBOOK_IQ2_XS,
    TP_CODEBOOK_IQ2_S,
    TP_CODEBOOK_IQ3_XXS,
    TP_CODEBOOK_IQ3_S,
    TP_CODEBOOK_COUNT
} tp_codebook_name;

typedef struct tp_codebook {
    uint8_t digits[2048][8];    /* by index */
    uint16_t index_of[1 << 16]; /* by word */
} tp_codebook;

/* The tables are spread out on first use, which takes well under a millisecond. */
const tp_codebook *tp_codebook_get(tp_codebook_name name);

#endif
