#include "api/package.h"

#include <stdio.h>

#include "cli/print.h"
#include "cli/terminal.h"

enum {
    MOST_REQUESTS = 3
};

static void print_lines(const char *prefix, const char *const *lines)
{
    for (; *lines; lines++)
        cli_print("  %s%s", prefix, *lines);
}

/* A command can be longer than a line of cli_print(). */
static int print_command(const char *command, tp_arena *arena, tp_error *err)
{
    size_t capacity = 8 * strlen(command) + 16;
    char *escaped = tp_arena_alloc(arena, capacity, 1);
    if (!escaped)
        return tp_fail_memory(err);
    tp_escape_for_terminal(tp_string_of(command), escaped, capacity);
    (void)printf("  %s\n", escaped);
    return 0;
}

static int print_next_steps(const cli_line *line, const tp_package_result *result, tp_error *err)
{
    cli_print_blank_line();
    cli_print("Start Triton:");
    TP_TRY(print_command(tp_package_server_command(result), line->arena, err));
    for (size_t i = 0, shown = 0; i < tp_package_count(result) && shown < MOST_REQUESTS; i++) {
        const char *request = tp_package_item_at(result, i)->request;
        if (request && shown++ == 0)
            cli_print("Send a request:");
        if (request)
            TP_TRY(print_command(request, line->arena, err));
    }
    return 0;
}

static int print_packaging(cli_line *line, tp_error *err)
{
    const tp_package_result *result = ((tp_package_call *)line->call)->result;
    for (size_t i = 0; i < tp_package_count(result); i++) {
        const tp_package_item *item = tp_package_item_at(result, i);
        if (item->outcome == TP_PACKAGE_FAILED) {
            (void)fflush(stdout);
            tp_error_set(err, TP_ERR_INPUT, "%s", item->problems[0]);
            cli_report_error(err);
        } else if (!line->quiet && item->outcome == TP_PACKAGE_SKIPPED) {
            cli_print("%s folder already exists.", item->name);
        } else if (!line->quiet) {
            cli_print("%s: %s %s%s%s", item->source, line->call->context.dry_run ? "would write" : "wrote",
                      item->folder, item->zip ? " and " : "", item->zip ? item->zip : "");
            print_lines("", item->notes);
        }
    }
    if (!line->quiet && !line->call->context.dry_run && tp_package_server_command(result))
        TP_TRY(print_next_steps(line, result, err));
    return 0;
}

static int print_check(cli_line *line, tp_error *err)
{
    const tp_package_result *result = ((tp_package_call *)line->call)->result;
    (void)err;
    size_t count = tp_package_count(result), failed = 0;
    for (size_t i = 0; i < count; i++) {
        const tp_package_item *item = tp_package_item_at(result, i);
        bool fails = item->outcome == TP_PACKAGE_FAILED;
        failed += fails;
        if (fails || !line->quiet)
            cli_print("%s: %s", item->name, fails ? "will not load" : "ok");
        print_lines("", item->problems);
        if (!line->quiet)
            print_lines("note: ", item->notes);
    }
    if (!line->quiet)
        cli_print("%zu model%s checked, %zu with problems", count, tp_plural(count), failed);
    return 0;
}

static bool is_check(const cli_line *line)
{
    return cli_is_given(line, "check");
}

const cli_command cli_command_package = {
    .name = "package",
    .job = &tp_job_package,
    .summary = "turn ONNX models into a Triton repository, or check one",
    .usage = "DIR|FILE [-o REPOSITORY] [options]",
    .operands = "one DIR or FILE",
    .description = "Writes NAME/config.pbtxt, NAME/1/model.onnx and NAME.zip for each model.",
    .examples = "tensorpress package models\n"
                "tensorpress package hf:Xenova/all-MiniLM-L6-v2 -o repository\n"
                "tensorpress package bert.onnx -o repository --quantize int4\n"
                "tensorpress package retrained.onnx -o repository --name fraud --model-version 2",
    .print = print_packaging,
};

static const tp_option check_options[] = {
    {"check", TP_OPTION_FLAG, .help = "say what would stop each model from loading, and how to mend it"},
    {0},
};

const cli_command cli_command_package_check = {
    .name = "package",
    .job = &tp_job_package_check,
    .summary = "check a Triton repository without a server",
    .usage = "--check REPOSITORY",
    .operands = "one REPOSITORY",
    .examples = "tensorpress package --check repository",
    .claims = is_check,
    .options = check_options,
    .print = print_check,
};
