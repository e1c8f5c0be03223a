#include "base/source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <strings.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/stamp.h"
#include "base/text.h"

typedef struct file_source {
    tp_source source;
    int descriptor; /* -1 if the file is opened for each read */
    tp_stamp stamp; /* when it was opened */
} file_source;

typedef struct memory_source {
    tp_source source;
    const char *data;
} memory_source;

/* Non-blocking, so that a named pipe is refused instead of waited for. */
static int open_for_reading(const char *path, int *descriptor, tp_error *err)
{
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return *descriptor < 0 ? tp_fail_errno(err, "%s: cannot open", path) : 0;
}

static int read_all(const tp_source *source, int descriptor, uint64_t offset, char *dst, size_t size,
                    tp_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, dst + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return tp_fail(err, TP_ERR_IO, "%s: the file shrank while it was being read", source->name);
        if (got < 0 && errno != EINTR)
            return tp_fail_errno(err, "%s: cannot read", source->name);
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

static int read_descriptor(const file_source *file, int descriptor, tp_runs runs, char *dst, tp_error *err)
{
    const tp_source *source = &file->source;
    for (size_t i = 0; i < runs.count; i++)
        TP_TRY(read_all(source, descriptor, runs.first + i * runs.stride, dst + i * runs.dst_stride,
                        runs.length, err));
    /* A writer moves the file's time before its bytes, so what we have read is of the file that we opened. */
    tp_stamp now;
    if (!tp_stamp_of_descriptor(descriptor, &now))
        return tp_fail_errno(err, "%s: cannot read", source->name);
    return tp_stamp_check(&file->stamp, &now, source->name, err);
}

int tp_source_read_file_runs(const tp_source *source, tp_runs runs, void *dst, tp_error *err)
{
    const file_source *file = (const file_source *)source;
    int descriptor = file->descriptor;
    if (file->descriptor < 0)
        TP_TRY(open_for_reading(source->name, &descriptor, err));
    int status = read_descriptor(file, descriptor, runs, dst, err);
    if (file->descriptor < 0)
        close(descriptor);
    return status;
}

static int read_file(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    return tp_source_read_file_runs(source, (tp_runs){.first = offset, .length = size, .count = 1}, dst, err);
}

bool tp_source_is_file(const tp_source *source)
{
    return source->read == read_file;
}

static void close_file(void *source)
{
    file_source *file = source;
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

/* A model may have more files than a process may open, and outputs need descriptors for their locks. The
 * system gives out the lowest free number, so that tells how many are in use. */
static bool may_stay_open(int descriptor)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)descriptor < limit.rlim_cur / 4;
}

int tp_source_open(tp_arena *arena, const char *path, const tp_source **source, tp_error *err)
{
    file_source *file = TP_NEW(arena, file_source);
    const char *name = tp_arena_strdup(arena, path);
    if (!file || !name)
        return tp_fail_memory(err);
    TP_TRY(open_for_reading(path, &file->descriptor, err));
    TP_TRY(tp_arena_defer(arena, close_file, file, err));

    if (!tp_stamp_of_descriptor(file->descriptor, &file->stamp))
        return tp_fail_errno(err, "%s: cannot open", path);
    if (!S_ISREG(file->stamp.mode))
        return tp_fail_input(err, "%s: is %s, not a file", path,
                             S_ISDIR(file->stamp.mode) ? "a folder" : "a pipe or a device");
    if (!may_stay_open(file->descriptor))
        close_file(file);
    file->source = (tp_source){name, file->stamp.size, read_file};
    *source = &file->source;
    return 0;
}

static int read_memory(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    (void)err;
    memcpy(dst, ((const memory_source *)source)->data + offset, size);
    return 0;
}

const tp_source *tp_source_of_memory(tp_arena *arena, const char *name, const void *data, size_t size)
{
    memory_source *memory = TP_NEW(arena, memory_source);
    if (!memory)
        return NULL;
    *memory = (memory_source){{name, size, read_memory}, data};
    return &memory->source;
}

int tp_source_check_range(const tp_source *source, uint64_t offset, uint64_t size, tp_error *err)
{
    if (tp_range_fits(offset, size, source->size))
        return 0;
    return tp_fail_input(err,
                         "%s: the file is truncated or damaged: it has %" PRIu64 " bytes, but %" PRIu64
                         " are needed at offset %" PRIu64 "; if it was downloaded, fetch it again",
                         source->name, source->size, size, offset);
}

int tp_source_read(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    TP_TRY(tp_source_check_range(source, offset, size, err));
    return size ? source->read(source, offset, dst, size, err) : 0;
}

int tp_source_load(tp_arena *arena, const tp_source *source, uint64_t offset, uint64_t size, char **data,
                   tp_error *err)
{
    TP_TRY(tp_source_check_range(source, offset, size, err));
    if (size > TP_MAX_TEXT_BYTES)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: a header or text of %s is over the limit of %s",
                       source->name, tp_size_text(size).text, tp_size_text(TP_MAX_TEXT_BYTES).text);
    *data = tp_arena_alloc(arena, size + 1, 1);
    return *data ? tp_source_read(source, offset, *data, size, err) : tp_fail_memory(err);
}

int tp_source_refuse_impostor(const tp_source *source, tp_error *err)
{
    char head[256] = "";
    if (source->size == 0)
        return tp_fail_input(err, "%s: the file is empty", source->name);
    TP_TRY(tp_source_read(source, 0, head, tp_min(source->size, sizeof head - 1), err));
    const char *text = head + tp_bom_of(head, sizeof head).size;
    text += strspn(text, " \t\r\n");
    if (tp_starts_with(text, "version http") && strstr(text, "oid "))
        return tp_fail_input(err, "%s: this is a Git LFS pointer, not the file itself; run 'git lfs pull'",
                             source->name);
    if (strncasecmp(text, "<!doctype html", 14) == 0 || strncasecmp(text, "<html", 5) == 0)
        return tp_fail_input(err,
                             "%s: this is an HTML page, probably saved by a failed download; fetch it again",
                             source->name);
    return 0;
}
