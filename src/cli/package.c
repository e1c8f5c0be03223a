#include "tensorpress/package.h"

#include <stdio.h>

#include "cli/print.h"
#include "cli/quantize_onnx.h"
#include "cli/terminal.h"

enum {
    MOST_REQUESTS = 3
};

static int read_options(const cli_call *call, tp_package_options *options, tp_error *err)
{
    static const char *const kinds[] = {"cpu", "gpu", "auto", NULL};
    uint64_t batch = 0, instances = 0, version = 0;
    int kind = TP_INSTANCE_CPU;
    tp_names shapes = {0};
    TP_TRY(cli_integer(call, "max-batch-size", 0, INT32_MAX, &batch, err));
    TP_TRY(cli_integer(call, "instances", 1, INT32_MAX, &instances, err));
    TP_TRY(cli_integer(call, "model-version", 1, INT64_MAX, &version, err));
    TP_TRY(cli_values(call, "shape", &shapes, err));
    if (cli_value(call, "kind"))
        TP_TRY(cli_choose("--kind", cli_value(call, "kind"), kinds, &kind, err));
    *options = (tp_package_options){.repository = cli_value(call, "output"),
                                    .name = cli_value(call, "name"),
                                    .model_version = version,
                                    .has_max_batch_size = cli_value(call, "max-batch-size") != NULL,
                                    .max_batch_size = (unsigned)batch,
                                    .instances = (unsigned)instances,
                                    .kind = (tp_instance_kind)kind,
                                    .shapes = shapes.items,
                                    .shape_count = shapes.count,
                                    .labels = cli_value(call, "labels"),
                                    .warmup = cli_flag(call, "warmup"),
                                    .force = cli_flag(call, "force"),
                                    .no_zip = cli_flag(call, "no-zip")};
    return 0;
}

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

static int print_next_steps(const cli_call *call, const tp_package_result *result, tp_error *err)
{
    cli_print_blank_line();
    cli_print("Start Triton:");
    TP_TRY(print_command(tp_package_server_command(result), call->arena, err));
    for (size_t i = 0, shown = 0; i < tp_package_count(result) && shown < MOST_REQUESTS; i++) {
        const char *request = tp_package_item_at(result, i)->request;
        if (request && shown++ == 0)
            cli_print("Send a request:");
        if (request)
            TP_TRY(print_command(request, call->arena, err));
    }
    return 0;
}

static int report_packaging(cli_call *call, const tp_package_result *result, tp_error *err)
{
    int exit_status = 0;
    for (size_t i = 0; i < tp_package_count(result); i++) {
        const tp_package_item *item = tp_package_item_at(result, i);
        if (item->outcome == TP_PACKAGE_FAILED) {
            (void)fflush(stdout);
            tp_error_set(err, TP_ERR_INPUT, "%s", item->problems[0]);
            cli_report_error(err);
            exit_status = 1;
        } else if (!call->quiet && item->outcome == TP_PACKAGE_SKIPPED) {
            cli_print("%s folder already exists.", item->name);
        } else if (!call->quiet) {
            cli_print("%s: %s %s%s%s", item->source, call->context.dry_run ? "would write" : "wrote",
                      item->folder, item->zip ? " and " : "", item->zip ? item->zip : "");
            print_lines("", item->notes);
        }
    }
    call->has_written = exit_status == 0;
    if (!call->quiet && !call->context.dry_run && tp_package_server_command(result))
        TP_TRY(print_next_steps(call, result, err));
    return exit_status;
}

static int run_package(cli_call *call, tp_error *err)
{
    tp_package_options options;
    tp_quantize_onnx_options quantize;
    tp_package_result *result;
    TP_TRY(cli_expect_operands(call, 1, 1, "one DIR or FILE", err));
    TP_TRY(read_options(call, &options, err));
    TP_TRY(cli_read_onnx_options(call, cli_value(call, "quantize"), &quantize, err));
    options.quantize = quantize.type ? &quantize : NULL;
    TP_TRY(tp_package(call->operands.items[0], &options, &call->context, &result, err));
    int status = report_packaging(call, result, err);
    tp_package_result_free(result);
    return status;
}

static int run_check(cli_call *call, tp_error *err)
{
    tp_package_result *result;
    TP_TRY(cli_expect_operands(call, 1, 1, "one REPOSITORY", err));
    TP_TRY(tp_package_check(call->operands.items[0], &call->context, &result, err));
    size_t count = tp_package_count(result), failed = 0;
    for (size_t i = 0; i < count; i++) {
        const tp_package_item *item = tp_package_item_at(result, i);
        bool fails = item->outcome == TP_PACKAGE_FAILED;
        failed += fails;
        if (fails || !call->quiet)
            cli_print("%s: %s", item->name, fails ? "will not load" : "ok");
        print_lines("", item->problems);
        if (!call->quiet)
            print_lines("note: ", item->notes);
    }
    if (!call->quiet)
        cli_print("%zu model%s checked, %zu with problems", count, tp_plural(count), failed);
    tp_package_result_free(result);
    return failed > 0;
}

static bool is_check(const cli_call *call)
{
    return cli_flag(call, "check");
}

static const cli_option package_options[] = {
    {"output", 'o', "REPOSITORY", "where the models go (default: beside each file)"},
    {"name", 0, "NAME", "the model's name (default: the file's)"},
    {"model-version", 0, "N", "add this version, if it fits the model's config"},
    {"force", 0, NULL, "replace the model, or with --model-version that version"},
    {"max-batch-size", 0, "N", "0 for no batching (default: 64 where that is safe, else 0)"},
    {"instances", 0, "N", "copies of the model that run at once (default: 1)"},
    {"kind", 0, "cpu|gpu|auto", "where they run (default: cpu)"},
    {"shape", 0, "NAME=DIMS", "an input's or output's whole shape, as in x=batch,3,224,224; repeatable"},
    {"labels", 0, "[OUTPUT=]FILE", "class names, one a line"},
    {"warmup", 0, NULL, "have Triton run the model on zeros before it serves"},
    {"no-zip", 0, NULL, "write no NAME.zip"},
    {"quantize", 0, "TYPE", "quantize on the way, to int8, int4 or fp16"},
    CLI_ONNX_OPTIONS,
    {0},
};

const cli_command cli_command_package = {
    .name = "package",
    .summary = "turn ONNX models into a Triton repository, or check one",
    .usage = "DIR|FILE [-o REPOSITORY] [options]",
    .description = "Writes NAME/config.pbtxt, NAME/1/model.onnx and NAME.zip for each model.",
    .examples = "tensorpress package models\n"
                "tensorpress package hf:Xenova/all-MiniLM-L6-v2 -o repository\n"
                "tensorpress package bert.onnx -o repository --quantize int4\n"
                "tensorpress package retrained.onnx -o repository --name fraud --model-version 2",
    .options = package_options,
    .writes = true,
    .run = run_package,
};

static const cli_option check_options[] = {
    {"check", 0, NULL, "say what would stop each model from loading, and how to mend it"},
    {0},
};

const cli_command cli_command_package_check = {
    .name = "package",
    .summary = "check a Triton repository without a server",
    .usage = "--check REPOSITORY",
    .examples = "tensorpress package --check repository",
    .options = check_options,
    .claims = is_check,
    .run = run_check,
};
