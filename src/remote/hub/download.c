/* Bringing files into the cache. A blob gets its name only once its size and hash are right, and what has
 * arrived of it outlives an interruption, for the next run to continue. */
#include "remote/hub/repository.h"

#if TP_WITH_CURL

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"

enum {
    CHUNK_BYTES = 1 << 20
};

typedef struct download {
    const hub_repository *repository;
    const hub_file *file;
    tp_progress *progress;
    tp_arena arena;
    const char *link, *blob, *partial;
    int lock, descriptor;
    EVP_MD_CTX *digest;
    uint64_t size; /* written and digested so far */
    bool too_long;
} download;

static int lock_blob(download *d, tp_error *err)
{
    const hub_repository *repository = d->repository;
    const char *path = tp_arena_printf(&d->arena, "%s/.locks/%s/%s.lock", repository->cache,
                                       tp_path_name(repository->folder), d->file->hash);
    if (!path)
        return tp_fail_memory(err);
    TP_TRY(tp_path_make_parents(&d->arena, path, NULL, err));
    for (bool told = false;; told = true) {
        d->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (d->lock < 0)
            return tp_fail_errno(err, "cannot create %s", path);
        /* Without locks in the file system we go ahead. A holder may delete its lock file when done. */
        struct stat info;
        if (flock(d->lock, LOCK_EX | LOCK_NB) == 0 ? fstat(d->lock, &info) != 0 || info.st_nlink
                                                   : errno != EWOULDBLOCK)
            return 0;
        close(d->lock);
        d->lock = -1;
        if (!told)
            tp_info(repository->context, "waiting for another process that is downloading %s", d->file->path);
        TP_TRY(tp_check_cancelled(repository->context, err));
        tp_sleep_ms(100);
    }
}

/* A small file goes by its Git hash: the SHA-1 of "blob SIZE", a NUL and the contents. */
static int start_digest(download *d, tp_error *err)
{
    bool in_git = hub_is_hash(d->file->hash, HUB_SHA1_DIGITS);
    char header[32];
    int length = snprintf(header, sizeof header, "blob %" PRIu64, d->file->size);
    if (!EVP_DigestInit_ex(d->digest, in_git ? EVP_sha1() : EVP_sha256(), NULL) ||
        (in_git && !EVP_DigestUpdate(d->digest, header, (size_t)length + 1)))
        return tp_fail(err, TP_ERR_UNSUPPORTED, "this system's libcrypto refuses to compute its hash");
    d->progress->done -= d->size;
    d->size = 0;
    return 0;
}

static tp_label finish_digest(download *d)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned count = 0;
    tp_label hash = {""};
    EVP_DigestFinal_ex(d->digest, bytes, &count);
    for (size_t i = 0; i < count; i++)
        (void)snprintf(hash.text + 2 * i, 3, "%02x", bytes[i]);
    return hash;
}

static void digest(download *d, const char *data, size_t size)
{
    EVP_DigestUpdate(d->digest, data, size);
    d->size += size;
    d->progress->done += size;
}

static int digest_earlier_part(download *d, tp_error *err)
{
    char *chunk = tp_arena_alloc(&d->arena, CHUNK_BYTES, 1);
    if (!chunk)
        return tp_fail_memory(err);
    for (ssize_t got; (got = pread(d->descriptor, chunk, CHUNK_BYTES, (off_t)d->size)) != 0;) {
        if (got < 0)
            return tp_fail_errno(err, "cannot read %s", d->partial);
        digest(d, chunk, (size_t)got);
        TP_TRY(tp_check_cancelled(d->repository->context, err));
    }
    return 0;
}

static int receive(void *user, uint64_t offset, const char *data, size_t size, tp_error *err)
{
    download *d = user;
    d->too_long = !tp_range_fits(offset, size, d->file->size);
    if (d->too_long)
        return tp_fail(err, TP_ERR_IO, "the server sends more than the file's size of %" PRIu64 " bytes",
                       d->file->size);
    /* A server that ignores ranges sends again what we have. */
    for (uint64_t at = d->size - offset; at < size; at = d->size - offset) {
        ssize_t written = pwrite(d->descriptor, data + at, size - at, (off_t)d->size);
        if (written < 0)
            return tp_fail_errno(err, "cannot write %s", d->partial);
        digest(d, data + at, (size_t)written);
    }
    return tp_progress_advance(d->progress, 0, err);
}

/* A reply with no stated length can be cut and still look whole, so ask again for as long as it helps. */
static int receive_rest(download *d, tp_error *err)
{
    while (d->size < d->file->size) {
        tp_http_request request = {.receive = receive, .user = d, .have = d->size, .end = d->file->size};
        int status = hub_request_file(d->repository, d->file, request);
        bool ends_early = status == 0 ? d->size == request.have : tp_http_status(d->repository->http) == 416;
        if (ends_early)
            return tp_fail(err, TP_ERR_IO,
                           "the server's copy ends at %" PRIu64 " bytes of a size of %" PRIu64, d->size,
                           d->file->size);
        TP_TRY(status);
    }
    return 0;
}

static int check_room(const download *d, tp_error *err)
{
    struct statvfs disk;
    uint64_t needed = d->progress->total - tp_min(d->progress->done, d->progress->total);
    if (fstatvfs(d->descriptor, &disk) != 0 || !disk.f_blocks || needed / disk.f_frsize <= disk.f_bfree)
        return 0;
    return tp_fail(err, TP_ERR_IO, "no space for the download: it needs %s, and %s has %s free; set HF_HOME",
                   tp_size_text(needed).text, d->repository->cache,
                   tp_size_text(disk.f_bavail * disk.f_frsize).text);
}

