#include "api/option.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "tensor/type.h"

bool tp_option_is_named(const tp_option *option, const char *name)
{
    return tp_same_name(option->name, name) || (option->alias && tp_same_name(option->alias, name));
}

bool tp_option_is_in(const tp_option *table, const tp_option *option)
{
    while (table && table->name && table != option)
        table++;
    return table == option;
}

int tp_choose(const char *what, const char *word, const char *choices, unsigned *index, tp_error *err)
{
    enum {
        MOST_CHOICES = 16
    };
    char words[512], *rest = words;
    const char *known[MOST_CHOICES];
    unsigned count = 0;
    (void)snprintf(words, sizeof words, "%s", choices);
    while (rest && count < MOST_CHOICES)
        known[count++] = strsep(&rest, "|");

    tp_suggestion suggestion = {.word = word};
    for (*index = 0; *index < count; ++*index) {
        if (tp_same_name(word, known[*index]))
            return 0;
        tp_suggest(&suggestion, known[*index]);
    }
    tp_error_set(err, TP_ERR_ARGUMENT, "unknown %s '%s'", what, word);
    for (unsigned i = 0; i < count; i++)
        tp_error_append(err, "%s%s", i ? ", " : " (known: ", known[i]);
    tp_error_append(err, ")%s", tp_suggestion_text(&suggestion).text);
    return TP_ERR_ARGUMENT;
}

/* Fields are integers and enums of any width, and the processor is little-endian. */
static void store_integer(void *object, tp_option_field field, uint64_t value)
{
    memcpy((char *)object + field.offset, &value, field.size);
}

static int add_to_list(tp_arena *arena, const tp_option *option, const char *text, void *object,
                       tp_error *err)
{
    const char ***list = (const char ***)((char *)object + option->field.offset);
    size_t count = 0;
    while (*list && (*list)[count])
        count++;
    bool is_full = (count & (count + 1)) == 0; /* the room is a power of two, with the final NULL */
    if (is_full) {
        const char **longer = TP_NEW_ARRAY(arena, const char *, 2 * (count + 1));
        if (!longer)
            return tp_fail_memory(err);
        for (size_t i = 0; i < count; i++)
            longer[i] = (*list)[i];
        *list = longer;
    }
    (*list)[count] = text;
    store_integer(object, option->count, count + 1);
    return 0;
}

static int read_integer(const tp_option *option, const char *text, uint64_t *value, tp_error *err)
{
    unsigned index = 0;
    switch (option->kind) {
    case TP_OPTION_FLAG:
        TP_TRY(tp_choose(option->name, text ? text : "true", "false|true", &index, err));
        *value = index;
        return 0;
    case TP_OPTION_CHOICE:
        if (tp_choose(option->name, text, option->value, &index, err) < 0) {
            tp_error_prefix(err, "%s%s", option->is_operand ? "" : "--", option->name);
            return TP_ERR_ARGUMENT;
        }
        *value = option->least + index;
        return 0;
    case TP_OPTION_SIZE:
        if (tp_parse_size(text, value) && *value > 0)
            return 0;
        return tp_fail(err, TP_ERR_ARGUMENT, "--%s takes a size such as 500MB, 4.5GB or 2GiB, not '%s'",
                       option->name, text);
    default:
        if (tp_parse_u64(tp_string_of(text), value) && *value >= option->least && *value <= option->most)
            return 0;
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", option->name,
                       option->least, option->most, text);
    }
}

int tp_option_set(tp_arena *arena, const tp_option *option, const char *text, void *object, tp_error *err)
{
    void *field = (char *)object + option->field.offset;
    uint64_t integer;
    if (!text && option->kind != TP_OPTION_FLAG)
        return tp_fail(err, TP_ERR_ARGUMENT, "--%s needs a value", option->name);
    store_integer(object, option->given, true);
    if (option->parse)
        return option->parse(arena, text, field, err);
    switch (option->kind) {
    case TP_OPTION_TEXT:
        *(const char **)field = text;
        return 0;
    case TP_OPTION_LIST:
        return add_to_list(arena, option, text, object, err);
    case TP_OPTION_TYPE:
        return tp_type_parse(text, field, err);
    case TP_OPTION_REAL:
        if (tp_parse_double(tp_string_of(text), field) && isfinite(*(double *)field))
            return 0;
        return tp_fail(err, TP_ERR_ARGUMENT, "--%s takes a number, not '%s'", option->name, text);
    default:
        TP_TRY(read_integer(option, text, &integer, err));
        store_integer(object, option->field, integer);
        return 0;
    }
}

bool tp_option_is_set(const tp_option *option, const void *object)
{
    tp_option_field field = option->given.size ? option->given : option->field;
    const char *bytes = (const char *)object + field.offset;
    if (option->kind == TP_OPTION_LIST && !option->parse) {
        const char *const *list = *(const char *const *const *)bytes;
        return list && *list;
    }
    for (size_t i = 0; i < field.size; i++)
        if (bytes[i])
            return true;
    return false;
}

bool tp_option_fits_target(const tp_option *option, const char *target)
{
    return !option->targets || strstr(option->targets, target);
}
