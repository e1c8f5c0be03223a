#include "codec/pbtxt.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"
#include "codec/pbtxt_token.h"

typedef struct parser {
    tp_arena *arena;
    tp_pbtxt_lexer lexer;
    tp_pbtxt_unknown unknown;
    tp_buffer string;
} parser;

static int parse_fields(parser *p, tp_message *message, char closer, unsigned depth);

static tp_label label_of(tp_string word)
{
    tp_label label;
    (void)snprintf(label.text, sizeof label.text, "%.*s", (int)tp_min(word.size, 100), word.data);
    return label;
}

/* Decimal, octal or hexadecimal. */
static bool read_magnitude(tp_string word, uint64_t *value)
{
    bool prefixed = word.size > 1 && word.data[0] == '0';
    unsigned base = !prefixed ? 10 : (word.data[1] | 0x20) == 'x' && word.size > 2 ? 16 : 8;
    *value = 0;
    for (size_t i = base == 16 ? 2 : 0; i < word.size; i++) {
        char c = word.data[i];
        unsigned digit = tp_is_digit(c) ? (unsigned)(c - '0')
                         : c >= 'A'     ? (unsigned)(c | 0x20) - 'a' + 10
                                        : base;
        if (digit >= base || !tp_multiply(*value, base, value) || !tp_add(*value, digit, value))
            return false;
    }
    return word.size > 0;
}

static bool read_integer(tp_field_kind kind, tp_string word, bool negative, uint64_t *value)
{
    bool is_signed = kind != TP_FIELD_UINT32 && kind != TP_FIELD_UINT64;
    uint64_t most = kind == TP_FIELD_INT64 || kind == TP_FIELD_UINT64 ? UINT64_MAX : UINT32_MAX;
    if (!read_magnitude(word, value) || (negative && !is_signed) ||
        *value > (is_signed ? most / 2 + negative : most))
        return false;
    *value = negative ? 0 - *value : *value;
    return true;
}

static bool read_real(tp_field_kind kind, tp_string word, bool negative, uint64_t *bits)
{
    tp_label name = label_of(word);
    double value = strcasecmp(name.text, "nan") == 0 ? NAN : INFINITY;
    if (!isnan(value) && strcasecmp(name.text, "inf") != 0 && strcasecmp(name.text, "infinity") != 0) {
        word.size -= word.size && (word.data[word.size - 1] | 0x20) == 'f';
        if (!tp_parse_double(word, &value))
            return false;
    }
    value = negative ? -value : value;
    float narrow = (float)value;
    *bits = kind == TP_FIELD_FLOAT ? tp_load_le(&narrow, sizeof narrow) : tp_load_le(&value, sizeof value);
    return true;
}

static bool read_bool(tp_string word, uint64_t *value)
{
    static const char *const spellings[] = {"false", "true", "False", "True", "f", "t", "0", "1"};
    for (size_t i = 0; i < TP_COUNT_OF(spellings); i++)
        if (tp_string_is(word, spellings[i])) {
            *value = i % 2;
            return true;
        }
    return false;
}

static int read_enum_name(const tp_pbtxt_lexer *place, const tp_schema *known, tp_string word,
                          uint64_t *value)
{
    const tp_enum_value *values = known->type;
    for (size_t i = 0; values[i].name; i++)
        if (tp_string_is(word, values[i].name)) {
            *value = (uint64_t)(int64_t)values[i].number;
            return 0;
        }
    int status = tp_pbtxt_fail(place, "'%s' is no value of '%s'", label_of(word).text, known->name);
    for (size_t i = 0; values[i].name; i++)
        tp_error_append(place->err, "%s%s", i ? ", " : "; write one of ", values[i].name);
    return status;
}

