#include "cli/help.h"

#include "base/text.h"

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

static void print_option(FILE *out, const tp_option *option)
{
    int width = option->letter ? fprintf(out, "  -%c, ", option->letter) : fprintf(out, "      ");
    width += fprintf(out, "--%s %s", option->name, option->value ? option->value : "");
    if (width >= OPTION_COLUMN)
        width = fprintf(out, "\n") - 1;
    (void)fprintf(out, "%*s%s", OPTION_COLUMN - width, "", option->help);
    if (option->alias)
        (void)fprintf(out, "; also --%s", option->alias);
    (void)fputc('\n', out);
}

static bool is_shown(const cli_command *form, const tp_option *option, const cli_topic *topic)
{
    if (topic)
        return tp_option_fits_target(option, topic->word);
    return !form->topics || !option->targets || option->is_common;
}

/* Either those that every command has, or the form's own. */
static void print_options(FILE *out, const cli_command *form, const cli_topic *topic, bool shared)
{
    const char *heading = shared ? "\nCommon options:\n" : "\nOptions:\n";
    const tp_option *option;
    for (size_t i = 0; (option = cli_option_at(form, i)); i++) {
        if (cli_is_shared(option) != shared || (!shared && !is_shown(form, option, topic)))
            continue;
        (void)fputs(heading, out);
        heading = "";
        print_option(out, option);
    }
}

static void print_body(FILE *out, const cli_command *form, const cli_topic *topic)
{
    const char *description = topic ? topic->description : form->description;
    if (description) {
        (void)fputc('\n', out);
        print_lines(out, "", "", description);
    }
    print_options(out, form, topic, false);
    (void)fputs("\nExamples:\n", out);
    print_lines(out, "  ", "", topic ? topic->examples : form->examples);
}

static void print_form(FILE *out, const cli_command *form, const cli_topic *topic)
{
    (void)fprintf(out, "tensorpress %s: %s\n\nUsage:\n", form->name, form->summary);
    print_lines(out, "  tensorpress ", form->name, form->usage);
    print_body(out, form, topic);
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
                "  tensorpress quantize --help\n",
                out);
}

/* False if the command has no such topic. */
static bool print_topic(FILE *out, const cli_command *command, const char *word)
{
    for (const cli_topic *topic = command->topics; topic && topic->word; topic++)
        if (tp_same_name(topic->word, word)) {
            print_form(out, command, topic);
            return true;
        }
    for (const cli_command *const *form = cli_commands; *form; form++)
        if (strcmp((*form)->name, command->name) == 0 && (*form)->topic &&
            tp_same_name((*form)->topic, word)) {
            print_form(out, *form, NULL);
            return true;
        }
    return false;
}

static void print_command(FILE *out, const cli_command *command)
{
    print_form(out, command, NULL);
    for (const cli_command *const *form = cli_commands; *form; form++)
        if (*form != command && strcmp((*form)->name, command->name) == 0 && !(*form)->topic) {
            (void)fputc('\n', out);
            print_form(out, *form, NULL);
        }
}

void cli_print_help(FILE *out, const cli_line *line)
{
    if (!line->command)
        print_overview(out);
    else if (line->operands.count == 0 || !print_topic(out, line->command, line->operands.items[0]))
        print_command(out, line->command);
    print_options(out, line->command, NULL, true);
}
