#include "cli/parse.h"

#include <stdio.h>

#include "base/text.h"

/* A long name or a letter to look for, and the nearest name seen on the way. */
typedef struct option_query {
    tp_suggestion name;
    char letter;
} option_query;

static const tp_option *find_in_form(const cli_command *form, option_query *wanted)
{
    const tp_option *option;
    for (size_t i = 0; (option = cli_option_at(form, i)); i++) {
        if (wanted->letter ? option->letter == wanted->letter : tp_option_is_named(option, wanted->name.word))
            return option;
        tp_suggest(&wanted->name, option->name);
    }
    return NULL;
}

static const tp_option *find_in_any_form(const cli_command *command, option_query *wanted)
{
    const tp_option *option = find_in_form(command, wanted);
    for (const cli_command *const *form = cli_commands; command && *form && !option; form++)
        if (strcmp((*form)->name, command->name) == 0)
            option = find_in_form(*form, wanted);
    return option;
}

static bool abbreviates(const char *word, const char *name)
{
    char prefix[64];
    (void)snprintf(prefix, sizeof prefix, "%.*s", (int)strlen(word), name);
    return *word && tp_same_name(prefix, word);
}

/* The one option that begins with `word`, among the forms of the command that allow it. */
static const tp_option *find_abbreviated(const cli_command *command, const char *word)
{
    const tp_option *found = NULL;
    for (const cli_command *const *form = cli_commands; command && *form; form++) {
        if (!(*form)->abbreviates || strcmp((*form)->name, command->name) != 0)
            continue;
        for (const tp_option *option = (*form)->job->options; option->name; option++) {
            if (!abbreviates(word, option->name))
                continue;
            if (found)
                return NULL;
            found = option;
        }
    }
    return found;
}

static int find_command(const char *name, const cli_command **command, tp_error *err)
{
    tp_suggestion suggestion = {.word = name};
    for (const cli_command *const *known = cli_commands; *known; known++) {
        if (tp_same_name((*known)->name, name) && (!*command || !(*known)->claims))
            *command = *known;
        tp_suggest(&suggestion, (*known)->name);
    }
    return *command
               ? 0
               : cli_fail_usage(err, "unknown command '%s'%s", name, tp_suggestion_text(&suggestion).text);
}

/* `spelt` is "--name" or "-l". */
static int find_option(const cli_command *command, const char *spelt, const tp_option **option, tp_error *err)
{
    bool is_long = spelt[1] == '-';
    option_query wanted = {.name.word = spelt + 1 + is_long};
    if (!is_long)
        wanted.letter = spelt[1];
    *option = find_in_any_form(command, &wanted);
    if (!*option && is_long)
        *option = find_abbreviated(command, wanted.name.word);
    if (*option)
        return 0;
    if (wanted.name.best)
        return cli_fail_usage(err, "unknown option '%s'; did you mean '--%s'?", spelt, wanted.name.best);
    return cli_fail_usage(err, "unknown option '%s'", spelt);
}

/* Takes the option at argv[*at], and moves `at` to its last word. */
static int parse_option(const char *const *argv, int *at, cli_line *line, tp_error *err)
{
    const char *word = argv[*at];
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(word, "=") : 2;
    const char *spelt = tp_arena_copy(line->arena, word, length);
    const tp_option *option;
    TP_TRY(spelt ? find_option(line->command, spelt, &option, err) : tp_fail_memory(err));
    const char *attached = word[length] ? word + length + (word[length] == '=') : NULL;
    if (attached && !option->value)
        return is_long ? cli_fail_usage(err, "%s takes no value", spelt)
                       : cli_fail_usage(err, "unknown option '%s'", word);
    if (!option->value)
        return TP_PUSH(line->arena, &line->given, err, (cli_given){option->name, NULL});

    for (unsigned i = 0; i == 0 || i < option->words; i++) {
        const char *value = i == 0 && attached ? attached : argv[++*at];
        if (!value)
            return cli_fail_usage(err, "%s needs a value: %s", spelt, option->value);
        TP_TRY(TP_PUSH(line->arena, &line->given, err, (cli_given){option->name, value}));
    }
    return 0;
}

static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] && !tp_is_digit(word[1]);
}

static int split(const char *const *argv, cli_line *line, tp_error *err)
{
    bool options_ended = false;
    for (int at = 0; argv[at]; at++) {
        const char *word = argv[at];
        if (!options_ended && strcmp(word, "--") == 0)
            options_ended = true;
        else if (!options_ended && is_option(word))
            TP_TRY(parse_option(argv, &at, line, err));
        else if (line->command)
            TP_TRY(TP_PUSH(line->arena, &line->operands, err, word));
        else if (strcmp(word, "help") == 0)
            line->help = true;
        else
            TP_TRY(find_command(word, &line->command, err));
    }
    line->help |= cli_is_given(line, "help");
    line->version = cli_is_given(line, "version");
    return 0;
}

static const cli_command *choose_form(const cli_line *line)
{
    for (const cli_command *const *form = cli_commands; *form; form++)
        if (strcmp((*form)->name, line->command->name) == 0 && (*form)->claims && (*form)->claims(line))
            return *form;
    return line->command;
}

static int apply_option(cli_line *line, cli_given given, tp_error *err)
{
    const cli_command *form = line->command;
    const tp_option *option = find_in_form(form, &(option_query){.name.word = given.name});
    if (!option)
        return cli_fail_usage(err, "--%s does not go with this use of %s (%s)", given.name, form->name,
                              form->summary);
    bool is_for_line = tp_option_is_in(cli_line_options, option) || tp_option_is_in(form->options, option);
    return is_for_line ? tp_option_set(line->arena, option, given.value, line, err)
                       : tp_call_apply(line->call, option, given.value, err);
}

/* A list, which is the last row, takes all that are left. */
static int take_operands_in_order(cli_line *line, tp_error *err)
{
    const tp_option *rows = line->command->job->options;
    size_t count = 0, required = 0;
    for (; rows[count].is_operand; count++)
        required += rows[count].is_required;
    bool ends_in_list = count && rows[count - 1].kind == TP_OPTION_LIST;
    TP_TRY(cli_expect_operands(line, required, ends_in_list ? SIZE_MAX : count, err));
    for (size_t i = 0; i < line->operands.count; i++)
        TP_TRY(tp_option_set(line->arena, &rows[i < count ? i : count - 1], line->operands.items[i],
                             line->call, err));
    return 0;
}

int cli_parse(const char *const *argv, cli_line *line, tp_error *err)
{
    TP_TRY(split(argv, line, err));
    if (!line->command || line->help || line->version)
        return 0;
    const cli_command *form = line->command = choose_form(line);
    TP_TRY(tp_call_new(line->arena, form->job, NULL, &line->call, err));
    for (size_t i = 0; i < line->given.count; i++)
        TP_TRY(apply_option(line, line->given.items[i], err));
    return form->take_operands ? form->take_operands(line, err) : take_operands_in_order(line, err);
}
