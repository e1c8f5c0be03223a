#include "base/isolate.h"

#include <errno.h>
#include <signal.h>
#include <stdalign.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/clock.h"

enum {
    LONGEST_PAUSE_MS = 20
};

typedef struct shared {
    bool has_returned;
    alignas(max_align_t) char state[];
} shared;

static _Noreturn void run_child(void (*work)(void *state), shared *memory)
{
    static const int faults[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    for (size_t i = 0; i < TP_COUNT_OF(faults); i++)
        (void)signal(faults[i], SIG_DFL);
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    work(memory->state);
    memory->has_returned = true;
    _exit(0);
}

/* The host program may have reaped the child itself, and `ending` then stays as it is. */
static int await(const tp_context *context, pid_t child, int *ending, tp_error *err)
{
    for (long pause = 1; waitpid(child, ending, WNOHANG) == 0; pause += pause < LONGEST_PAUSE_MS) {
        int status = tp_check_cancelled(context, err);
        if (status < 0) {
            (void)kill(child, SIGKILL);
            while (waitpid(child, ending, 0) < 0 && errno == EINTR)
                continue;
            return status;
        }
        tp_sleep_ms(pause);
    }
    return 0;
}

int tp_isolate(const tp_context *context, void (*work)(void *state), void *state, size_t size,
               const char **crash, tp_error *err)
{
    shared *memory =
        mmap(NULL, sizeof *memory + size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return tp_fail_memory(err);
    memcpy(memory->state, state, size);
    pid_t child = fork();
    if (child == 0)
        run_child(work, memory);
    int ending = 0;
    int status =
        child < 0 ? tp_fail_errno(err, "cannot start a process") : await(context, child, &ending, err);
    memcpy(state, memory->state, size);
    *crash = memory->has_returned ? NULL : WIFSIGNALED(ending) ? strsignal(WTERMSIG(ending)) : "Exited";
    (void)munmap(memory, sizeof *memory + size);
    return status;
}
