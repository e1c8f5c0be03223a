/* Runs the program's command line once for each request on stdin, in a forked copy, which is many times
 * quicker than starting it anew. A request is "KIND NUMBER LASTS SIGNAL". The answer on stdout is the exit
 * status (minus the signal's number for a killed run), the calls of that kind, and the blocks left allocated.
 * All that a run prints goes to stderr. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "inject.h"

enum {
    LEAKED_DESCRIPTOR = 99, /* an exit status */
    HIGHEST_DESCRIPTOR = 64,
    SECONDS_ALLOWED = 60
};

int __real_main(int argc, char **argv);
int __wrap_main(int argc, char **argv);

static int open_descriptors(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < HIGHEST_DESCRIPTOR; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

static int run(int argc, char **argv)
{
    setpgid(0, 0);
    alarm(SECONDS_ALLOWED);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    int before = open_descriptors();
    int status = __real_main(argc, argv);
    return open_descriptors() == before ? status : LEAKED_DESCRIPTOR;
}

static void read_plan(char *request)
{
    plan->kind = (fault_kind)strtol(request, &request, 10);
    plan->number = strtol(request, &request, 10);
    plan->lasts = strtol(request, &request, 10);
    plan->signal = (int)strtol(request, &request, 10);
    plan->calls = plan->live_blocks = 0;
}

int __wrap_main(int argc, char **argv)
{
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    char request[128];
    while (plan != MAP_FAILED && fgets(request, sizeof request, stdin)) {
        read_plan(request);
        pid_t child = fork();
        if (child == 0)
            return run(argc, argv);
        int status;
        if (child < 0 || waitpid(child, &status, 0) < 0)
            return EXIT_FAILURE;
        printf("%d %ld %ld\n", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), (long)plan->calls,
               (long)plan->live_blocks);
        fflush(stdout);
    }
    return plan == MAP_FAILED;
}
