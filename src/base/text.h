/* Strings, UTF-8, and numbers as people write and read them. */
#ifndef TP_BASE_TEXT_H
#define TP_BASE_TEXT_H

#include <string.h>

#include "tensorpress/core.h"

static inline tp_string tp_string_of(const char *text)
{
    return (tp_string){text, strlen(text)};
}

static inline bool tp_string_equal(tp_string a, tp_string b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool tp_string_is(tp_string a, const char *b)
{
    return tp_string_equal(a, tp_string_of(b));
}

static inline bool tp_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool tp_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline const char *tp_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

bool tp_ends_with(const char *text, const char *suffix);
bool tp_ends_with_nocase(const char *text, const char *suffix);

/* Equal but for letter case, and `_` against `-`: how names of types, options and recipes compare. */
bool tp_same_name(const char *a, const char *b);

/* Like strcmp, but runs of digits compare as numbers: "layer.2" comes before "layer.10". */
int tp_natural_compare(const char *a, const char *b);

/* The length of the character that starts `text`, or 0 if that is not valid UTF-8. */
size_t tp_utf8_decode(tp_string text, uint32_t *code_point);
size_t tp_utf8_encode(uint32_t code_point, char out[4]);
bool tp_utf8_valid(tp_string text);

/* Spells out control characters, direction overrides and invalid UTF-8. Cuts with "..." to fit `capacity`,
 * which is at least 16. */
void tp_escape_for_terminal(tp_string text, char *out, size_t capacity);

/* A short text that is returned by value, for use as a printf argument: tp_size_text(n).text */
typedef struct tp_label {
    char text[200];
} tp_label;

/* "812 B", "270.9 MB": powers of 1000. */
tp_label tp_size_text(uint64_t bytes);

/* These take the whole text or return false. They do not depend on the locale. */
bool tp_parse_u64(tp_string text, uint64_t *value);
bool tp_parse_i64(tp_string text, int64_t *value);
bool tp_parse_double(tp_string text, double *value);
/* "4.5GB", "500M", "2GiB" or a number of bytes. */
bool tp_parse_size(const char *text, uint64_t *bytes);

/* The shortest text that reads back as the same double, or as the same float. */
tp_label tp_double_text(double value);
tp_label tp_float_text(float value);

/* Finds what a misspelt word meant: start from {.word = ...} and offer every candidate. */
typedef struct tp_suggestion {
    const char *word;
    const char *best; /* NULL while nothing is close */
    size_t distance;
} tp_suggestion;

void tp_suggest(tp_suggestion *suggestion, const char *candidate);

/* "; did you mean 'BEST'?", or nothing. */
tp_label tp_suggestion_text(const tp_suggestion *suggestion);

/* A byte order mark. Where there is none, the size is 0 and the encoding UTF-8. */
typedef struct tp_bom {
    const char *bytes;
    size_t size;
    const char *encoding; /* as iconv names it */
} tp_bom;

tp_bom tp_bom_of(const char *text, size_t size);

#endif
