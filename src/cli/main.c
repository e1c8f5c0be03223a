#include <stdio.h>
#include <sys/resource.h>

#include "base/context.h"
#include "base/limits.h"
#include "cli/compat/alias.h"
#include "cli/help.h"
#include "cli/parse.h"
#include "cli/terminal.h"

#define TP_LIST_ENTRY(symbol) extern const cli_command symbol;
#include "command_list.h"
#undef TP_LIST_ENTRY

const cli_command *const cli_commands[] = {
#define TP_LIST_ENTRY(symbol) &(symbol),
#include "command_list.h"
#undef TP_LIST_ENTRY
    NULL};

enum {
    EXIT_FAILED = 1,
    EXIT_USAGE = 2
};

/* Every shard of an input and of an output is open at once. */
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static int run(const cli_command *command, cli_call *call, tp_error *err)
{
    if (cli_flag(call, "version")) {
        (void)printf("tensorpress %s (kernels: %s)\n", tp_version(), tp_kernel_level());
        return 0;
    }
    if (cli_flag(call, "help") || !command) {
        cli_print_help(cli_flag(call, "help") ? stdout : stderr, command);
        return cli_flag(call, "help") ? 0 : EXIT_USAGE;
    }
    uint64_t threads = 0;
    TP_TRY(cli_integer(call, "threads", 0, TP_MAX_THREADS, &threads, err));
    call->context.threads = (unsigned)threads;
    call->context.dry_run = cli_flag(call, "dry-run");
    call->context.no_sync = cli_flag(call, "no-sync");
    call->quiet = cli_flag(call, "quiet");
    allow_many_files();
    cli_terminal_attach(call);
    int status = command->run(call, err);
    if (status < 0 && call->has_written && !call->context.dry_run) {
        tp_warn(&call->context, "the output is complete, but not this summary: %s", err->message);
        status = 0;
    }
    if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        return tp_fail_errno(err, "cannot write to standard output");
    return status;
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
    cli_call call = {.arena = &arena};
    const cli_command *command = NULL;
    tp_names arguments;
    tp_error err;
    (void)argc;
    int status = cli_expand_alias(&arena, argv, &arguments, &err);
    if (status == 0)
        status = cli_parse(arguments.items, &call, &command, &err);
    if (status == 0)
        status = run(command, &call, &err);
    tp_arena_free(&arena);
    int exit_status = status < 0 ? report_failure(command, status, &err) : status;
    cli_terminal_detach(status == TP_ERR_CANCELLED);
    return exit_status;
}
