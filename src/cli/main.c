#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/context.h"
#include "cli/compat/alias.h"
#include "cli/help.h"
#include "cli/parse.h"
#include "cli/print.h"
#include "cli/terminal.h"

enum {
    EXIT_FAILED = 1,
    EXIT_USAGE = 2
};

/* Files that cannot stay open are slower to read and write. */
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* The main thread's stack grows on demand. Under `ulimit -v` that is a crash once the heap has taken the
 * rest, so it grows first, past what the kernels need. */
static __attribute__((noinline)) void reserve_stack(void)
{
    volatile char stack[512 << 10];
    stack[0] = 0;
    (void)stack[0];
}

static int print_result(cli_line *line, tp_json_writer *json, tp_error *err)
{
    const cli_command *command = line->command;
    int status = 0;
    if (json)
        status = cli_print_json(json, err);
    else if (command->print)
        status = command->print(line, err);
    const tp_call *call = line->call;
    bool has_written = command->job->writes && !command->failure_status && !call->context.dry_run;
    if (status < 0 && has_written) {
        tp_warn(&call->context, "the output is complete, but not this summary: %s", err->message);
        return 0;
    }
    return status;
}

static int run_job(cli_line *line, tp_error *err)
{
    tp_json_writer *json = line->json ? TP_NEW(line->arena, tp_json_writer) : NULL;
    if (line->json) {
        TP_TRY(json ? tp_arena_defer(line->arena, tp_buffer_release, &json->text, err) : tp_fail_memory(err));
        json->indented_levels = 2;
    } else if (line->command->watch) {
        TP_TRY(line->command->watch(line, err));
    }
    line->call->is_quiet = line->quiet && !json;
    allow_many_files();
    reserve_stack();
    cli_terminal_attach(line);
    TP_TRY(tp_call_run(line->call, json, err));
    TP_TRY(print_result(line, json, err));
    if (fflush(stdout) != 0 || ferror(stdout))
        return tp_fail_errno(err, "cannot write to standard output");
    return line->call->exit_status;
}

static int run(cli_line *line, tp_error *err)
{
    if (line->call)
        return run_job(line, err);
    if (line->version)
        (void)printf("tensorpress %s (kernels: %s)\n", tp_version(), tp_kernel_level());
    else
        cli_print_help(line->help ? stdout : stderr, line);
    return line->help || line->version ? 0 : EXIT_USAGE;
}

static int report_failure(const cli_command *command, int status, const tp_error *err)
{
    cli_report_error(err);
    if (status != TP_ERR_ARGUMENT)
        return command && command->failure_status ? command->failure_status : EXIT_FAILED;
    (void)fprintf(stderr, "Try 'tensorpress %s%s--help'.\n", command ? command->name : "",
                  command ? " " : "");
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    tp_arena arena = {0};
    cli_line line = {.arena = &arena};
    tp_names arguments;
    tp_error err;
    (void)argc;
    int status = cli_expand_alias(&arena, argv, &arguments, &err);
    if (status == 0)
        status = cli_parse(arguments.items, &line, &err);
    if (status == 0)
        status = run(&line, &err);
    tp_arena_free(&arena);
    int exit_status = status < 0 ? report_failure(line.command, status, &err) : status;
    cli_terminal_detach(status == TP_ERR_CANCELLED);
    return exit_status;
}
