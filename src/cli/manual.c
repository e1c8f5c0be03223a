#include <stdio.h>
#include <string.h>

#include "cli/compat/alias.h"
#include "cli/generate.h"
#include "cli/parse.h"

/* Up to the end of the line, escaped for roff. Returns the next line. */
static const char *print_text(const char *text)
{
    for (; *text && *text != '\n'; text++) {
        const char *escape = *text == '\\' ? "\\e" : *text == '-' ? "\\-" : *text == '\'' ? "\\(aq" : NULL;
        (void)(escape ? fputs(escape, stdout) : putchar(*text));
    }
    return text + (*text == '\n');
}

/* The lines as they stand, each after `command` if that is not NULL. */
static void print_verbatim(const char *command, const char *lines)
{
    (void)puts(".nf");
    while (*lines) {
        (void)fputs("\\&", stdout);
        if (command) {
            (void)fputs("\\fBtensorpress ", stdout);
            print_text(command);
            (void)fputs("\\fR ", stdout);
        }
        lines = print_text(lines);
        (void)putchar('\n');
    }
    (void)puts(".fi");
}

static void print_options(const cli_option *options)
{
    for (const cli_option *option = options; option && option->name; option++) {
        (void)puts(".TP");
        if (option->letter)
            (void)printf("\\fB\\-%c\\fR, ", option->letter);
        (void)fputs("\\fB\\-\\-", stdout);
        print_text(option->name);
        (void)fputs("\\fR \\fI", stdout);
        print_text(option->value ? option->value : "");
        (void)fputs("\\fR\n\\&", stdout);
        print_text(option->help);
        (void)putchar('\n');
    }
}

static void print_form(const cli_command *form)
{
    (void)fputs(".SS ", stdout);
    print_text(form->name);
    (void)fputs(": ", stdout);
    print_text(form->summary);
    (void)putchar('\n');
    print_verbatim(form->name, form->usage);
    if (form->description) {
        (void)puts(".PP");
        print_verbatim(NULL, form->description);
    }
    print_options(form->options);
    (void)puts(".PP\nExamples:\n.RS 4");
    print_verbatim(NULL, form->examples);
    (void)puts(".RE");
}

static void print_commands(void)
{
    (void)puts(".SH COMMANDS");
    for (const cli_command *const *command = cli_commands; *command; command++) {
        if ((*command)->claims)
            continue;
        print_form(*command);
        for (const cli_command *const *form = cli_commands; *form; form++)
            if ((*form)->claims && strcmp((*form)->name, (*command)->name) == 0)
                print_form(*form);
    }
}

static void print_aliases(void)
{
    (void)puts(".SH OTHER NAMES\nThrough a link with one of these names, it takes that tool's command line.");
    for (const cli_alias *alias = cli_aliases; alias->name; alias++) {
        (void)fputs(".TP\n.B ", stdout);
        print_text(alias->name);
        (void)fputs("\ntensorpress", stdout);
        for (const char *const *word = alias->words; *word; word++) {
            (void)putchar(' ');
            print_text(*word);
        }
        (void)putchar('\n');
    }
}

void cli_print_manual(void)
{
    (void)printf(".TH TENSORPRESS 1 \"\" \"tensorpress %s\" \"User Commands\"\n", tp_version());
    (void)puts(".SH NAME\n"
               "tensorpress \\- convert, quantize, optimize, verify and package trained models\n"
               ".SH SYNOPSIS\n"
               "\\fBtensorpress\\fR \\fICOMMAND\\fR [\\fIoptions\\fR] ...\n"
               ".SH DESCRIPTION\n"
               "A \\fIMODEL\\fR is a file, a folder, or hf:OWNER/NAME[@REVISION][/FILE].\n"
               "Options go before or after the operands, and _ and \\- are the same in their names.\n"
               "An output is replaced whole or left as it was, and an input is never overwritten.\n"
               ".SH OPTIONS");
    print_options(cli_common_options);
    (void)puts(".PP\nCommands that write also take:");
    print_options(cli_writing_options);
    print_commands();
    print_aliases();
    (void)puts(
        ".SH ENVIRONMENT\n"
        ".TP\n.B TENSORPRESS_CPU\nc, avx2, avx512 or neon caps the kernels. The output does not change.\n"
        ".TP\n.B HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE\n"
        "As for Hugging Face's own tools.\n"
        ".TP\n.B NO_COLOR\nNo colour in diagnostics.\n"
        ".SH EXIT STATUS\n"
        "0 when done, 1 after a failure, 2 for wrong usage.\n"
        "\\fBcompare\\fR gives 0 for equal, 1 for different and 2 for trouble.\n"
        "\\fBverify\\fR gives its number of failures, at most 125.");
}
