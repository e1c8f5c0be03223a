#include "codec/json.h"

#include "base/buffer.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/text_file.h"

typedef struct parser {
    tp_arena *arena;
    char *at; /* the NUL after the text stops every scan */
    const char *end;
    const char *line_start;
    unsigned line;
    tp_buffer pending; /* items of the containers that are still open */
    tp_error *err;
} parser;

/* What people write by hand, or paste from a page, that JSON does not allow. */
static const char *likely_cause(const char *at)
{
    if (*at == '#' || tp_starts_with(at, "//") || tp_starts_with(at, "/*"))
        return "; JSON has no comments";
    if (*at == '}' || *at == ']')
        return "; is there a comma after the last item?";
    return tp_starts_with(at, "```") ? "; remove the Markdown fence around it" : "";
}

static int fail(const parser *p, const char *expected)
{
    if (p->at >= p->end)
        return tp_fail_input(p->err, "invalid JSON at line %u: the text ends early, as if truncated",
                             p->line);
    return tp_fail_input(p->err, "invalid JSON at line %u, column %zu: expected %s%s", p->line,
                         (size_t)(p->at - p->line_start) + 1, expected, likely_cause(p->at));
}

static void skip_blanks(parser *p)
{
    for (; *p->at == ' ' || *p->at == '\n' || *p->at == '\t' || *p->at == '\r'; p->at++)
        if (*p->at == '\n' || (*p->at == '\r' && p->at[1] != '\n')) {
            p->line++;
            p->line_start = p->at + 1;
        }
}

static inline bool take(parser *p, const char *word)
{
    if (*p->at != *word || !tp_starts_with(p->at, word))
        return false;
    p->at += strlen(word);
    return true;
}

static bool read_hex4(const char *text, uint32_t *unit)
{
    static const char digits[] = "0123456789abcdef";
    *unit = 0;
    for (int i = 0; i < 4; i++) {
        const char *digit = text[i] >= '0' ? strchr(digits, text[i] | 0x20) : NULL;
        if (!digit)
            return false;
        *unit = *unit << 4 | (uint32_t)(digit - digits);
    }
    return true;
}

static bool is_surrogate_pair(uint32_t high, uint32_t low)
{
    return high >> 10 == 0xD800 >> 10 && low >> 10 == 0xDC00 >> 10;
}

static uint32_t join_surrogates(uint32_t high, uint32_t low)
{
    return 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF));
}

