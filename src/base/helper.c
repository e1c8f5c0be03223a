#include "base/helper.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#if defined(__GLIBC__)
#include <link.h>
#endif
#if defined(__APPLE__)
extern char **environ;
#define SOCK_CLOEXEC 0
#endif

enum {
    FOLDERS_UP = 3, /* from a file in a build tree, in PREFIX/bin, or in PREFIX/lib/TRIPLET */
    CANCEL_CHECK_MS = 100
};

static const char greeting[64] = "tensorpress " TP_VERSION;

static bool is_in(const char *folder, const char *name, char path[PATH_MAX])
{
    return folder && snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX && access(path, X_OK) == 0;
}

/* A folder above `file` may be anyone's, as /tmp is, so the helper has to have that file's owner. */
static bool is_near(const char *file, const char *name, char path[PATH_MAX])
{
    char folder[PATH_MAX];
    struct stat own, found;
    if (!realpath(file, folder) || stat(folder, &own) != 0)
        return false;
    char *slash;
    for (int up = 0; up < FOLDERS_UP && (slash = strrchr(folder, '/')); up++) {
        *slash = '\0';
        if (snprintf(path, PATH_MAX, "%s/libexec/tensorpress/%s", folder, name) < PATH_MAX &&
            stat(path, &found) == 0 && (found.st_uid == own.st_uid || found.st_uid == 0))
            return true;
    }
    return false;
}

