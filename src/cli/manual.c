#include <string.h>

#include "cli/compat/alias.h"
#include "cli/generate.h"

/* Up to the end of the line, escaped for roff. Returns the next line. */
static const char *print_text(FILE *out, const char *text)
{
    for (; *text && *text != '\n'; text++) {
        const char *escape = *text == '\\' ? "\\e" : *text == '-' ? "\\-" : *text == '\'' ? "\\(aq" : NULL;
        (void)(escape ? fputs(escape, out) : fputc(*text, out));
    }
    return text + (*text == '\n');
}

/* The lines as they stand, each after `command` if that is not NULL. */
static void print_verbatim(FILE *out, const char *command, const char *lines)
{
    (void)fputs(".nf\n", out);
    while (*lines) {
        (void)fputs("\\&", out);
        if (command) {
            (void)fputs("\\fBtensorpress ", out);
            print_text(out, command);
            (void)fputs("\\fR ", out);
        }
        lines = print_text(out, lines);
        (void)fputc('\n', out);
    }
    (void)fputs(".fi\n", out);
}

static void print_option(FILE *out, const tp_option *option)
{
    (void)fputs(".TP\n", out);
    if (option->letter)
        (void)fprintf(out, "\\fB\\-%c\\fR, ", option->letter);
    (void)fputs("\\fB\\-\\-", out);
    print_text(out, option->name);
    (void)fputs("\\fR \\fI", out);
    print_text(out, option->value ? option->value : "");
    (void)fputs("\\fR\n\\&", out);
    print_text(out, option->help);
    if (option->alias) {
        (void)fputs("; also \\-\\-", out);
        print_text(out, option->alias);
    }
    if (option->targets)
        (void)fprintf(out, " [%s]", option->targets);
    (void)fputc('\n', out);
}

/* Its own, or for NULL those of every command. */
static void print_options(FILE *out, const cli_command *form)
{
    const tp_option *option;
    for (size_t i = 0; (option = cli_option_at(form, i)); i++)
        if (!form || !cli_is_shared(option))
            print_option(out, option);
}

static void print_form(FILE *out, const cli_command *form)
{
    (void)fputs(".SS ", out);
    print_text(out, form->name);
    (void)fputs(": ", out);
    print_text(out, form->summary);
    (void)fputc('\n', out);
    print_verbatim(out, form->name, form->usage);
    if (form->description) {
        (void)fputs(".PP\n", out);
        print_verbatim(out, NULL, form->description);
    }
    for (const cli_topic *topic = form->topics; topic && topic->word; topic++) {
        (void)fputs(".PP\n", out);
        print_verbatim(out, NULL, topic->description);
    }
    print_options(out, form);
    (void)fputs(".PP\nExamples:\n.RS 4\n", out);
    print_verbatim(out, NULL, form->examples);
    (void)fputs(".RE\n", out);
}

static void print_commands(FILE *out)
{
    (void)fputs(".SH COMMANDS\n", out);
    for (const cli_command *const *command = cli_commands; *command; command++) {
        if ((*command)->claims)
            continue;
        print_form(out, *command);
        for (const cli_command *const *form = cli_commands; *form; form++)
            if ((*form)->claims && strcmp((*form)->name, (*command)->name) == 0)
                print_form(out, *form);
    }
}

static void print_aliases(FILE *out)
{
    (void)fputs(
        ".SH OTHER NAMES\nThrough a link with one of these names, it takes that tool's command line.\n", out);
    for (const cli_alias *alias = cli_aliases; alias->name; alias++) {
        (void)fputs(".TP\n.B ", out);
        print_text(out, alias->name);
        (void)fputs("\ntensorpress", out);
        for (const char *const *word = alias->words; *word; word++) {
            (void)fputc(' ', out);
            print_text(out, *word);
        }
        (void)fputc('\n', out);
    }
}

void cli_print_manual(FILE *out)
{
    (void)fprintf(out, ".TH TENSORPRESS 1 \"\" \"tensorpress %s\" \"User Commands\"\n", tp_version());
    (void)fputs(".SH NAME\n"
                "tensorpress \\- convert, quantize, optimize, verify and package trained models\n"
                ".SH SYNOPSIS\n"
                "\\fBtensorpress\\fR \\fICOMMAND\\fR [\\fIoptions\\fR] ...\n"
                ".SH DESCRIPTION\n"
                "A \\fIMODEL\\fR is a file, a folder, or hf:OWNER/NAME[@REVISION][/FILE].\n"
                "Options go before or after the operands, and _ and \\- are the same in their names.\n"
                "An output is replaced whole or left as it was, and an input is never overwritten.\n"
                ".SH OPTIONS\n",
                out);
    print_options(out, NULL);
    (void)fputs(".PP\nCommands that write also take:\n", out);
    for (const tp_option *option = tp_writing_options; option->name; option++)
        print_option(out, option);
    print_commands(out);
    print_aliases(out);
    (void)fputs(
        ".SH ENVIRONMENT\n"
        ".TP\n.B TENSORPRESS_CPU\nc, avx2, avx512 or neon caps the kernels. The output does not change.\n"
        ".TP\n.B HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE\n"
        "As for Hugging Face's own tools.\n"
        ".TP\n.B TENSORPRESS_LLAMA_PREFIX, TENSORPRESS_ONNXRUNTIME\n"
        "Where llama.cpp and ONNX Runtime are, if they are not found.\n"
        ".TP\n.B TMPDIR\nThe folder for temporary files; /var/tmp by default.\n"
        ".TP\n.B NO_COLOR\nNo colour in diagnostics.\n"
        ".SH EXIT STATUS\n"
        "0 when done, 1 after a failure, 2 for wrong usage.\n"
        "\\fBcompare\\fR gives 0 for equal, 1 for different and 2 for trouble.\n"
        "\\fBevaluate\\fR gives 1 for a missed threshold and 2 for trouble.\n"
        "\\fBverify\\fR gives its number of failures, at most 125.\n",
        out);
}
