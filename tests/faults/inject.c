#include "inject.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

fault_plan *plan;

static bool is_due(fault_kind kind)
{
    if (plan->kind != kind)
        return false;
    long number = atomic_fetch_add(&plan->calls, 1) + 1;
    return plan->number && (number == plan->number || (plan->lasts && number > plan->number));
}

static bool fails(fault_kind kind, int error)
{
    if (kind != FAULT_ALLOCATION && is_due(FAULT_SIGNAL))
        kill(0, plan->signal); /* the whole run, as a terminal would */
    if (!is_due(kind))
        return false;
    errno = error;
    return true;
}

static void *counted(void *block, long change)
{
    if (block)
        atomic_fetch_add(&plan->live_blocks, change);
    return block;
}

void *faulty_malloc(size_t size);
void *faulty_calloc(size_t count, size_t size);
void *faulty_realloc(void *block, size_t size);
void faulty_free(void *block);

void *faulty_malloc(size_t size)
{
    return fails(FAULT_ALLOCATION, ENOMEM) ? NULL : counted(malloc(size), 1);
}

void *faulty_calloc(size_t count, size_t size)
{
    return fails(FAULT_ALLOCATION, ENOMEM) ? NULL : counted(calloc(count, size), 1);
}

void *faulty_realloc(void *block, size_t size)
{
    long added = block == NULL;
    return fails(FAULT_ALLOCATION, ENOMEM) ? NULL : counted(realloc(block, size), added);
}

void faulty_free(void *block)
{
    free(counted(block, -1));
}

#define WRAP(type, name, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters

/* clang-format off */
WRAP(int, pthread_create, (pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *job))
{
    return fails(FAULT_ALLOCATION, EAGAIN) ? EAGAIN : __real_pthread_create(thread, how, run, job);
}

WRAP(int, scandir64, (const char *path, struct dirent ***list, void *filter, void *order))
{
    return fails(FAULT_OPEN, EMFILE) ? -1 : __real_scandir64(path, list, filter, order);
}

WRAP(int, open64, (const char *path, int flags, ...))
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return fails(FAULT_OPEN, EMFILE) ? -1 : __real_open64(path, flags, mode);
}

WRAP(int, mkdir, (const char *path, mode_t mode))
{
    return fails(FAULT_OPEN, ENOSPC) ? -1 : __real_mkdir(path, mode);
}

WRAP(ssize_t, pread64, (int file, void *data, size_t size, off_t offset))
{
    return fails(FAULT_READ, EIO) ? -1 : is_due(FAULT_SHRINK) ? 0 : __real_pread64(file, data, size, offset);
}

WRAP(ssize_t, pwrite64, (int file, const void *data, size_t size, off_t offset))
{
    return fails(FAULT_WRITE, ENOSPC) ? -1 : __real_pwrite64(file, data, size, offset);
}

WRAP(int, fallocate64, (int file, int mode, off_t offset, off_t size))
{
    return fails(FAULT_WRITE, ENOSPC) ? -1 : __real_fallocate64(file, mode, offset, size);
}

WRAP(int, ftruncate64, (int file, off_t size))
{
    return fails(FAULT_WRITE, ENOSPC) ? -1 : __real_ftruncate64(file, size);
}

WRAP(int, chmod, (const char *path, mode_t mode))
{
    return fails(FAULT_WRITE, EIO) ? -1 : __real_chmod(path, mode);
}

/* Thousands of runs need not wait for the disk. */
WRAP(int, fsync, (int file))
{
    (void)file;
    return fails(FAULT_SYNC, EIO) ? -1 : 0;
}

WRAP(int, rename, (const char *from, const char *to))
{
    return fails(FAULT_RENAME, EIO) ? -1 : __real_rename(from, to);
}

WRAP(int, renameat2, (int from_folder, const char *from, int to_folder, const char *to, unsigned flags))
{
    return fails(FAULT_RENAME, EIO) ? -1 : __real_renameat2(from_folder, from, to_folder, to, flags);
}

WRAP(int, linkat, (int from_folder, const char *from, int to_folder, const char *to, int flags))
{
    return fails(FAULT_RENAME, EIO) ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}
/* clang-format on */
