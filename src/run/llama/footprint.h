/* The memory that running a model takes, beside the mapping of its weights. */
#ifndef TP_RUN_LLAMA_FOOTPRINT_H
#define TP_RUN_LLAMA_FOOTPRINT_H

#include "run/llama/engine.h"

typedef struct tp_footprint {
    tp_llama_buffers buffers; /* for one sequence of `length` tokens */
    uint32_t length;
    uint64_t base;        /* both programs, their libraries and their vocabularies */
    uint64_t output_row;  /* one token's logits */
    uint64_t widened;     /* the largest matrix as floats, if a BLAS is going to need it so */
    uint64_t widened_few; /* the same without the output matrix */
} tp_footprint;

/* Leaves the engine with room for one sequence of `length` tokens. */
int tp_footprint_measure(tp_llama *llama, uint32_t length, tp_footprint *footprint, tp_error *err);

/* Makes it hold for `gguf` too, which has the measured model's shapes in other types. */
void tp_footprint_allow_for(tp_footprint *footprint, const tp_llama_facts *facts, const tp_model *gguf);

/* With `outputs` rows of logits computed, and in the engine's hands. */
uint64_t tp_footprint_bytes(const tp_footprint *footprint, tp_llama_room room, uint64_t outputs);

/* With every token's way to the output matrix computed, but not that product. */
uint64_t tp_footprint_bytes_to_collect(const tp_footprint *footprint);

/* `asked` if it is not 0, or else a share of what the machine has left beside the model. Fails if a job that
 * needs `least` bytes does not fit what was asked. */
int tp_footprint_limit(const tp_llama *llama, uint64_t asked, uint64_t least, uint64_t *limit, tp_error *err);

#endif