static int parse_number(parser *p, const tp_schema *known, tp_field *field)
{
    tp_pbtxt_lexer place = p->lexer;
    if (tp_pbtxt_sees(&place, "\"'"))
        return tp_pbtxt_fail(&place, "'%s' takes no string; remove the quotes", known->name);
    bool negative = tp_pbtxt_accept(&p->lexer, '-');
    tp_string word = tp_pbtxt_word(&p->lexer);
    field->wire_type = (uint8_t)tp_field_kind_wire_type(known->kind);
    if (known->kind == TP_FIELD_ENUM && !negative && word.size && !tp_is_digit(word.data[0]))
        return read_enum_name(&place, known, word, &field->value);
    if (known->kind == TP_FIELD_BOOL)
        return !negative && read_bool(word, &field->value)
                   ? 0
                   : tp_pbtxt_fail(&place, "'%s' takes true or false", known->name);
    if (field->wire_type != TP_WIRE_VARINT)
        return read_real(known->kind, word, negative, &field->value)
                   ? 0
                   : tp_pbtxt_fail(&place, "'%s' takes a number", known->name);
    return read_integer(known->kind, word, negative, &field->value)
               ? 0
               : tp_pbtxt_fail(&place, "'%s' takes a whole number within its range", known->name);
}

static int parse_string(parser *p, const tp_schema *known, tp_field *field)
{
    tp_pbtxt_lexer place = p->lexer;
    if (!tp_pbtxt_sees(&place, "\"'"))
        return tp_pbtxt_fail(&place, "'%s' takes a string; put it in quotes", known->name);
    p->string.size = 0;
    TP_TRY(tp_pbtxt_string(&p->lexer, &p->string));
    tp_string text = {p->string.size ? p->string.data : "", p->string.size};
    if (known->kind == TP_FIELD_STRING && !tp_utf8_valid(text))
        return tp_pbtxt_fail(&place, "'%s' is not valid UTF-8; save the file as UTF-8", known->name);
    field->form = TP_FORM_TEXT;
    field->value = text.size;
    field->text = tp_arena_copy(p->arena, text.data, text.size);
    return field->text ? 0 : tp_fail_memory(place.err);
}

static int parse_child(parser *p, tp_message *child, unsigned depth)
{
    if (depth >= TP_MAX_NESTING)
        return tp_pbtxt_fail(&p->lexer, "messages are nested deeper than the limit of %d", TP_MAX_NESTING);
    if (tp_pbtxt_accept(&p->lexer, '<'))
        return parse_fields(p, child, '>', depth + 1);
    if (!tp_pbtxt_accept(&p->lexer, '{'))
        return tp_pbtxt_fail(&p->lexer, "expected '{'");
    return parse_fields(p, child, '}', depth + 1);
}

static int skip_value(parser *p, unsigned depth)
{
    p->string.size = 0;
    if (tp_pbtxt_sees(&p->lexer, "{<"))
        return parse_child(p, NULL, depth);
    if (tp_pbtxt_sees(&p->lexer, "\"'"))
        return tp_pbtxt_string(&p->lexer, &p->string);
    tp_pbtxt_accept(&p->lexer, '-');
    return tp_pbtxt_word(&p->lexer).size ? 0 : tp_pbtxt_fail(&p->lexer, "expected a value");
}

/* Only skips the value if its field is not `known`. */
static int parse_value(parser *p, tp_message *message, const tp_schema *known, unsigned depth)
{
    if (!known)
        return skip_value(p, depth);
    tp_field field = {.number = known->number, .offset = p->lexer.line};
    if (known->kind == TP_FIELD_MESSAGE) {
        field.form = TP_FORM_CHILD;
        field.child = tp_message_new(p->arena, known->type);
        TP_TRY(field.child ? parse_child(p, field.child, depth) : tp_fail_memory(p->lexer.err));
    } else {
        TP_TRY(known->kind >= TP_FIELD_STRING ? parse_string(p, known, &field)
                                              : parse_number(p, known, &field));
    }
    return tp_message_add(p->arena, message, field, p->lexer.err);
}

static int parse_values(parser *p, tp_message *message, const tp_schema *known, unsigned depth)
{
    tp_pbtxt_lexer *lexer = &p->lexer;
    if (!tp_pbtxt_accept(lexer, ':') && known && known->kind != TP_FIELD_MESSAGE)
        return tp_pbtxt_fail(lexer, "expected ':' after '%s'", known->name);
    if (known && known->label != TP_REPEATED && tp_pbtxt_sees(lexer, "["))
        return tp_pbtxt_fail(lexer, "'%s' takes one value; remove the brackets", known->name);
    if (!tp_pbtxt_accept(lexer, '['))
        return parse_value(p, message, known, depth);
    for (bool first = true; !tp_pbtxt_accept(lexer, ']'); first = false) {
        if (!first && !tp_pbtxt_accept(lexer, ','))
            return tp_pbtxt_fail(lexer, "expected ',' or ']'; put a comma between the items of a list");
        if (tp_pbtxt_sees(lexer, "]"))
            return tp_pbtxt_fail(lexer, "a list ends with a comma; remove it");
        TP_TRY(parse_value(p, message, known, depth));
    }
    return 0;
}

