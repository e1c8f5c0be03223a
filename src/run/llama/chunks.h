/* Text as the model reads it: chunks of equal length, each from an empty cache, cut as llama-imatrix and
 * llama-perplexity cut them. */
#ifndef TP_RUN_LLAMA_CHUNKS_H
#define TP_RUN_LLAMA_CHUNKS_H

#include "run/llama/engine.h"

enum {
    TP_CHUNK_TOKENS = 512
};

typedef struct tp_chunks {
    uint32_t length;
    tp_tokens tokens; /* [count, length] */
    tp_tokens frame;  /* what an embedding model puts around a text */
    size_t frame_before;
} tp_chunks;

/* `length` is lowered to what the model was trained on. */
int tp_chunks_init(tp_llama *llama, tp_arena *arena, uint32_t length, tp_chunks *chunks, tp_error *err);

/* Tokens of running text that one chunk takes. */
static inline size_t tp_chunks_room(const tp_chunks *chunks)
{
    return chunks->length - chunks->frame.count;
}

static inline size_t tp_chunks_count(const tp_chunks *chunks)
{
    return chunks->tokens.count / chunks->length;
}

static inline const int32_t *tp_chunk_at(const tp_chunks *chunks, size_t index)
{
    return chunks->tokens.items + index * chunks->length;
}

/* Appends the whole chunks that `text` fills. */
int tp_chunks_add(const tp_llama *llama, tp_arena *arena, const tp_tokens *text, tp_chunks *chunks,
                  tp_error *err);

#endif
