/* Preloaded into the program by odd_system.py. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static int locks_are(const char *kind)
{
    const char *locks = getenv("ODD_LOCKS");
    return locks && strcmp(locks, kind) == 0;
}

int flock(int descriptor, int operation)
{
    if (locks_are("node-local"))
        return 0;
    if (locks_are("none") || (locks_are("nfs") && (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY)) {
        errno = locks_are("none") ? ENOLCK : EBADF;
        return -1;
    }
    int (*real)(int, int) = dlsym(RTLD_NEXT, "flock");
    return real(descriptor, operation);
}

int gethostname(char *name, size_t size)
{
    const char *host = getenv("ODD_HOST");
    strncpy(name, host ? host : "node1", size);
    return 0;
}

/* Stops the process before its first write at the offset ODD_PAUSE or beyond. */
ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t offset)
{
    static int has_paused;
    const char *pause = getenv("ODD_PAUSE");
    if (pause && offset >= atol(pause) && !__atomic_exchange_n(&has_paused, 1, __ATOMIC_RELAXED))
        raise(SIGSTOP);
    ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    return real(descriptor, data, size, offset);
}

static long stat_calls;

int stat64(const char *path, struct stat64 *info)
{
    __atomic_fetch_add(&stat_calls, 1, __ATOMIC_RELAXED);
    return fstatat64(AT_FDCWD, path, info, 0);
}

__attribute__((destructor)) static void print_stat_calls(void)
{
    if (getenv("ODD_COUNT_STATS"))
        fprintf(stderr, "%ld\n", stat_calls);
}