static int complete_partial(download *d, tp_error *err)
{
    TP_TRY(start_digest(d, err));
    TP_TRY(digest_earlier_part(d, err));
    TP_TRY(check_room(d, err));
    /* What an earlier run left may be the damaged part, so that gets a second try from the start. */
    for (bool resumed = d->size > 0;; resumed = false) {
        TP_TRY(receive_rest(d, err));
        tp_label hash = finish_digest(d);
        if (strcmp(hash.text, d->file->hash) == 0)
            return 0;
        if (ftruncate(d->descriptor, 0) != 0)
            return tp_fail_errno(err, "cannot write %s", d->partial);
        TP_TRY(start_digest(d, err));
        if (!resumed)
            return tp_fail(err, TP_ERR_IO,
                           "the download is corrupt: its hash is %s and should be %s; try again", hash.text,
                           d->file->hash);
    }
}

static int download_blob(download *d, tp_error *err)
{
    TP_TRY(tp_path_make_parents(&d->arena, d->partial, NULL, err));
    d->descriptor = open(d->partial, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (d->descriptor < 0)
        return tp_fail_errno(err, "cannot create %s", d->partial);
    int status = complete_partial(d, err);
    if (status < 0 && (d->too_long || hub_has_size(d->partial, 0)))
        unlink(d->partial);
    TP_TRY(status);
    /* Synced even with no_sync: later runs trust a blob by its name and size. Where locks do not reach
     * other machines, one of those may have finished the same file first. */
    if (fsync(d->descriptor) != 0 ||
        (rename(d->partial, d->blob) != 0 && !hub_has_size(d->blob, d->file->size)))
        return tp_fail_errno(err, "cannot write %s", d->blob);
    return 0;
}

static int link_blob(download *d, tp_error *err)
{
    const char *target = tp_arena_printf(&d->arena, "../../blobs/%s", d->file->hash);
    for (const char *slash = d->file->path; target && (slash = strchr(slash + 1, '/')) != NULL;)
        target = tp_arena_printf(&d->arena, "../%s", target);
    if (!target)
        return tp_fail_memory(err);
    TP_TRY(tp_path_make_parents(&d->arena, d->link, NULL, err));
    if (hub_has_size(d->link, d->file->size))
        return 0;
    unlink(d->link);
    /* On a file system without links, the snapshot holds the file itself. */
    if (symlink(target, d->link) != 0 && errno != EEXIST && rename(d->blob, d->link) != 0)
        return tp_fail_errno(err, "cannot create %s", d->link);
    return 0;
}

static int fetch_file(download *d, tp_error *err)
{
    d->blob = hub_blob_path(d->repository, &d->arena, d->file);
    d->partial = d->blob ? tp_arena_printf(&d->arena, "%s.incomplete", d->blob) : NULL;
    d->link = tp_path_join(&d->arena, d->repository->snapshot, d->file->path);
    d->digest = EVP_MD_CTX_new();
    if (!d->partial || !d->link || !d->digest)
        return tp_fail_memory(err);
    TP_TRY(lock_blob(d, err));
    if (hub_has_size(d->blob, d->file->size) || hub_has_size(d->link, d->file->size))
        d->progress->total -= d->file->size;
    else
        TP_TRY(download_blob(d, err));
    return link_blob(d, err);
}

static int fetch_and_release(const hub_repository *repository, const hub_file *file, tp_progress *progress)
{
    download d = {.repository = repository, .file = file, .progress = progress, .lock = -1, .descriptor = -1};
    int status = fetch_file(&d, repository->err);
    if (status == TP_ERR_IO && d.size && !d.too_long)
        tp_error_append(repository->err, "; run the command again to resume");
    if (d.descriptor >= 0)
        close(d.descriptor);
    if (d.lock >= 0)
        close(d.lock);
    EVP_MD_CTX_free(d.digest);
    tp_arena_free(&d.arena);
    return status;
}

/* Leaves `file` wanted only if the snapshot lacks it. */
static int weigh(const hub_repository *repository, hub_file *file, tp_progress *progress)
{
    const char *link = tp_path_join(repository->arena, repository->snapshot, file->path);
    if (!link)
        return tp_fail_memory(repository->err);
    if (!file->hash)
        TP_TRY(hub_describe_file(repository, file));
    file->wanted = !hub_has_size(link, file->size);
    if (file->wanted && !tp_add(progress->total, file->size, &progress->total))
        return tp_fail(repository->err, TP_ERR_IO, "the server gives it an impossible size");
    return 0;
}

int hub_download_wanted(hub_repository *repository)
{
    tp_progress progress = {.context = repository->context, .stage = "downloading"};
    hub_file *files = repository->files.items;
    for (size_t i = 0; i < repository->files.count; i++) {
        int status = files[i].wanted ? weigh(repository, &files[i], &progress) : 0;
        TP_TRY(tp_error_at(repository->err, status, "%s", files[i].path));
    }
    for (size_t i = 0; i < repository->files.count; i++) {
        int status = files[i].wanted ? fetch_and_release(repository, &files[i], &progress) : 0;
        TP_TRY(tp_error_at(repository->err, status, "%s", files[i].path));
    }
    return 0;
}

#endif
