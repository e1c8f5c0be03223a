#include "kernel/codebooks.h"

#include <pthread.h>

#include "base/checked.h"
#include "kernel/generated/grid_words.h"

static tp_codebook grids[TP_CODEBOOK_COUNT];

static void spread(tp_codebook *grid, const uint16_t *words, size_t count, unsigned digit_bits)
{
    for (size_t index = 0; index < count; index++) {
        grid->index_of[words[index]] = (uint16_t)index;
        for (unsigned i = 0; i < 8; i++)
            grid->digits[index][i] = (uint8_t)(words[index] >> i * digit_bits & ((1 << digit_bits) - 1));
    }
}

static void spread_all(void)
{
    spread(&grids[TP_CODEBOOK_IQ1], iq1_s_words, TP_COUNT_OF(iq1_s_words), 2);
    spread(&grids[TP_CODEBOOK_IQ2_XXS], iq2_xxs_words, TP_COUNT_OF(iq2_xxs_words), 2);
    spread(&grids[TP_CODEBOOK_IQ2_XS], iq2_xs_words, TP_COUNT_OF(iq2_xs_words), 2);
    spread(&grids[TP_CODEBOOK_IQ2_S], iq2_s_words, TP_COUNT_OF(iq2_s_words), 2);
    spread(&grids[TP_CODEBOOK_IQ3_XXS], iq3_xxs_words, TP_COUNT_OF(iq3_xxs_words), 3);
    spread(&grids[TP_CODEBOOK_IQ3_S], iq3_s_words, TP_COUNT_OF(iq3_s_words), 3);
}

const tp_codebook *tp_codebook_get(tp_codebook_name name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, spread_all);
    return &grids[name];
}
