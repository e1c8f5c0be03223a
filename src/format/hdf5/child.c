#include "format/hdf5/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/checked.h"

enum {
    PATIENCE_SECONDS = 5, /* of processor time, for one object or one request */
    SLOWEST_BYTES_PER_SECOND = 4 << 20,
    CHILD_SOCKET = 3
};

static int fail_lost(tp_error *err)
{
    return tp_fail_input(err, "the HDF5 file is damaged: libhdf5 crashed or got stuck on it");
}

static int send_bytes(int socket, const void *data, size_t size, tp_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent = send(socket, (const char *)data + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return fail_lost(err);
        done += sent > 0 ? (size_t)sent : 0;
    }
    return 0;
}

int tp_hdf5_send(int socket, tp_hdf5_record record, const char *name, tp_string payload, tp_error *err)
{
    record.name_size = name ? strlen(name) : 0;
    record.payload_size = payload.size;
    TP_TRY(send_bytes(socket, &record, sizeof record, err));
    TP_TRY(send_bytes(socket, name, record.name_size, err));
    return send_bytes(socket, payload.data, payload.size, err);
}

int tp_hdf5_receive_bytes(int socket, void *dst, size_t size, tp_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(socket, (char *)dst + done, size - done, MSG_WAITALL);
        if (got == 0 || (got < 0 && errno != EINTR))
            return fail_lost(err);
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

int tp_hdf5_receive(int socket, tp_hdf5_record *record, tp_error *err)
{
    TP_TRY(tp_hdf5_receive_bytes(socket, record, sizeof *record, err));
    if (record->kind != TP_HDF5_ERROR)
        return 0;
    char message[sizeof err->message] = "";
    TP_TRY(tp_hdf5_receive_bytes(socket, message, tp_min(record->payload_size, sizeof message - 1), err));
    return tp_fail(err, record->type == -TP_ERR_IO ? TP_ERR_IO : TP_ERR_INPUT, "%s", message);
}

int tp_hdf5_receive_text(int socket, tp_arena *arena, uint64_t size, const char **text, tp_error *err)
{
    if (size > TP_MAX_TEXT_BYTES)
        return fail_lost(err);
    char *bytes = tp_arena_alloc(arena, size + 1, 1);
    *text = bytes;
    return bytes ? tp_hdf5_receive_bytes(socket, bytes, size, err) : tp_fail_memory(err);
}

void tp_hdf5_expect_progress(uint64_t bytes)
{
    struct itimerval timer = {.it_value.tv_sec =
                                  (time_t)(PATIENCE_SECONDS + bytes / SLOWEST_BYTES_PER_SECOND)};
    (void)setitimer(ITIMER_PROF, &timer, NULL);
}

/* Leaves the child its socket and nothing else: no terminal to print on, no lock of the parent's outputs, no
 * handler of the parent's, no core file. Ctrl-C is the parent's business. */
static void isolate(int socket)
{
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF};
    static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};
    sigset_t none;
    (void)sigemptyset(&none);
    (void)pthread_sigmask(SIG_SETMASK, &none, NULL);
    for (size_t i = 0; i < TP_COUNT_OF(fatal); i++)
        (void)signal(fatal[i], SIG_DFL);
    for (size_t i = 0; i < TP_COUNT_OF(ignored); i++)
        (void)signal(ignored[i], SIG_IGN);
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    (void)dup2(socket, CHILD_SOCKET);
    int nowhere = open("/dev/null", O_RDWR);
    for (int standard = 0; nowhere >= 0 && standard < CHILD_SOCKET; standard++)
        (void)dup2(nowhere, standard);
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 34
    closefrom(CHILD_SOCKET + 1);
#else
    for (int descriptor = CHILD_SOCKET + 1; descriptor < 4096; descriptor++)
        close(descriptor);
#endif
}

void tp_hdf5_child_stop(tp_hdf5_child *child)
{
    if (child->process <= 0)
        return;
    /* Asked first, so that a number which the host program has already reaped is never signalled. */
    if (waitpid(child->process, NULL, WNOHANG) == 0) {
        (void)kill(child->process, SIGKILL);
        while (waitpid(child->process, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    close(child->socket);
    child->process = 0;
    child->socket = -1;
}

static void release(void *child)
{
    tp_hdf5_child_stop(child);
}

int tp_hdf5_child_start(tp_arena *arena, int (*work)(int socket, const void *job, tp_error *err),
                        const void *job, tp_hdf5_child **child, tp_error *err)
{
    tp_hdf5_child *made = *child = TP_NEW(arena, tp_hdf5_child);
    if (!made)
        return tp_fail_memory(err);
    *made = (tp_hdf5_child){.socket = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
    TP_TRY(tp_arena_defer(arena, release, made, err));
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return tp_fail_errno(err, "cannot start a process for libhdf5");
    (void)fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    made->process = fork();
    if (made->process == 0) {
        isolate(ends[1]);
        tp_hdf5_expect_progress(0);
        int status = work(CHILD_SOCKET, job, err);
        tp_error lost;
        if (status < 0)
            (void)tp_hdf5_send(CHILD_SOCKET,
                               (tp_hdf5_record){.kind = TP_HDF5_ERROR, .type = (uint64_t)-status}, NULL,
                               tp_string_of(err->message), &lost);
        _exit(0);
    }
    int status = made->process < 0 ? tp_fail_errno(err, "cannot start a process for libhdf5") : 0;
    close(ends[1]);
    if (status < 0)
        close(ends[0]);
    else
        made->socket = ends[0];
    return status;
}
