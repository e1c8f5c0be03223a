/* One output file, from its reservation to its last sync. */
#include "base/output_state.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/access.h"
#include "base/path.h"
#include "base/text.h"

enum {
    WRITEBACK_BYTES = 16 << 20
};

/* `taken` is what earlier files of a dry run would have used. */
static int check_room(const tp_output *file, const struct statvfs *disk, uint64_t taken, tp_error *err)
{
    uint64_t size = tp_output_size(file), available = disk->f_bavail * disk->f_frsize;
    if (!disk->f_blocks || (taken + size) / disk->f_frsize <= disk->f_bfree)
        return 0;
    return tp_fail(err, TP_ERR_IO, "%s: no space left on the disk: the file needs %s and %s is free",
                   file->path, tp_size_text(size).text,
                   tp_size_text(available > taken ? available - taken : 0).text);
}

static int fail_too_large(const tp_output *file, tp_error *err)
{
    return tp_fail_errno(err, "%s: cannot write %s", file->path, tp_size_text(tp_output_size(file)).text);
}

static int allocate(const tp_output *file, tp_error *err)
{
    /* Asked first, because a reservation that is going to fail fills the disk on its way. */
    struct statvfs disk;
    TP_TRY(fstatvfs(file->descriptor, &disk) == 0 ? check_room(file, &disk, 0, err) : 0);
    off_t size = (off_t)tp_output_size(file);
#if defined(__linux__)
    if (fallocate(file->descriptor, 0, 0, size) == 0)
        return 0;
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
        return fail_too_large(file, err);
#endif
    return ftruncate(file->descriptor, size) == 0 ? 0 : fail_too_large(file, err);
}

int tp_output_reserve(tp_output *file, tp_error *err)
{
    TP_TRY(tp_output_size(file) ? allocate(file, err) : 0);
    if (!tp_descriptor_can_be_spared(file->descriptor)) {
        close(file->descriptor);
        file->descriptor = -1;
    }
    return 0;
}

static int rehearse_reservation(tp_outputs *outputs, const tp_output *file, const char *folder,
                                uint64_t device, tp_error *err)
{
    size_t at = 0;
    while (at < outputs->disks.count && outputs->disks.items[at].device != device)
        at++;
    if (at == outputs->disks.count)
        TP_TRY(TP_PUSH(outputs->arena, &outputs->disks, err, (tp_disk_use){device, 0}));
    struct statvfs disk;
    struct rlimit limit;
    TP_TRY(statvfs(folder, &disk) == 0 ? check_room(file, &disk, outputs->disks.items[at].bytes, err) : 0);
    outputs->disks.items[at].bytes += tp_output_size(file);
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || tp_output_size(file) <= limit.rlim_cur)
        return 0;
    errno = EFBIG;
    return fail_too_large(file, err);
}

int tp_output_rehearse(tp_outputs *outputs, const tp_output *file, tp_error *err)
{
    const char *folder = file->target;
    tp_stamp nearest = {0};
    do {
        errno = ENAMETOOLONG;
        if (strlen(tp_path_name(folder)) > NAME_MAX)
            return tp_fail_errno(err, "%s: cannot create", file->path);
        if (!(folder = tp_path_parent(outputs->arena, folder)))
            return tp_fail_memory(err);
    } while (!tp_stamp_of_path(folder, &nearest) && errno == ENOENT && strcmp(folder, ".") != 0);
    if (faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) != 0)
        return tp_fail_errno(err, "%s: cannot create", file->path);
    tp_claim claim;
    TP_TRY(tp_claim_init(&claim, outputs->arena, file->target, NULL, err));
    TP_TRY(tp_claim_check_free(&claim, err));
    return rehearse_reservation(outputs, file, folder, nearest.device, err);
}

/* Lets the disk work while we compute, so that the final sync has little left to wait for. */
static void start_writeback(tp_output *output, int descriptor, size_t size)
{
#if defined(__linux__)
    uint64_t before = atomic_fetch_add(&output->written, size);
    if (!output->outputs->context->no_sync && (before + size) / WRITEBACK_BYTES != before / WRITEBACK_BYTES)
        (void)sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
#else
    (void)output, (void)descriptor, (void)size;
#endif
}

static int add_to_head(tp_output *output, uint64_t offset, const void *data, size_t size, tp_error *err)
{
    if (offset != output->head.size)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "%s: this format cannot be written in parts", output->path);
    tp_buffer_add(&output->head, data, size);
    return tp_buffer_check(&output->head, err);
}

static int fail_to_write(const tp_output *output, tp_error *err)
{
    return tp_fail_errno(err, "%s: cannot write", output->path);
}

static int write_all(tp_output *output, int descriptor, uint64_t offset, const char *data, size_t size,
                     tp_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(descriptor, data + done, size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return fail_to_write(output, err);
        done += put > 0 ? (size_t)put : 0;
    }
    start_writeback(output, descriptor, size);
    return 0;
}

/* A network file system may report a failed write no sooner than here. */
static int close_checked(const tp_output *output, int descriptor, int status, tp_error *err)
{
    return close(descriptor) != 0 && errno != EINTR && status == 0 ? fail_to_write(output, err) : status;
}

int tp_output_write(tp_output *output, uint64_t offset, const void *data, size_t size, tp_error *err)
{
    uint_fast64_t known = atomic_load(&output->size);
    while (size && known < offset + size &&
           !atomic_compare_exchange_weak(&output->size, &known, offset + size))
        continue;
    if (output->outputs->is_plan)
        return add_to_head(output, offset, data, size, err);
    if (!output->outputs->makes_files)
        return 0;
    if (output->descriptor >= 0)
        return write_all(output, output->descriptor, offset, data, size, err);
    int descriptor = open(output->temporary, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return fail_to_write(output, err);
    return close_checked(output, descriptor, write_all(output, descriptor, offset, data, size, err), err);
}

int tp_output_finish(tp_output *file, tp_error *err)
{
    int descriptor = file->descriptor >= 0 ? file->descriptor : open(file->temporary, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return fail_to_write(file, err);
    file->descriptor = -1;
    file->is_finished = true;
    int status = tp_path_exists(file->temporary) ? tp_access_keep(file->target, file->temporary, false, err)
                                                 : fail_to_write(file, err);
    if (status == 0 && !file->outputs->context->no_sync && fsync(descriptor) != 0)
        status = tp_fail_errno(err, "%s: cannot sync", file->path);
    return close_checked(file, descriptor, status, err);
}

void tp_output_set_if_taken(tp_output *output, tp_if_taken if_taken)
{
    output->staged.if_taken = if_taken;
}

const char *tp_output_path(const tp_output *output)
{
    return output->path;
}

uint64_t tp_output_size(const tp_output *output)
{
    return atomic_load(&output->size);
}

tp_string tp_output_head(const tp_output *output)
{
    return (tp_string){output->head.data, output->head.size};
}

const char *tp_output_temporary_path(const tp_output *output)
{
    return output->temporary;
}
