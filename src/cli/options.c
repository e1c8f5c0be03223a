/* Reading the values of options that were given. */
#include "cli/command.h"

#include <inttypes.h>
#include <math.h>

#include "base/limits.h"
#include "base/text.h"

static const cli_given *find_last(const cli_call *call, const char *name)
{
    for (size_t i = call->given.count; i-- > 0;)
        if (tp_same_name(call->given.items[i].option->name, name))
            return &call->given.items[i];
    return NULL;
}

bool cli_flag(const cli_call *call, const char *name)
{
    return find_last(call, name) != NULL;
}

const char *cli_value(const cli_call *call, const char *name)
{
    const cli_given *given = find_last(call, name);
    return given ? given->value : NULL;
}

int cli_values(const cli_call *call, const char *name, tp_names *values, tp_error *err)
{
    *values = (tp_names){0};
    for (size_t i = 0; i < call->given.count; i++)
        if (tp_same_name(call->given.items[i].option->name, name))
            TP_TRY(TP_PUSH(call->arena, values, err, call->given.items[i].value));
    return 0;
}

int cli_list(const cli_call *call, const char *name, const char *const **list, tp_error *err)
{
    tp_names values;
    TP_TRY(cli_values(call, name, &values, err));
    TP_TRY(TP_PUSH(call->arena, &values, err, NULL));
    *list = values.items;
    return 0;
}

int cli_read_threads(cli_call *call, const char *word, tp_error *err)
{
    int64_t threads;
    if (!tp_parse_i64(tp_string_of(word), &threads) || threads > TP_MAX_THREADS)
        return cli_fail_usage(err, "THREADS is a whole number up to %d, not '%s'", TP_MAX_THREADS, word);
    call->context.threads = threads < 1 ? 0 : (unsigned)threads;
    return 0;
}

int cli_integer(const cli_call *call, const char *name, uint64_t least, uint64_t most, uint64_t *value,
                tp_error *err)
{
    const char *text = cli_value(call, name);
    if (text && (!tp_parse_u64(tp_string_of(text), value) || *value < least || *value > most))
        return cli_fail_usage(err, "--%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
                              name, least, most, text);
    return 0;
}

int cli_real(const cli_call *call, const char *name, double *value, tp_error *err)
{
    const char *text = cli_value(call, name);
    if (text && (!tp_parse_double(tp_string_of(text), value) || !isfinite(*value)))
        return cli_fail_usage(err, "--%s takes a number, not '%s'", name, text);
    return 0;
}

int cli_size(const cli_call *call, const char *name, uint64_t *bytes, tp_error *err)
{
    const char *text = cli_value(call, name);
    if (text && (!tp_parse_size(text, bytes) || *bytes == 0))
        return cli_fail_usage(err, "--%s takes a size such as 500MB, 4.5GB or 2GiB, not '%s'", name, text);
    return 0;
}

int cli_choose(const char *what, const char *word, const char *const *choices, int *index, tp_error *err)
{
    tp_suggestion suggestion = {.word = word};
    for (int i = 0; choices[i]; i++) {
        if (tp_same_name(word, choices[i])) {
            *index = i;
            return 0;
        }
        tp_suggest(&suggestion, choices[i]);
    }
    tp_error_set(err, TP_ERR_ARGUMENT, "unknown %s '%s'", what, word);
    for (int i = 0; choices[i]; i++)
        tp_error_append(err, "%s%s", i ? ", " : " (known: ", choices[i]);
    tp_error_append(err, ")%s", tp_suggestion_text(&suggestion).text);
    return TP_ERR_ARGUMENT;
}

int cli_expect_operands(const cli_call *call, size_t least, size_t most, const char *names, tp_error *err)
{
    if (call->operands.count < least)
        return cli_fail_usage(err, "expected %s", names);
    if (call->operands.count > most)
        return cli_fail_usage(err, "unexpected '%s': expected %s", call->operands.items[most], names);
    return 0;
}
