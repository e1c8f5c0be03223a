#include "cli/parse.h"

#include <stdio.h>

#include "base/text.h"

const cli_option cli_common_options[] = {
    {"threads", 0, "N", "threads to use (default: every core)"},
    {"quiet", 0, NULL, "no progress, notes or summary"},
    {"help", 'h', NULL, "show this help"},
    {"version", 0, NULL, "show the version and the kernels in use"},
    {0},
};

const cli_option cli_writing_options[] = {
    {"dry-run", 0, NULL, "check everything and show the plan, but write nothing"},
    {"no-sync", 0, NULL, "do not wait for the output to reach the disk"},
    {0},
};

/* A long name or a letter to look for, and the nearest name seen on the way. */
typedef struct query {
    tp_suggestion name;
    char letter;
} query;

static const cli_option *find_in_table(const cli_option *table, query *wanted)
{
    for (const cli_option *option = table; option && option->name; option++) {
        if (wanted->letter ? option->letter == wanted->letter : tp_same_name(option->name, wanted->name.word))
            return option;
        tp_suggest(&wanted->name, option->name);
    }
    return NULL;
}

static const cli_option *find_in_command(const cli_command *command, query *wanted)
{
    const cli_option *option = command ? find_in_table(command->options, wanted) : NULL;
    if (!option && command && command->writes)
        option = find_in_table(cli_writing_options, wanted);
    return option ? option : find_in_table(cli_common_options, wanted);
}

static const cli_option *find_in_any_form(const cli_command *command, query *wanted)
{
    const cli_option *option = find_in_command(command, wanted);
    for (const cli_command *const *form = cli_commands; command && *form && !option; form++)
        if (strcmp((*form)->name, command->name) == 0)
            option = find_in_command(*form, wanted);
    return option;
}

static bool abbreviates(const char *word, const char *name)
{
    char prefix[64];
    (void)snprintf(prefix, sizeof prefix, "%.*s", (int)strlen(word), name);
    return *word && tp_same_name(prefix, word);
}

/* The one option that begins with `word`, among the forms of the command that allow it. */
static const cli_option *find_abbreviated(const cli_command *command, const char *word)
{
    const cli_option *found = NULL;
    for (const cli_command *const *form = cli_commands; command && *form; form++) {
        if (!(*form)->abbreviates || strcmp((*form)->name, command->name) != 0)
            continue;
        for (const cli_option *option = (*form)->options; option->name; option++) {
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

/* Takes the option at argv[*at], and moves `at` to its last word. */
static int parse_option(const char *const *argv, int *at, const cli_command *command, cli_call *call,
                        tp_error *err)
{
    const char *word = argv[*at];
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(word, "=") : 2;
    const char *spelt = tp_arena_copy(call->arena, word, length);
    if (!spelt)
        return tp_fail_memory(err);
    query wanted = {.name.word = is_long ? spelt + 2 : word + 1};
    if (!is_long)
        wanted.letter = word[1];
    cli_given given = {find_in_any_form(command, &wanted), NULL};
    if (!given.option && is_long)
        given.option = find_abbreviated(command, wanted.name.word);
    if (!given.option || (!is_long && word[2] && !given.option->value))
        return cli_fail_usage(err, "unknown option '%s'%s%s%s", is_long ? spelt : word,
                              wanted.name.best ? "; did you mean '--" : "",
                              wanted.name.best ? wanted.name.best : "", wanted.name.best ? "'?" : "");

    if (word[length])
        given.value = word + length + (word[length] == '=');
    else if (given.option->value && argv[*at + 1])
        given.value = argv[++*at];
    if (!given.value != !given.option->value)
        return cli_fail_usage(err, "%s %s", spelt, given.value ? "takes no value" : "needs a value");
    return TP_PUSH(call->arena, &call->given, err, given);
}

static int choose_form(const cli_call *call, const cli_command **command, tp_error *err)
{
    const char *name = (*command)->name;
    for (const cli_command *const *form = cli_commands; *form; form++)
        if (strcmp((*form)->name, name) == 0 && (*form)->claims && (*form)->claims(call)) {
            *command = *form;
            break;
        }
    for (size_t i = 0; i < call->given.count; i++) {
        query wanted = {.name.word = call->given.items[i].option->name};
        if (!find_in_command(*command, &wanted))
            return cli_fail_usage(err, "--%s does not go with this use of %s (%s)", wanted.name.word, name,
                                  (*command)->summary);
    }
    return 0;
}

static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] && !tp_is_digit(word[1]);
}

int cli_parse(const char *const *argv, cli_call *call, const cli_command **command, tp_error *err)
{
    bool options_ended = false;
    for (int at = 0; argv[at]; at++) {
        const char *word = argv[at];
        if (!options_ended && strcmp(word, "--") == 0)
            options_ended = true;
        else if (!options_ended && is_option(word))
            TP_TRY(parse_option(argv, &at, *command, call, err));
        else if (*command)
            TP_TRY(TP_PUSH(call->arena, &call->operands, err, word));
        else if (strcmp(word, "help") == 0)
            TP_TRY(TP_PUSH(call->arena, &call->given, err, (cli_given){&cli_common_options[2], NULL}));
        else
            TP_TRY(find_command(word, command, err));
    }
    return *command && !cli_flag(call, "help") ? choose_form(call, command, err) : 0;
}
