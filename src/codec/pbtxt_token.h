/* The words of protobuf's text format. */
#ifndef TP_CODEC_PBTXT_TOKEN_H
#define TP_CODEC_PBTXT_TOKEN_H

#include "base/buffer.h"

typedef struct tp_pbtxt_lexer {
    const char *at; /* always at a token, or at `end` */
    const char *end;
    const char *token_end; /* of the token before */
    const char *line_start;
    uint64_t line;
    tp_error *err;
} tp_pbtxt_lexer;

void tp_pbtxt_lexer_init(tp_pbtxt_lexer *lexer, tp_string text, tp_error *err);

/* Fails with the lexer's place before the cause. */
#define tp_pbtxt_fail(lexer, ...) \
    (tp_error_set((lexer)->err, TP_ERR_INPUT, __VA_ARGS__), tp_pbtxt_blame(lexer), (int)TP_ERR_INPUT)
void tp_pbtxt_blame(const tp_pbtxt_lexer *lexer);

/* Whether the next token starts with one of these characters. */
bool tp_pbtxt_sees(const tp_pbtxt_lexer *lexer, const char *characters);

/* Takes the next token if it is this symbol. */
bool tp_pbtxt_accept(tp_pbtxt_lexer *lexer, char symbol);

/* Takes a name or an unsigned number. Empty if something else comes next. */
tp_string tp_pbtxt_word(tp_pbtxt_lexer *lexer);

/* Takes adjacent quoted strings, and appends what they mean. */
int tp_pbtxt_string(tp_pbtxt_lexer *lexer, tp_buffer *value);

/* Appends a string in quotes. Valid UTF-8 stays as it is. */
void tp_pbtxt_add_quoted(tp_buffer *buffer, tp_string text);

#endif