/* An escape is never shorter than what it stands for, so `out` cannot overtake the input. */
static int parse_escape(parser *p, char **out)
{
    static const char spelt[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";
    const char *simple = *p->at ? strchr(spelt, *p->at) : NULL;
    if (simple) {
        *(*out)++ = meant[simple - spelt];
        p->at++;
        return 0;
    }
    uint32_t unit, low;
    if (*p->at != 'u' || !read_hex4(p->at + 1, &unit))
        return fail(p, "an escape such as \\n or \\u00e9");
    p->at += 5;
    if (tp_starts_with(p->at, "\\u") && read_hex4(p->at + 2, &low) && is_surrogate_pair(unit, low)) {
        unit = join_surrogates(unit, low);
        p->at += 6;
    }
    *out += tp_utf8_encode(unit, *out);
    return 0;
}

static int parse_string(parser *p, tp_json *value)
{
    char *start = p->at, *out = p->at;
    while (*p->at != '"') {
        if ((uint8_t)*p->at < 0x20 && *p->at != '\t')
            return fail(p, "the string's closing quote");
        if (*p->at++ == '\\')
            TP_TRY(parse_escape(p, &out));
        else
            *out++ = p->at[-1];
    }
    p->at++;
    *out = '\0';
    *value = (tp_json){TP_JSON_STRING, p->line & 0xFFFFFFF, (uint32_t)(out - start), {.text = start}};
    return 0;
}

static bool take_digits(parser *p)
{
    const char *start = p->at;
    while (tp_is_digit(*p->at))
        p->at++;
    return p->at > start;
}

static int parse_number(parser *p, tp_json *value)
{
    value->kind = TP_JSON_NUMBER;
    value->text = p->at;
    take(p, "-");
    if (!take(p, "NaN") && !take(p, "Infinity")) {
        if (!take_digits(p))
            return fail(p, "a value");
        if (take(p, ".") && !take_digits(p))
            return fail(p, "digits after the point");
        if (take(p, "e") || take(p, "E")) {
            p->at += *p->at == '+' || *p->at == '-';
            if (!take_digits(p))
                return fail(p, "an exponent");
        }
    }
    value->size = (uint32_t)(p->at - value->text);
    return 0;
}

static int parse_value(parser *p, tp_json *value, unsigned depth);

static int parse_entry(parser *p, bool has_key, unsigned depth)
{
    tp_json item;
    if (has_key) {
        skip_blanks(p);
        if (!take(p, "\""))
            return fail(p, "a key in double quotes");
        TP_TRY(parse_string(p, &item));
        tp_buffer_add(&p->pending, &item, sizeof item);
        skip_blanks(p);
        if (!take(p, ":"))
            return fail(p, "':'");
    }
    TP_TRY(parse_value(p, &item, depth));
    tp_buffer_add(&p->pending, &item, sizeof item);
    return tp_buffer_check(&p->pending, p->err);
}

static int parse_container(parser *p, tp_json *value, bool is_object, unsigned depth)
{
    if (depth >= TP_MAX_NESTING)
        return tp_fail_input(p->err, "JSON at line %u is nested deeper than the limit of %d", p->line,
                             TP_MAX_NESTING);
    const char *closer = is_object ? "}" : "]";
    size_t start = p->pending.size;
    value->kind = is_object ? TP_JSON_OBJECT : TP_JSON_ARRAY;
    skip_blanks(p);
    if (take(p, closer))
        return 0;
    do {
        TP_TRY(parse_entry(p, is_object, depth + 1));
        value->size++;
    } while (take(p, ","));
    if (!take(p, closer))
        return fail(p, is_object ? "',' or '}'" : "',' or ']'");

    void *items = tp_arena_alloc(p->arena, p->pending.size - start, 1);
    if (!items)
        return tp_fail_memory(p->err);
    value->items = memcpy(items, p->pending.data + start, p->pending.size - start);
    p->pending.size = start;
    return 0;
}

static int parse_value(parser *p, tp_json *value, unsigned depth)
{
    skip_blanks(p);
    *value = (tp_json){.kind = TP_JSON_NULL, .line = p->line & 0xFFFFFFF};
    if (take(p, "\"")) {
        TP_TRY(parse_string(p, value));
    } else if (*p->at == '{' || *p->at == '[') {
        TP_TRY(parse_container(p, value, *p->at++ == '{', depth));
    } else if (take(p, "true")) {
        value->kind = TP_JSON_BOOL;
        value->size = 1;
    } else if (take(p, "false")) {
        value->kind = TP_JSON_BOOL;
    } else if (!take(p, "null")) {
        TP_TRY(parse_number(p, value));
    }
    skip_blanks(p);
    return 0;
}

int tp_json_parse(tp_arena *arena, char *text, size_t size, const tp_json **root, tp_error *err)
{
    if (size > TP_MAX_TEXT_BYTES)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "the JSON is over the limit of %s",
                       tp_size_text(TP_MAX_TEXT_BYTES).text);
    tp_json *value = TP_NEW(arena, tp_json);
    if (!value)
        return tp_fail_memory(err);
    parser p = {.arena = arena, .at = text, .end = text + size, .line_start = text, .line = 1, .err = err};
    int status = parse_value(&p, value, 0);
    tp_buffer_free(&p.pending);
    *root = value;
    return status == 0 && p.at != p.end ? fail(&p, "the end of the text") : status;
}

int tp_json_load(tp_arena *arena, const char *path, const tp_json **root, tp_error *err)
{
    char *text;
    TP_TRY(tp_text_load(arena, path, &text, err));
    int status =
        *text ? tp_json_parse(arena, text, strlen(text), root, err) : tp_fail_input(err, "the file is empty");
    return tp_error_at(err, status, "%s", path);
}