static const char *file_of_this_code(void)
{
    static const char marker;
    Dl_info info;
#if defined(__GLIBC__)
    struct link_map *object;
    bool in_library = dladdr1(&marker, &info, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name;
    return in_library ? object->l_name : "/proc/self/exe";
#else
    return dladdr(&marker, &info) ? info.dli_fname : "";
#endif
}

static bool is_near_command(const char *name, char path[PATH_MAX])
{
    for (const char *at = getenv("PATH"); at && *at; at += strspn(at, ":")) {
        char command[PATH_MAX];
        int length = (int)strcspn(at, ":");
        (void)snprintf(command, sizeof command, "%.*s/tensorpress", length, at);
        if (*at == '/' && is_near(command, name, path))
            return true;
        at += length;
    }
    return false;
}

int tp_helper_find(tp_arena *arena, const char *name, const char **path, tp_error *err)
{
    char found[PATH_MAX];
    if (!is_in(getenv("TENSORPRESS_HELPERS"), name, found) && !is_near(file_of_this_code(), name, found) &&
        !is_in(TP_HELPER_FOLDER, name, found) && !is_near_command(name, found))
        return tp_fail(
            err, TP_ERR_UNSUPPORTED,
            "the program %s is not in libexec/tensorpress/ of this installation; install it there, or "
            "name its folder in TENSORPRESS_HELPERS",
            name);
    *path = tp_arena_strdup(arena, found);
    return *path ? 0 : tp_fail_memory(err);
}

/* These three return an errno. */
static int hand_over(posix_spawn_file_actions_t *actions, int socket, int log)
{
    int failure = log < 0 ? posix_spawn_file_actions_addopen(actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0)
                          : posix_spawn_file_actions_adddup2(actions, log, STDERR_FILENO);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(actions, STDERR_FILENO, STDOUT_FILENO);
    if (!failure)
        failure = posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(actions, socket, TP_HELPER_SOCKET);
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 34
    if (!failure)
        failure = posix_spawn_file_actions_addclosefrom_np(actions, TP_HELPER_SOCKET + 1);
#endif
    return failure;
}

static int spawn_with(const posix_spawn_file_actions_t *actions, const char *const *arguments, pid_t *process)
{
    posix_spawnattr_t attributes;
    int failure = posix_spawnattr_init(&attributes);
    if (failure)
        return failure;
    sigset_t all, blocked;
    (void)sigfillset(&all);
    (void)sigemptyset(&blocked);
    (void)sigaddset(&blocked, SIGINT);
    (void)sigaddset(&blocked, SIGTERM);
    (void)sigaddset(&blocked, SIGHUP);
    (void)sigaddset(&blocked, SIGXFSZ); /* a write past the file size limit then fails like any other */
    (void)posix_spawnattr_setsigdefault(&attributes, &all);
    (void)posix_spawnattr_setsigmask(&attributes, &blocked);
    (void)posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    failure = posix_spawn(process, arguments[0], actions, &attributes, (char *const *)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

static int spawn(const char *const *arguments, int end, int log, pid_t *process)
{
    /* Out of the way of the standard descriptors, which the host program may have closed. */
    int socket = fcntl(end, F_DUPFD_CLOEXEC, TP_HELPER_SOCKET + 1);
    if (socket < 0)
        return errno;
    posix_spawn_file_actions_t actions;
    int failure = posix_spawn_file_actions_init(&actions);
    if (!failure) {
        failure = hand_over(&actions, socket, log);
        if (!failure)
            failure = spawn_with(&actions, arguments, process);
        posix_spawn_file_actions_destroy(&actions);
    }
    close(socket);
    return failure;
}

static void release(void *helper)
{
    (void)tp_helper_stop(helper);
}

int tp_helper_start(tp_arena *arena, const char *const *arguments, int log, tp_helper **helper, tp_error *err)
{
    *helper = TP_NEW(arena, tp_helper);
    TP_TRY(*helper ? tp_arena_defer(arena, release, *helper, err) : tp_fail_memory(err));
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return tp_fail_errno(err, "cannot start %s", arguments[0]);
    pid_t process = 0;
    int failure = spawn(arguments, ends[1], log, &process);
    close(ends[1]);
    if (failure) {
        close(ends[0]);
        errno = failure;
        return tp_fail_errno(err, "cannot start %s", arguments[0]);
    }
    **helper = (tp_helper){process, ends[0]};
    return 0;
}

int tp_helper_launch(tp_arena *arena, const char **arguments, tp_helper **helper, tp_error *err)
{
    char heard[sizeof greeting];
    TP_TRY(tp_helper_find(arena, arguments[0], &arguments[0], err));
    TP_TRY(tp_helper_start(arena, arguments, -1, helper, err));
    if (!tp_helper_receive((*helper)->socket, heard, sizeof heard))
        return tp_fail(err, TP_ERR_IO, "%s does not start; run it to see why", arguments[0]);
    if (memcmp(heard, greeting, sizeof greeting) != 0)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s is not of version " TP_VERSION, arguments[0]);
    return 0;
}

bool tp_helper_greet(void)
{
    return tp_helper_send(TP_HELPER_SOCKET, greeting, sizeof greeting);
}

int tp_helper_await(const tp_helper *helper, const tp_context *context, tp_error *err)
{
    struct pollfd socket = {.fd = helper->socket, .events = POLLIN};
    for (int ready = 0; ready == 0 || (ready < 0 && errno == EINTR);) {
        TP_TRY(tp_check_cancelled(context, err));
        ready = poll(&socket, 1, CANCEL_CHECK_MS);
    }
    return 0;
}

int tp_helper_stop(tp_helper *helper)
{
    int status = 0;
    if (!helper->process)
        return status;
    /* Asked first, so that a number which the host program has already reaped is never signalled. */
    if (waitpid(helper->process, &status, WNOHANG) == 0) {
        (void)kill(helper->process, SIGKILL);
        while (waitpid(helper->process, &status, 0) < 0 && errno == EINTR)
            continue;
    }
    close(helper->socket);
    *helper = (tp_helper){.socket = -1};
    return status;
}

bool tp_helper_send(int socket, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent = send(socket, (const char *)data + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        done += sent > 0 ? (size_t)sent : 0;
    }
    return true;
}

bool tp_helper_receive(int socket, void *dst, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(socket, (char *)dst + done, size - done, MSG_WAITALL);
        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}
