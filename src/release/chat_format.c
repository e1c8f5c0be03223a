#include "release/chat_format.h"

#include "base/checked.h"
#include "base/text.h"

#define MESSAGE "MESSAGE0MESSAGE"

/* Lays out the messages of these roles, and gives the texts before, between and after them. */
static int cut_conversation(tp_llama *llama, tp_arena *arena, const char *const *roles, size_t count,
                            tp_string *pieces, bool *fits, tp_error *err)
{
    tp_names messages = {0};
    tp_string rest;
    for (size_t i = 0; i < count; i++) {
        TP_TRY(TP_PUSH(arena, &messages, err, roles[i]));
        TP_TRY(TP_PUSH(arena, &messages, err, MESSAGE));
    }
    TP_TRY(tp_llama_format_chat(llama, arena, &messages, true, &rest, err));
    *fits = false;
    for (size_t i = 0; i < count; i++) {
        const char *message = rest.size ? memmem(rest.data, rest.size, MESSAGE, strlen(MESSAGE)) : NULL;
        if (!message)
            return 0;
        pieces[i] = (tp_string){rest.data, (size_t)(message - rest.data)};
        rest = (tp_string){message + strlen(MESSAGE), rest.size - pieces[i].size - strlen(MESSAGE)};
    }
    pieces[count] = rest;
    *fits = true;
    return 0;
}

/* The length of `piece` at the start of Jinja's source, where a line end may be spelt \n. 0 if it is not
 * there. */
static size_t match_source(const char *source, tp_string piece)
{
    const char *at = source;
    for (size_t i = 0; i < piece.size; i++) {
        bool is_spelt = piece.data[i] == '\n' && tp_starts_with(at, "\\n");
        if (!is_spelt && (!*at || *at != piece.data[i]))
            return 0;
        at += is_spelt ? 2 : 1;
    }
    return (size_t)(at - source);
}

/* llama.cpp runs no Jinja, and so drops a default system message. Where there is one, the template has it
 * whole in one literal: plain words between the marks of a system turn. */
static tp_string find_default_system(const char *source, const tp_chat_format *format)
{
    tp_string end_of_turn = format->after_system;
    const char *line_end = memchr(end_of_turn.data, '\n', end_of_turn.size);
    end_of_turn.size = line_end ? (size_t)(line_end - end_of_turn.data) : end_of_turn.size;
    for (; *source; source++) {
        const char *start = source + match_source(source, format->before_system);
        for (const char *end = start; start > source && *end && !strchr("{}'\"\\\n", *end); end++)
            if (match_source(end, end_of_turn))
                return (tp_string){start, (size_t)(end - start)};
    }
    return tp_string_of("");
}

int tp_chat_format_learn(tp_llama *llama, tp_arena *arena, tp_chat_format *format, tp_error *err)
{
    static const char *const plain[] = {"user", "assistant", "user"};
    static const char *const instructed[] = {"system", "user"};
    tp_string turns[TP_COUNT_OF(plain) + 1], system[TP_COUNT_OF(instructed) + 1];
    bool has_system;
    *format = (tp_chat_format){0};
    TP_TRY(cut_conversation(llama, arena, plain, TP_COUNT_OF(plain), turns, &format->is_known, err));
    if (!format->is_known)
        return 0;
    *format = (tp_chat_format){true, turns[0], .earlier_answer = turns[1], .next_turn = turns[2],
                               .answer = turns[3]};
    TP_TRY(cut_conversation(llama, arena, instructed, TP_COUNT_OF(instructed), system, &has_system, err));
    /* A format without system messages gets them before the user's first. */
    format->before_system = has_system ? system[0] : format->opening;
    format->after_system = has_system ? system[1] : tp_string_of("\n\n");
    const tp_value *source = tp_metadata_find(&llama->model->gguf->metadata, "tokenizer.chat_template");
    format->default_system = find_default_system(tp_value_string(source).data, format);
    return 0;
}
