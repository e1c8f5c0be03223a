/* llama.cpp, reached through the program tensorpress-llama. A failure of that process, whatever its cause, is
 * an error here that quotes its first error message. */
#ifndef TP_RUN_LLAMA_ENGINE_H
#define TP_RUN_LLAMA_ENGINE_H

#include "base/helper.h"
#include "run/llama/protocol.h"
#include "run/llama/runnable.h"

typedef TP_VECTOR(int32_t) tp_tokens;

typedef struct tp_llama {
    const tp_runnable *model;
    const tp_context *context;
    tp_llama_facts facts;
    tp_llama_buffers buffers; /* of the latest room */
    tp_helper *helper;
    int log;
} tp_llama;

/* Fails, saying how to get it, if the runner is not installed or cannot start. */
int tp_llama_require(tp_arena *arena, tp_error *err);

/* Loads the model. The process ends with the arena. */
int tp_llama_start(tp_arena *arena, const tp_runnable *model, unsigned gpu_layers, const tp_context *context,
                   tp_llama **llama, tp_error *err);

/* Comes before any decoding, and forgets all sequences. */
int tp_llama_reserve(tp_llama *llama, tp_llama_room room, tp_error *err);

/* Appends to `tokens`. `flags` are of tp_llama_tokenizing. */
int tp_llama_tokenize(tp_llama *llama, tp_arena *arena, tp_string text, uint32_t flags, tp_tokens *tokens,
                      tp_error *err);
int tp_llama_detokenize(tp_llama *llama, tp_arena *arena, const int32_t *tokens, size_t count,
                        tp_string *text, tp_error *err);

/* `messages` alternates between roles and contents. The text is empty if the model has no chat format that
 * llama.cpp knows. */
int tp_llama_format_chat(tp_llama *llama, tp_arena *arena, const tp_names *messages, bool begins_answer,
                         tp_string *text, tp_error *err);

/* An event, with what follows it when inputs are collected. */
typedef struct tp_llama_input {
    tp_llama_event event;
    const tp_llama_use *uses;
    const float *rows; /* [row_count, length] */
} tp_llama_input;

typedef struct tp_llama_batch {
    tp_llama_decoding decoding;
    const tp_llama_slot *slots;
    const tp_llama_tap *taps;
    int (*on_event)(void *user, const tp_llama_input *input, tp_error *err);
    void *user;
    float *outputs; /* [output slots, vocabulary], or one embedding; NULL if they are not wanted */
} tp_llama_batch;

int tp_llama_decode(tp_llama *llama, const tp_llama_batch *batch, tp_error *err);

/* One sequence from its start, with outputs from position `first_output` on. */
void tp_llama_fill_slots(tp_llama_slot *slots, const int32_t *tokens, uint32_t count, int32_t sequence,
                         uint32_t first_output);

/* Fails, naming `what` and the likely cause. */
int tp_llama_fail_not_finite(const tp_llama *llama, const char *what, tp_error *err);

#endif
