/* A model's chat format as the fixed texts around its messages. llama.cpp knows the format, so we have it lay
 * out a few conversations and cut those apart. */
#ifndef TP_RELEASE_CHAT_FORMAT_H
#define TP_RELEASE_CHAT_FORMAT_H

#include "run/llama/engine.h"

/* A conversation is one of
 *
 *   opening                                   USER answer
 *   before_system SYSTEM after_system         USER answer
 *
 * where each earlier exchange puts "earlier_answer ASSISTANT next_turn USER" before `answer`. */
typedef struct tp_chat_format {
    bool is_known;
    tp_string opening, before_system, after_system;
    tp_string earlier_answer, next_turn, answer;
    tp_string default_system; /* that the model's template gives a conversation without one; may be empty */
} tp_chat_format;

int tp_chat_format_learn(tp_llama *llama, tp_arena *arena, tp_chat_format *format, tp_error *err);

#endif