/* A plain name, or that of an extension or an Any in brackets. */
static tp_string take_name(tp_pbtxt_lexer *lexer)
{
    const char *start = lexer->at;
    if (!tp_pbtxt_accept(lexer, '['))
        return tp_pbtxt_word(lexer);
    while (tp_pbtxt_word(lexer).size || tp_pbtxt_accept(lexer, '/'))
        continue;
    return (tp_string){start, tp_pbtxt_accept(lexer, ']') ? (size_t)(lexer->token_end - start) : 0};
}

static int parse_unknown(parser *p, tp_message *message, const tp_pbtxt_lexer *place, tp_string name,
                         unsigned depth)
{
    if (message && p->unknown == TP_PBTXT_REFUSE_UNKNOWN) {
        tp_label word = label_of(name);
        tp_suggestion suggestion = {.word = word.text};
        for (const tp_schema *known = message->schema; known && known->name; known++)
            tp_suggest(&suggestion, known->name);
        return tp_pbtxt_fail(place, "there is no field '%s' here%s", word.text,
                             suggestion.best ? tp_suggestion_text(&suggestion).text : "; remove or move it");
    }
    TP_TRY(parse_values(p, NULL, NULL, depth));
    tp_string spelling = {place->at, (size_t)(p->lexer.token_end - place->at)};
    return message ? tp_message_add_string(p->arena, message, 0, spelling, place->err) : 0;
}

/* Skips the fields if `message` is NULL. The top level has no `closer`. */
static int parse_fields(parser *p, tp_message *message, char closer, unsigned depth)
{
    tp_pbtxt_lexer *lexer = &p->lexer;
    uint64_t seen = 0;
    const tp_schema *chosen = NULL;
    while (closer ? !tp_pbtxt_accept(lexer, closer) : lexer->at < lexer->end) {
        tp_pbtxt_lexer place = *lexer;
        tp_string name = take_name(lexer);
        if (name.size == 0)
            return closer ? tp_pbtxt_fail(&place, "expected a field's name or '%c'", closer)
                          : tp_pbtxt_fail(&place, "expected a field's name");
        const tp_schema *known = message ? message->schema : NULL;
        while (known && known->name && !tp_string_is(name, known->name))
            known++;
        if (!known || !known->name) {
            TP_TRY(parse_unknown(p, message, &place, name, depth));
        } else {
            uint64_t bit = 1ULL << (known - message->schema);
            if (known->label != TP_REPEATED && (seen & bit))
                return tp_pbtxt_fail(&place, "'%s' is given twice; keep one", known->name);
            if (known->label == TP_ONE_OF && chosen)
                return tp_pbtxt_fail(&place, "'%s' excludes '%s'; keep one", known->name, chosen->name);
            seen |= bit;
            chosen = known->label == TP_ONE_OF ? known : chosen;
            TP_TRY(parse_values(p, message, known, depth));
        }
        if (!tp_pbtxt_accept(lexer, ','))
            tp_pbtxt_accept(lexer, ';');
    }
    return 0;
}

int tp_pbtxt_parse(tp_arena *arena, tp_string text, const tp_schema *schema, tp_pbtxt_unknown unknown,
                   tp_message **message, tp_error *err)
{
    parser p = {.arena = arena, .unknown = unknown};
    tp_pbtxt_lexer_init(&p.lexer, text, err);
    if (tp_bom_of(text.data, text.size).size)
        return tp_pbtxt_fail(&p.lexer, "protobuf refuses a byte-order mark; save the file without one");
    *message = tp_message_new(arena, schema);
    int status = *message ? parse_fields(&p, *message, 0, 0) : tp_fail_memory(err);
    tp_buffer_free(&p.string);
    return status;
}
