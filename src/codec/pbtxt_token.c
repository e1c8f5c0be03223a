#include "codec/pbtxt_token.h"

#include <inttypes.h>

#include "base/text.h"

static const char escape_letters[] = "abfnrtv\\?'\"";
static const char escape_meanings[] = "\a\b\f\n\r\t\v\\?'\"";

bool tp_pbtxt_sees(const tp_pbtxt_lexer *lexer, const char *characters)
{
    return lexer->at < lexer->end && *lexer->at && strchr(characters, *lexer->at);
}

static void finish_token(tp_pbtxt_lexer *lexer)
{
    lexer->token_end = lexer->at;
    for (bool in_comment = false; lexer->at < lexer->end; lexer->at++) {
        if (*lexer->at == '\n') {
            in_comment = false;
            lexer->line++;
            lexer->line_start = lexer->at + 1;
        } else if (*lexer->at == '#') {
            in_comment = true;
        } else if (!in_comment && !tp_pbtxt_sees(lexer, " \t\r\v\f")) {
            return;
        }
    }
}

void tp_pbtxt_lexer_init(tp_pbtxt_lexer *lexer, tp_string text, tp_error *err)
{
    *lexer = (tp_pbtxt_lexer){text.data, text.data + text.size, text.data, text.data, 1, err};
    finish_token(lexer);
}

void tp_pbtxt_blame(const tp_pbtxt_lexer *lexer)
{
    tp_error_prefix(lexer->err, "line %" PRIu64 ", column %td", lexer->line,
                    lexer->at - lexer->line_start + 1);
}

bool tp_pbtxt_accept(tp_pbtxt_lexer *lexer, char symbol)
{
    if (lexer->at == lexer->end || *lexer->at != symbol)
        return false;
    lexer->at++;
    finish_token(lexer);
    return true;
}

tp_string tp_pbtxt_word(tp_pbtxt_lexer *lexer)
{
    const char *start = lexer->at;
    bool is_number = tp_pbtxt_sees(lexer, "0123456789.");
    for (; lexer->at < lexer->end; lexer->at++) {
        char c = *lexer->at, lower = (char)(c | 0x20);
        bool in_number = is_number && (c == '.' || ((c == '-' || c == '+') && (lexer->at[-1] | 0x20) == 'e'));
        if (!in_number && !tp_is_digit(c) && c != '_' && (lower < 'a' || lower > 'z'))
            break;
    }
    tp_string word = {start, (size_t)(lexer->at - start)};
    if (word.size)
        finish_token(lexer);
    return word;
}

/* Returns how many digits it took. */
static unsigned take_digits(tp_pbtxt_lexer *lexer, unsigned base, unsigned most, uint32_t *value)
{
    unsigned count = 0;
    *value = 0;
    for (; count < most && tp_pbtxt_sees(lexer, base == 8 ? "01234567" : "0123456789abcdefABCDEF"); count++) {
        char c = *lexer->at++;
        *value = *value * base + (uint32_t)(tp_is_digit(c) ? c - '0' : (c | 0x20) - 'a' + 10);
    }
    return count;
}

static bool take_code_point(tp_pbtxt_lexer *lexer, tp_buffer *value)
{
    uint32_t code, low;
    unsigned digits = *lexer->at++ == 'u' ? 4 : 8;
    if (take_digits(lexer, 16, digits, &code) != digits || code > 0x10FFFF)
        return false;
    if (code >> 10 == 0xD800 >> 10 && lexer->end - lexer->at >= 2 && memcmp(lexer->at, "\\u", 2) == 0) {
        lexer->at += 2;
        if (take_digits(lexer, 16, 4, &low) != 4 || low >> 10 != 0xDC00 >> 10)
            return false;
        code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    }
    char bytes[4];
    tp_buffer_add(value, bytes, tp_utf8_encode(code, bytes));
    return true;
}

/* What follows a backslash. */
static bool take_escape(tp_pbtxt_lexer *lexer, tp_buffer *value)
{
    uint32_t byte;
    if (tp_pbtxt_sees(lexer, "uU"))
        return take_code_point(lexer, value);
    if (tp_pbtxt_sees(lexer, escape_letters)) {
        byte = (uint8_t)escape_meanings[strchr(escape_letters, *lexer->at++) - escape_letters];
    } else {
        bool is_hex = tp_pbtxt_sees(lexer, "xX");
        lexer->at += is_hex;
        if (take_digits(lexer, is_hex ? 16 : 8, is_hex ? 2 : 3, &byte) == 0)
            return false;
    }
    tp_buffer_add_le(value, byte, 1);
    return true;
}

int tp_pbtxt_string(tp_pbtxt_lexer *lexer, tp_buffer *value)
{
    while (tp_pbtxt_sees(lexer, "\"'")) {
        char quote = *lexer->at++;
        while (!tp_pbtxt_accept(lexer, quote)) {
            if (lexer->at == lexer->end || *lexer->at == '\n' || *lexer->at == '\0')
                return tp_pbtxt_fail(lexer, "a string is not closed on its line; add the missing quote");
            if (*lexer->at++ != '\\')
                tp_buffer_add(value, lexer->at - 1, 1);
            else if (!take_escape(lexer, value))
                return tp_pbtxt_fail(lexer, "a string has an invalid escape; write a backslash as \\\\");
        }
    }
    return tp_buffer_check(value, lexer->err);
}

void tp_pbtxt_add_quoted(tp_buffer *buffer, tp_string text)
{
    tp_buffer_add_text(buffer, "\"");
    for (size_t at = 0, length; at < text.size; at += length) {
        uint32_t code = 0;
        length = tp_utf8_decode((tp_string){text.data + at, text.size - at}, &code);
        if (length == 0 || code < 0x20 || code == 0x7F) {
            tp_buffer_printf(buffer, "\\%03o", (uint8_t)text.data[at]);
            length = 1;
            continue;
        }
        if (code == '"' || code == '\\')
            tp_buffer_add_text(buffer, "\\");
        tp_buffer_add(buffer, text.data + at, length);
    }
    tp_buffer_add_text(buffer, "\"");
}
