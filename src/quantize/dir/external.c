/* Running the user's own quantizer. It writes into a hidden folder, so that a failed or interrupted run
 * leaves no half-written model under a real name. */
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/path.h"
#include "quantize/dir/dir.h"

/* NOLINTNEXTLINE(readability-redundant-declaration): not every unistd.h declares it */
extern char **environ;

static int start(char *const *arguments, pid_t *child, tp_error *err)
{
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0)
        return tp_fail_memory(err);
    /* What it prints is diagnostics, not results. */
    int failure = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    if (!failure)
        failure = posix_spawn(child, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = failure;
    return failure ? tp_fail_errno(err, "cannot run the quantizer %s", arguments[0]) : 0;
}

static int run(char *const *arguments, const tp_context *context, tp_error *err)
{
    pid_t child, ended;
    int outcome;
    TP_TRY(start(arguments, &child, err));
    while ((ended = waitpid(child, &outcome, WNOHANG)) == 0) {
        if (tp_check_cancelled(context, err) < 0)
            kill(child, SIGKILL);
        tp_sleep_ms(10);
    }
    if (ended < 0)
        return tp_fail_errno(err, "lost track of the quantizer %s", arguments[0]);
    /* Ctrl-C reaches the child too, and some quantizers then exit with 0. */
    TP_TRY(tp_check_cancelled(context, err));
    if (WIFSIGNALED(outcome))
        return tp_fail(err, TP_ERR_IO, "the quantizer %s was ended by signal %d", arguments[0],
                       WTERMSIG(outcome));
    if (WEXITSTATUS(outcome))
        return tp_fail(err, TP_ERR_IO, "the quantizer %s failed with status %d", arguments[0],
                       WEXITSTATUS(outcome));
    return 0;
}

/* Copies the program's file, since only our own outputs are synced and undone together. */
static int adopt(tp_writer *writer, const char *program, const char *made, const char *path, tp_error *err)
{
    const tp_source *source = NULL;
    if (tp_path_exists(made))
        TP_TRY(tp_source_open(writer->arena, made, &source, err));
    if (!source || !source->size)
        return tp_fail(err, TP_ERR_IO, "the quantizer %s reported success but wrote no output", program);
    return tp_writer_copy_source(writer, source, path, NULL, err);
}

static int make_hidden_folder(tp_arena *arena, const char *beside, const char **folder, tp_error *err)
{
    tp_staged *staged;
    const char *name = tp_arena_printf(arena, "%s.quantizer", beside);
    TP_TRY(name ? tp_staged_folder_new(arena, name, NULL, &staged, err) : tp_fail_memory(err));
    *folder = staged->claim.temporary;
    return 0;
}

static int check_only(tp_writer *writer, const char *program, const tp_names *outputs, tp_error *err)
{
    if (tp_path_is_folder(program))
        return tp_fail_input(err, "the quantizer %s is a folder; name the program itself", program);
    if (access(program, X_OK) != 0)
        return tp_fail_errno(err, "cannot run the quantizer %s", program);
    tp_output *output;
    for (size_t i = 0; i < outputs->count; i++)
        TP_TRY(tp_outputs_add(writer->outputs, outputs->items[i], 0, &output, err));
    return 0;
}

int batch_run_quantizer(tp_writer *writer, const char *program, const char *type, const batch_source *source,
                        const tp_names *outputs, tp_error *err)
{
    tp_arena *arena = writer->arena;
    if (writer->context->dry_run)
        return check_only(writer, program, outputs, err);
    const char *folder;
    TP_TRY(make_hidden_folder(arena, outputs->items[0], &folder, err));
    for (size_t i = 0; i < outputs->count; i++) {
        char *arguments[] = {tp_arena_strdup(arena, program), tp_arena_strdup(arena, source->files.items[i]),
                             tp_path_join(arena, folder, tp_path_name(outputs->items[i])),
                             tp_arena_strdup(arena, type), NULL};
        if (!arguments[0] || !arguments[1] || !arguments[2] || !arguments[3])
            return tp_fail_memory(err);
        int status = run(arguments, writer->context, err);
        if (status == 0)
            status = adopt(writer, program, arguments[2], outputs->items[i], err);
        TP_TRY(tp_error_at(err, status, "%s", source->files.items[i]));
    }
    return 0;
}
