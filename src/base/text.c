#include "base/text.h"

#include <stdio.h>
#include <strings.h>

#include "base/checked.h"

bool tp_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && strcmp(text + length - wanted, suffix) == 0;
}

bool tp_ends_with_nocase(const char *text, const char *suffix)
{
    size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && strcasecmp(text + length - wanted, suffix) == 0;
}

static int fold(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A' + 'a';
    return c == '_' ? '-' : c;
}

bool tp_same_name(const char *a, const char *b)
{
    while (*a && fold(*a) == fold(*b))
        a++, b++;
    return !*a && !*b;
}

int tp_natural_compare(const char *a, const char *b)
{
    while (*a && *b) {
        size_t digits_a = strspn(a, "0123456789"), digits_b = strspn(b, "0123456789");
        if (digits_a && digits_b && digits_a != digits_b)
            return digits_a < digits_b ? -1 : 1;
        size_t step = digits_a && digits_b ? digits_a : 1;
        int order = memcmp(a, b, step);
        if (order)
            return order;
        a += step;
        b += step;
    }
    return (*a != '\0') - (*b != '\0');
}

size_t tp_utf8_decode(tp_string text, uint32_t *code_point)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text.data;
    if (text.size == 0)
        return 0;
    if (bytes[0] < 0x80) {
        *code_point = bytes[0];
        return 1;
    }
    size_t length = (size_t)(bytes[0] >= 0xC0) + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0) + 1;
    if (length == 1 || length > text.size || bytes[0] > 0xF4)
        return 0;
    uint32_t value = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3FU);
    }
    if (value < smallest[length] || value > 0x10FFFF || (value >= 0xD800 && value <= 0xDFFF))
        return 0;
    *code_point = value;
    return length;
}

size_t tp_utf8_encode(uint32_t code_point, char out[4])
{
    static const uint8_t lead[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t length = (size_t)(code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000) + 1;
    for (size_t i = length - 1; i > 0; i--, code_point >>= 6)
        out[i] = (char)(0x80 | (code_point & 0x3F));
    out[0] = (char)(lead[length] | code_point);
    return length;
}

bool tp_utf8_valid(tp_string text)
{
    uint32_t ignored;
    for (size_t length; text.size; text = (tp_string){text.data + length, text.size - length}) {
        length = tp_utf8_decode(text, &ignored);
        if (length == 0)
            return false;
    }
    return true;
}

tp_bom tp_bom_of(const char *text, size_t size)
{
    static const tp_bom marks[] = {{"\xEF\xBB\xBF", 3, "UTF-8"},
                                   {"\xFF\xFE\0\0", 4, "UTF-32LE"},
                                   {"\0\0\xFE\xFF", 4, "UTF-32BE"},
                                   {"\xFF\xFE", 2, "UTF-16LE"},
                                   {"\xFE\xFF", 2, "UTF-16BE"}};
    for (size_t i = 0; i < TP_COUNT_OF(marks); i++)
        if (size >= marks[i].size && memcmp(text, marks[i].bytes, marks[i].size) == 0)
            return marks[i];
    return (tp_bom){"", 0, "UTF-8"};
}

static bool steers_terminal(uint32_t c)
{
    return c < 0x20 || (c >= 0x7F && c < 0xA0) || (c >= 0x2028 && c <= 0x202E) ||
           (c >= 0x2066 && c <= 0x2069);
}

/* Writes the printable form of the first character, and returns how many bytes that character had. */
static size_t escape_one(tp_string text, char out[12])
{
    uint32_t c = 0;
    size_t length = tp_utf8_decode(text, &c);
    if (length && !steers_terminal(c))
        (void)snprintf(out, 12, "%.*s", (int)length, text.data);
    else if (length && (c == '\n' || c == '\r' || c == '\t'))
        (void)snprintf(out, 12, "\\%c", c == '\n' ? 'n' : c == '\r' ? 'r' : 't');
    else if (length > 1)
        (void)snprintf(out, 12, "\\u%04x", c);
    else
        (void)snprintf(out, 12, "\\x%02x", (uint8_t)text.data[0]);
    return length ? length : 1;
}

void tp_escape_for_terminal(tp_string text, char *out, size_t capacity)
{
    size_t used = 0;
    while (text.size) {
        char piece[12] = {text.data[0]};
        size_t taken = piece[0] >= ' ' && piece[0] <= '~' ? 1 : escape_one(text, piece);
        size_t length = strlen(piece);
        if (used + length + sizeof "..." > capacity) {
            memcpy(out + used, "...", sizeof "...");
            return;
        }
        memcpy(out + used, piece, length + 1);
        used += length;
        text = (tp_string){text.data + taken, text.size - taken};
    }
    out[used] = '\0';
}

enum {
    LONGEST_SUGGESTED = 127
};

/* Edits between two words, where swapping two neighbours is one edit. */
static size_t edit_distance(const char *a, size_t length_a, const char *b, size_t length_b)
{
    size_t rows[3][LONGEST_SUGGESTED + 1] = {{0}};
    for (size_t j = 0; j <= length_b; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= length_a; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (size_t j = 1; j <= length_b; j++) {
            row[j] =
                tp_min(tp_min(above[j], row[j - 1]) + 1, above[j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) && fold(a[i - 2]) == fold(b[j - 1]))
                row[j] = tp_min(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[length_a % 3][length_b];
}

void tp_suggest(tp_suggestion *suggestion, const char *candidate)
{
    size_t length = strlen(suggestion->word), candidate_length = strlen(candidate);
    size_t most_edits = tp_min(1 + length / 4, 4), longer = tp_max(length, candidate_length);
    if (longer > LONGEST_SUGGESTED || longer - tp_min(length, candidate_length) > most_edits)
        return;
    size_t distance = edit_distance(suggestion->word, length, candidate, candidate_length);
    bool close = distance <= most_edits && distance < length;
    if (close && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}

tp_label tp_suggestion_text(const tp_suggestion *suggestion)
{
    tp_label label = {""};
    if (suggestion->best)
        (void)snprintf(label.text, sizeof label.text, "; did you mean '%s'?", suggestion->best);
    return label;
}
