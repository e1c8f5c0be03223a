/* Text that the model writes itself: broad, in its own chat format, and with nothing to download. */
#ifndef TP_RUN_LLAMA_OWN_TEXT_H
#define TP_RUN_LLAMA_OWN_TEXT_H

#include "base/buffer.h"
#include "run/llama/chunks.h"
#include "run/llama/footprint.h"
#include "run/llama/openings.h"

enum {
    /* Builds of llama.cpp that use a BLAS hand it only products of this many tokens or more. */
    TP_OWN_TEXT_LEAST_SEQUENCES = 32
};

typedef struct tp_own_text {
    tp_text_purpose purpose;
    size_t chunk_count;
    uint32_t sequences; /* written side by side */
    tp_buffer *saved;   /* gets the text as JSON Lines; may be NULL */
} tp_own_text;

/* The memory that writing takes, with the engine's. */
uint64_t tp_own_text_bytes(const tp_own_text *text, const tp_footprint *footprint);

/* Doubles the sequences, which is faster, if they fit in `limit` bytes and each gets a whole document. */
void tp_own_text_widen(tp_own_text *text, const tp_footprint *footprint, uint64_t limit);

/* Replaces the engine's room, and appends to `chunks`. The seeds are fixed. */
int tp_own_text_write(const tp_own_text *text, tp_llama *llama, tp_arena *arena, tp_chunks *chunks,
                      tp_error *err);

#endif
