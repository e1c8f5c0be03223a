/* Bytes that can be read at any offset, from any thread.
 *
 * Files are read and not mapped: a tile lands in the reader's cache, resident memory stays flat, and a file
 * that shrinks under us is an error instead of a signal. */
#ifndef TP_BASE_SOURCE_H
#define TP_BASE_SOURCE_H

#include "base/memory.h"

typedef struct tp_source tp_source;

/* A new kind of source puts this first in its own struct. */
struct tp_source {
    const char *name; /* for messages; a file's path */
    uint64_t size;
    int (*read)(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err);
};

typedef struct tp_extent {
    uint64_t offset;
    uint64_t size;
} tp_extent;

/* Sources live until their arena is freed. The file must keep its path until then: when descriptors are
 * scarce, it is opened anew for each read. */
int tp_source_open(tp_arena *arena, const char *path, const tp_source **source, tp_error *err);

/* Borrows `name` and `data`. NULL when memory runs out. */
const tp_source *tp_source_of_memory(tp_arena *arena, const char *name, const void *data, size_t size);

/* Fails with "truncated" unless the range is there. */
int tp_source_check_range(const tp_source *source, uint64_t offset, uint64_t size, tp_error *err);

/* Reads all of the range, or fails. */
int tp_source_read(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err);

/* `count` ranges of one length, `stride` apart, that are copied to places `dst_stride` apart. */
typedef struct tp_runs {
    uint64_t first, stride;
    size_t length, count, dst_stride;
} tp_runs;

/* Whether tp_source_open() made it. */
bool tp_source_is_file(const tp_source *source);

/* Reads runs of bytes that are inside such a file. Each read ends with a check that the file has not changed,
 * which costs as much as a short run: here one check covers them all. */
int tp_source_read_file_runs(const tp_source *source, tp_runs runs, void *dst, tp_error *err);

/* Reads a range of at most TP_MAX_TEXT_BYTES into the arena, with a NUL after it. */
int tp_source_load(tp_arena *arena, const tp_source *source, uint64_t offset, uint64_t size, char **data,
                   tp_error *err);

/* Fails if the source is what a failed download leaves: nothing, a Git LFS pointer or an HTML page. */
int tp_source_refuse_impostor(const tp_source *source, tp_error *err);

#endif
