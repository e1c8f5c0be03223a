#include <string.h>

#include "base/text.h"
#include "cli/generate.h"

/* A command with all its forms taken together, which is how a shell sees it. */
typedef struct entry {
    const cli_command *command;
    TP_VECTOR(const tp_option *) options;
    const char *words;
} entry;

typedef TP_VECTOR(entry) entries;

static int add_options(tp_arena *arena, entry *to, const cli_command *form, tp_error *err)
{
    const tp_option *option;
    for (size_t at = 0; (option = cli_option_at(form, at)); at++) {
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
        TP_TRY(add_options(arena, to, *form, err));
        if ((*form)->words)
            to->words = tp_arena_printf(arena, "%s%s%s", to->words, *to->words ? " " : "", (*form)->words);
        if (!to->words)
            return tp_fail_memory(err);
    }
    return 0;
}

static bool lists_choices(const tp_option *option)
{
    return option->kind == TP_OPTION_CHOICE;
}

static void print_choices(FILE *out, const tp_option *option)
{
    for (const char *at = option->value; *at; at++)
        (void)fputc(*at == '|' ? ' ' : *at, out);
}

/* For the inside of single quotes. Characters in `special` get a backslash. */
static void print_quoted(FILE *out, const char *text, const char *special)
{
    for (; *text; text++) {
        if (strchr(special, *text))
            (void)fputc('\\', out);
        (void)(*text == '\'' ? fputs("'\\''", out) : fputc(*text, out));
    }
}

static void print_bash_case(FILE *out, const entry *e)
{
    (void)fprintf(out, "    %s)\n        words='%s' options='", e->command->name, e->words);
    for (size_t i = 0; i < e->options.count; i++)
        (void)fprintf(out, "%s--%s", i ? " " : "", e->options.items[i]->name);
    (void)fputs("'\n        case $previous in\n", out);
    for (size_t i = 0; i < e->options.count; i++) {
        const tp_option *option = e->options.items[i];
        if (!option->value)
            continue;
        (void)fprintf(out, "        --%s) words='", option->name);
        if (lists_choices(option))
            print_choices(out, option);
        (void)fputs("' ;;\n", out);
    }
    (void)fputs("        esac ;;\n", out);
}

static void print_bash(FILE *out, const entries *all)
{
    (void)fputs(
        "_tensorpress() {\n"
        "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words options\n"
        "    case $( ((COMP_CWORD > 1)) && echo \"${COMP_WORDS[1]}\") in\n",
        out);
    for (size_t i = 0; i < all->count; i++)
        print_bash_case(out, &all->items[i]);
    (void)fputs("    *) options='--help --version' words='", out);
    for (size_t i = 0; i < all->count; i++)
        (void)fprintf(out, "%s%s", i ? " " : "", all->items[i].command->name);
    (void)fputs("' ;;\n"
                "    esac\n"
                "    [[ $current = -* ]] && words=$options\n"
                "    COMPREPLY=($(compgen -W \"$words\" -- \"$current\"))\n"
                "    if ((COMP_CWORD > 1)) && [[ $current != -* ]]; then\n"
                "        local IFS=$'\\n'\n"
                "        COMPREPLY+=($(compgen -f -- \"$current\"))\n"
                "    fi\n"
                "}\n"
                "complete -o filenames -F _tensorpress tensorpress\n",
                out);
}

static void print_zsh_option(FILE *out, const tp_option *option)
{
    (void)fprintf(out, "        '*--%s%s[", option->name, option->value ? "=" : "");
    print_quoted(out, option->help, "[]\\");
    (void)fputc(']', out);
    if (lists_choices(option)) {
        (void)fputs(":value:(", out);
        print_choices(out, option);
        (void)fputc(')', out);
    } else if (option->value) {
        (void)fputc(':', out);
        print_quoted(out, option->value, ":");
        (void)fputs(":_files", out);
    }
    (void)fputs("' \\\n", out);
}

static void print_zsh(FILE *out, const entries *all)
{
    (void)fputs("#compdef tensorpress\nif ((CURRENT == 2)); then\n    local -a known=(\n", out);
    for (size_t i = 0; i < all->count; i++) {
        (void)fprintf(out, "        '%s:", all->items[i].command->name);
        print_quoted(out, all->items[i].command->summary, "");
        (void)fputs("'\n", out);
    }
    (void)fputs(
        "    )\n    _describe command known\n    return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in\n",
        out);
    for (const entry *e = all->items; e != TP_END(all); e++) {
        (void)fprintf(out, "%s)\n    _arguments \\\n", e->command->name);
        for (size_t i = 0; i < e->options.count; i++)
            print_zsh_option(out, e->options.items[i]);
        (void)fprintf(out, "        '*:operand:{_files; compadd -- %s}' ;;\n", e->words);
    }
    (void)fputs("esac\n", out);
}

static void print_fish_option(FILE *out, const entry *e, const tp_option *option)
{
    (void)fprintf(out, "complete -c tensorpress -n '__fish_seen_subcommand_from %s' -l %s", e->command->name,
                  option->name);
    if (option->letter)
        (void)fprintf(out, " -s %c", option->letter);
    if (lists_choices(option)) {
        (void)fputs(" -x -a '", out);
        print_choices(out, option);
        (void)fputc('\'', out);
    } else if (option->value) {
        (void)fputs(" -r", out);
    }
    (void)fputs(" -d '", out);
    print_quoted(out, option->help, "\\");
    (void)fputs("'\n", out);
}

static void print_fish(FILE *out, const entries *all)
{
    for (const entry *e = all->items; e != TP_END(all); e++) {
        (void)fprintf(out, "complete -c tensorpress -n __fish_use_subcommand -f -a %s -d '",
                      e->command->name);
        print_quoted(out, e->command->summary, "\\");
        (void)fputs("'\n", out);
        if (*e->words)
            (void)fprintf(out, "complete -c tensorpress -n '__fish_seen_subcommand_from %s' -a '%s'\n",
                          e->command->name, e->words);
        for (size_t i = 0; i < e->options.count; i++)
            print_fish_option(out, e, e->options.items[i]);
    }
}

int cli_print_completions(FILE *out, tp_arena *arena, cli_shell shell, tp_error *err)
{
    entries all = {0};
    for (const cli_command *const *command = cli_commands; *command; command++) {
        if ((*command)->claims)
            continue;
        entry next = {.command = *command, .words = ""};
        TP_TRY(gather_forms(arena, &next, err));
        TP_TRY(TP_PUSH(arena, &all, err, next));
    }
    static void (*const printers[])(FILE *, const entries *) = {
        [CLI_BASH] = print_bash, [CLI_ZSH] = print_zsh, [CLI_FISH] = print_fish};
    printers[shell](out, &all);
    return 0;
}
