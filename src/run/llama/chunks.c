#include "run/llama/chunks.h"

#include "base/checked.h"

enum {
    SHORTEST_CHUNK = 16
};

int tp_chunks_init(tp_llama *llama, tp_arena *arena, uint32_t length, tp_chunks *chunks, tp_error *err)
{
    *chunks = (tp_chunks){.length = (uint32_t)tp_min(length, llama->facts.trained_length)};
    if (chunks->length < SHORTEST_CHUNK)
        return tp_fail_input(err, "%s: its context of %u tokens is too short to measure anything",
                             llama->model->gguf->location, chunks->length);
    if (!llama->model->embeds)
        return 0;
    TP_TRY(tp_llama_tokenize(llama, arena, tp_string_of(""), TP_LLAMA_ADD_SPECIAL, &chunks->frame, err));
    chunks->frame_before = chunks->frame.count && llama->facts.adds_bos;
    return 0;
}

static int append(tp_arena *arena, const tp_tokens *from, size_t first, size_t end, tp_tokens *to,
                  tp_error *err)
{
    for (size_t i = first; i < end; i++)
        TP_TRY(TP_PUSH(arena, to, err, from->items[i]));
    return 0;
}

int tp_chunks_add(const tp_llama *llama, tp_arena *arena, const tp_tokens *text, tp_chunks *chunks,
                  tp_error *err)
{
    tp_tokens *tokens = &chunks->tokens;
    size_t room = tp_chunks_room(chunks);
    for (size_t at = 0; at + room <= text->count; at += room) {
        size_t start = tokens->count;
        TP_TRY(append(arena, &chunks->frame, 0, chunks->frame_before, tokens, err));
        TP_TRY(append(arena, text, at, at + room, tokens, err));
        TP_TRY(append(arena, &chunks->frame, chunks->frame_before, chunks->frame.count, tokens, err));
        if (llama->facts.adds_bos && llama->facts.bos >= 0)
            tokens->items[start] = llama->facts.bos;
    }
    return 0;
}
