/* The trailer's CRC covers the whole file, while a job may read any part of it, or none. So the first read of
 * any value checks all of the file, and every thread that arrives meanwhile takes a share of that work. */
#include "format/mindspore/mindspore.h"

#include <pthread.h>

#include "base/checked.h"
#include "base/crc.h"

enum {
    CHUNK_BYTES = 512 << 10
};

typedef struct verified_source {
    tp_source source;
    const tp_source *file;
    pthread_mutex_t lock;
    pthread_cond_t progressed;
    uint64_t claimed;
    uint64_t checked;
    uint32_t difference; /* the expected CRC, XOR the shares so far */
    tp_error failure;    /* of a read */
} verified_source;

/* Holds the lock on entry and on return, but not while it reads. */
static void check_next_chunk(verified_source *v, char *chunk, tp_error *err)
{
    uint64_t offset = v->claimed, size = tp_min(v->source.size - offset, CHUNK_BYTES);
    v->claimed += size;
    pthread_mutex_unlock(&v->lock);
    int status = tp_source_read(v->file, offset, chunk, size, err);
    uint32_t share =
        status < 0 ? 0 : tp_crc32_shift(tp_crc32(0, chunk, size), v->source.size - offset - size);
    pthread_mutex_lock(&v->lock);
    if (status < 0)
        v->failure = *err;
    v->difference ^= share;
    v->checked += size;
    pthread_cond_broadcast(&v->progressed);
}

/* Called with the lock held. */
static int verify(verified_source *v, tp_error *err)
{
    char *chunk = NULL;
    while (v->checked < v->source.size && v->failure.status == TP_OK) {
        if (v->claimed == v->source.size)
            pthread_cond_wait(&v->progressed, &v->lock);
        else if (chunk || (chunk = tp_malloc(CHUNK_BYTES)))
            check_next_chunk(v, chunk, err);
        else
            return tp_fail_memory(err);
    }
    tp_free(chunk);
    if (v->failure.status != TP_OK) {
        *err = v->failure;
        return err->status;
    }
    if (v->difference)
        return tp_fail_input(
            err,
            "%s: the file's CRC does not match, so this or another tensor is damaged; copy or "
            "download the file again",
            v->source.name);
    return 0;
}

static int read_verified(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    verified_source *v = (verified_source *)source;
    pthread_mutex_lock(&v->lock);
    int status = verify(v, err);
    pthread_mutex_unlock(&v->lock);
    return status < 0 ? status : tp_source_read(v->file, offset, dst, size, err);
}

static void destroy(void *object)
{
    verified_source *v = object;
    pthread_cond_destroy(&v->progressed);
    pthread_mutex_destroy(&v->lock);
}

int tp_mindspore_verified_source(tp_arena *arena, const tp_source *file, uint64_t size, uint32_t crc,
                                 const tp_source **source, tp_error *err)
{
    verified_source *v = TP_NEW(arena, verified_source);
    if (!v || pthread_mutex_init(&v->lock, NULL) != 0 || pthread_cond_init(&v->progressed, NULL) != 0)
        return tp_fail_memory(err);
    v->source = (tp_source){file->name, size, read_verified};
    v->file = file;
    v->difference = crc;
    *source = &v->source;
    return tp_arena_defer(arena, destroy, v, err);
}
