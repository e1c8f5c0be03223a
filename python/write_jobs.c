/* Writes tensorpress/_jobs.py at build time: a typed function for each job, from its option table. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/words.h"
#include "cli/command.h"

static const char preamble[] =
    "\"\"\"The jobs. The build writes this file from their option tables.\"\"\"\n\n"
    "from typing import Literal\n\n"
    "from . import _settings\n"
    "from ._progress import Progress\n"
    "from ._settings import Items, Pairs, Result, Text, Texts\n";

/* A parameter's annotation, and the function of _settings.py that turns its value into settings. */
typedef struct form {
    const char *type, *encoder;
} form;

static form form_of(const tp_option *option)
{
    if (option->value && strstr(option->value, ",..."))
        return (form){"Items", "joined"};
    switch (option->kind) {
    case TP_OPTION_FLAG:
        return (form){"bool", "flag"};
    case TP_OPTION_LIST:
        return option->value && strchr(option->value, '=') ? (form){"Pairs", "each"}
                                                           : (form){"Texts", "each"};
    case TP_OPTION_INTEGER:
        return (form){"int", "one"};
    case TP_OPTION_REAL:
        return (form){"float", "one"};
    case TP_OPTION_SIZE:
        return (form){"int | str", "one"};
    case TP_OPTION_TEXT:
        return (form){"Text", "one"};
    default:
        return (form){"str", "one"};
    }
}

static void put_identifier(const char *name)
{
    static const char *const keywords[] = {"as", "from", "global", "import", "in", "lambda", "pass", "with"};
    for (const char *at = name; *at; at++)
        (void)putchar(*at == '-' ? '_' : *at);
    if (tp_is_among(name, TP_WORDS(keywords)))
        (void)putchar('_');
}

static void put_escaped(const char *text)
{
    for (; *text; text++)
        (void)printf("%s%c", strchr("\\\"", *text) ? "\\" : "", *text);
}

static void put_choices(const char *choices)
{
    (void)printf("Literal[\"");
    for (; *choices; choices++)
        (void)(*choices == '|' ? printf("\", \"") : putchar(*choices));
    (void)printf("\"]");
}

static void put_parameter(const tp_option *option, const char *name)
{
    (void)printf("    ");
    put_identifier(name);
    (void)printf(": ");
    if (option->kind == TP_OPTION_CHOICE)
        put_choices(option->value);
    else
        (void)printf("%s", form_of(option).type);
    (void)puts(option->is_required ? "," : option->kind == TP_OPTION_FLAG ? " = False," : " | None = None,");
}

static void put_help(const tp_option *option, const char *name)
{
    (void)printf("        ");
    put_identifier(name);
    (void)printf(": ");
    if (option->targets)
        (void)printf("[%s] ", option->targets);
    put_escaped(option->help);
    (void)puts("");
}

static void put_setting(const tp_option *option, const char *name)
{
    (void)printf("        _settings.%s(\"%s\", ", form_of(option).encoder, name);
    put_identifier(name);
    (void)puts("),");
}

static void for_each_name(const tp_job *job, bool of_operands, void (*put)(const tp_option *, const char *))
{
    const tp_option *option;
    for (size_t i = 0; (option = tp_job_option_at(job, i)); i++) {
        if (option->is_operand != of_operands)
            continue;
        put(option, option->name);
        if (option->alias)
            put(option, option->alias);
    }
}

static void put_docstring(const cli_command *command)
{
    (void)printf("    \"\"\"%c", toupper((unsigned char)*command->summary));
    put_escaped(command->summary + 1);
    (void)puts(".\n\n    Args:");
    for_each_name(command->job, true, put_help);
    for_each_name(command->job, false, put_help);
    (void)puts("        progress: True or False for a bar, or a function of (stage, done, total) "
               "(default: a bar in a terminal or a notebook)");
    (void)printf("\n    Returns:\n        What `tensorpress %s --json` prints.\n    \"\"\"\n", command->name);
}

static void put_function(const cli_command *command)
{
    const tp_job *job = command->job;
    (void)printf("\n\ndef ");
    put_identifier(job->name);
    (void)puts("(");
    for_each_name(job, true, put_parameter);
    (void)puts("    *,");
    for_each_name(job, false, put_parameter);
    (void)puts("    progress: Progress = None,\n) -> Result:");
    put_docstring(command);
    (void)printf("    return _settings.run(\n        \"%s\",\n        progress,\n", job->name);
    for_each_name(job, true, put_setting);
    for_each_name(job, false, put_setting);
    (void)puts("    )");
}

static void put_exports(void)
{
    (void)puts("\n__all__ = [");
    for (size_t i = 0; tp_job_name(i); i++) {
        (void)printf("    \"");
        put_identifier(tp_job_name(i));
        (void)puts("\",");
    }
    (void)puts("]");
}

static const cli_command *command_of(const char *job)
{
    const cli_command *const *command = cli_commands;
    while (*command && strcmp((*command)->job->name, job) != 0)
        command++;
    return *command;
}

int main(int argc, char **argv)
{
    if (argc != 2 || !freopen(argv[1], "w", stdout)) {
        (void)fputs("usage: write_jobs FILE\n", stderr);
        return 2;
    }
    (void)printf("%s", preamble);
    put_exports();
    for (size_t i = 0; tp_job_name(i); i++) {
        const cli_command *command = command_of(tp_job_name(i));
        if (!command) {
            (void)fprintf(stderr, "write_jobs: the job %s has no command in cli/commands.c\n",
                          tp_job_name(i));
            return 1;
        }
        put_function(command);
    }
    return fclose(stdout) != 0;
}
