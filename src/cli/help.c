#include "cli/help.h"

#include <string.h>

#include "cli/parse.h"

enum {
    OPTION_COLUMN = 32
};

static void print_lines(FILE *out, const char *prefix, const char *name, const char *text)
{
    while (text && *text) {
        int length = (int)strcspn(text, "\n");
        (void)fprintf(out, "%s%s%s%.*s\n", prefix, name, *name ? " " : "", length, text);
        text += length + (text[length] == '\n');
    }
}

static void print_options(FILE *out, const cli_option *options)
{
    for (const cli_option *option = options; option && option->name; option++) {
        int width = option->letter ? fprintf(out, "  -%c, ", option->letter) : fprintf(out, "      ");
        width += fprintf(out, "--%s %s", option->name, option->value ? option->value : "");
        if (width >= OPTION_COLUMN)
            width = fprintf(out, "\n") - 1;
        (void)fprintf(out, "%*s%s\n", OPTION_COLUMN - width, "", option->help);
    }
}

static void print_form(FILE *out, const cli_command *form)
{
    (void)fprintf(out, "tensorpress %s: %s\n\nUsage:\n", form->name, form->summary);
    print_lines(out, "  tensorpress ", form->name, form->usage);
    if (form->description) {
        (void)fputc('\n', out);
        print_lines(out, "", "", form->description);
    }
    if (form->options) {
        (void)fputs("\nOptions:\n", out);
        print_options(out, form->options);
    }
    (void)fputs("\nExamples:\n", out);
    print_lines(out, "  ", "", form->examples);
    (void)fputc('\n', out);
}

static void print_overview(FILE *out)
{
    (void)fputs("tensorpress converts, quantizes, checks and packages trained models.\n\n"
                "Usage:\n  tensorpress COMMAND [options] ...\n\nCommands:\n",
                out);
    for (const cli_command *const *command = cli_commands; *command; command++)
        if (!(*command)->claims)
            (void)fprintf(out, "  %-14s%s\n", (*command)->name, (*command)->summary);
    (void)fputs("\nA MODEL is a file, a folder, or hf:OWNER/NAME[@REVISION][/FILE].\n\n"
                "Examples:\n"
                "  tensorpress quantize hf:HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf Q4_K_M\n"
                "  tensorpress inspect smol.gguf\n"
                "  tensorpress quantize --help\n\n",
                out);
}

void cli_print_help(FILE *out, const cli_command *command)
{
    if (command)
        print_form(out, command);
    else
        print_overview(out);
    for (const cli_command *const *form = cli_commands; command && *form; form++)
        if (*form != command && strcmp((*form)->name, command->name) == 0)
            print_form(out, *form);
    (void)fputs("Common options:\n", out);
    if (command && command->writes)
        print_options(out, cli_writing_options);
    print_options(out, cli_common_options);
}
