#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "cli/generate.h"
#include "cli/parse.h"

/* A command with all its forms taken together, which is how a shell sees it. */
typedef struct entry {
    const cli_command *command;
    TP_VECTOR(const cli_option *) options;
    const char *words;
} entry;

typedef TP_VECTOR(entry) entries;

static int add_options(tp_arena *arena, entry *to, const cli_option *table, tp_error *err)
{
    for (const cli_option *option = table; option && option->name; option++) {
        size_t i = 0;
        while (i < to->options.count && !tp_same_name(to->options.items[i]->name, option->name))
            i++;
        if (i == to->options.count)
            TP_TRY(TP_PUSH(arena, &to->options, err, option));
    }
    return 0;
}

static int gather_forms(tp_arena *arena, entry *to, tp_error *err)
{
    for (const cli_command *const *form = cli_commands; *form; form++) {
        if (strcmp((*form)->name, to->command->name) != 0)
            continue;
        TP_TRY(add_options(arena, to, (*form)->options, err));
        TP_TRY(add_options(arena, to, (*form)->writes ? cli_writing_options : NULL, err));
        if ((*form)->words)
            to->words = tp_arena_printf(arena, "%s%s%s", to->words, *to->words ? " " : "", (*form)->words);
        if (!to->words)
            return tp_fail_memory(err);
    }
    return add_options(arena, to, cli_common_options, err);
}

/* A value named in lower case, such as "cpu|gpu", lists all that it can be. */
static bool lists_choices(const cli_option *option)
{
    return option->value && *option->value >= 'a' && *option->value <= 'z';
}

static void print_choices(const cli_option *option)
{
    for (const char *at = option->value; *at; at++)
        (void)putchar(*at == '|' ? ' ' : *at);
}

/* For the inside of single quotes. Characters in `special` get a backslash. */
static void print_quoted(const char *text, const char *special)
{
    for (; *text; text++) {
        if (strchr(special, *text))
            (void)putchar('\\');
        (void)(*text == '\'' ? fputs("'\\''", stdout) : putchar(*text));
    }
}

static void print_bash_case(const entry *e)
{
    (void)printf("    %s)\n        words='%s' options='", e->command->name, e->words);
    for (size_t i = 0; i < e->options.count; i++)
        (void)printf("%s--%s", i ? " " : "", e->options.items[i]->name);
    (void)puts("'\n        case $previous in");
    for (size_t i = 0; i < e->options.count; i++) {
        const cli_option *option = e->options.items[i];
        if (!option->value)
            continue;
        (void)printf("        --%s) words='", option->name);
        if (lists_choices(option))
            print_choices(option);
        (void)puts("' ;;");
    }
    (void)puts("        esac ;;");
}

static void print_bash(const entries *all)
{
    (void)puts(
        "_tensorpress() {\n"
        "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words options\n"
        "    case $( ((COMP_CWORD > 1)) && echo \"${COMP_WORDS[1]}\") in");
    for (size_t i = 0; i < all->count; i++)
        print_bash_case(&all->items[i]);
    (void)fputs("    *) options='--help --version' words='", stdout);
    for (size_t i = 0; i < all->count; i++)
        (void)printf("%s%s", i ? " " : "", all->items[i].command->name);
    (void)puts("' ;;\n"
               "    esac\n"
               "    [[ $current = -* ]] && words=$options\n"
               "    COMPREPLY=($(compgen -W \"$words\" -- \"$current\"))\n"
               "    if ((COMP_CWORD > 1)) && [[ $current != -* ]]; then\n"
               "        local IFS=$'\\n'\n"
               "        COMPREPLY+=($(compgen -f -- \"$current\"))\n"
               "    fi\n"
               "}\n"
               "complete -o filenames -F _tensorpress tensorpress");
}

static void print_zsh_option(const cli_option *option)
{
    (void)printf("        '*--%s%s[", option->name, option->value ? "=" : "");
    print_quoted(option->help, "[]\\");
    (void)putchar(']');
    if (lists_choices(option)) {
        (void)fputs(":value:(", stdout);
        print_choices(option);
        (void)putchar(')');
    } else if (option->value) {
        (void)putchar(':');
        print_quoted(option->value, ":");
        (void)fputs(":_files", stdout);
    }
    (void)puts("' \\");
}

static void print_zsh(const entries *all)
{
    (void)puts("#compdef tensorpress\nif ((CURRENT == 2)); then\n    local -a known=(");
    for (size_t i = 0; i < all->count; i++) {
        (void)printf("        '%s:", all->items[i].command->name);
        print_quoted(all->items[i].command->summary, "");
        (void)puts("'");
    }
    (void)puts(
        "    )\n    _describe command known\n    return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in");
    for (const entry *e = all->items; e != TP_END(all); e++) {
        (void)printf("%s)\n    _arguments \\\n", e->command->name);
        for (size_t i = 0; i < e->options.count; i++)
            print_zsh_option(e->options.items[i]);
        (void)printf("        '*:operand:{_files; compadd -- %s}' ;;\n", e->words);
    }
    (void)puts("esac");
}

static void print_fish_option(const entry *e, const cli_option *option)
{
    (void)printf("complete -c tensorpress -n '__fish_seen_subcommand_from %s' -l %s", e->command->name,
                 option->name);
    if (option->letter)
        (void)printf(" -s %c", option->letter);
    if (lists_choices(option)) {
        (void)fputs(" -x -a '", stdout);
        print_choices(option);
        (void)putchar('\'');
    } else if (option->value) {
        (void)fputs(" -r", stdout);
    }
    (void)fputs(" -d '", stdout);
    print_quoted(option->help, "\\");
    (void)puts("'");
}

static void print_fish(const entries *all)
{
    for (const entry *e = all->items; e != TP_END(all); e++) {
        (void)printf("complete -c tensorpress -n __fish_use_subcommand -f -a %s -d '", e->command->name);
        print_quoted(e->command->summary, "\\");
        (void)puts("'");
        if (*e->words)
            (void)printf("complete -c tensorpress -n '__fish_seen_subcommand_from %s' -a '%s'\n",
                         e->command->name, e->words);
        for (size_t i = 0; i < e->options.count; i++)
            print_fish_option(e, e->options.items[i]);
    }
}

int cli_print_completions(tp_arena *arena, cli_shell shell, tp_error *err)
{
    entries all = {0};
    for (const cli_command *const *command = cli_commands; *command; command++) {
        if ((*command)->claims)
            continue;
        entry next = {.command = *command, .words = ""};
        TP_TRY(gather_forms(arena, &next, err));
        TP_TRY(TP_PUSH(arena, &all, err, next));
    }
    (shell == CLI_BASH ? print_bash : shell == CLI_ZSH ? print_zsh : print_fish)(&all);
    return 0;
}
