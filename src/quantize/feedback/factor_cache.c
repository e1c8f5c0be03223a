#include "quantize/feedback/factor_cache.h"

#include <pthread.h>

/* In a file, the matrices with one input are not always neighbours, but they are close. */
enum {
    MOST_IDLE = 2
};

typedef struct entry {
    tp_factor factor; /* first, so that a factor leads to its entry */
    tp_factor_key key;
    tp_arena arena;
    unsigned users;
    bool is_ready;
    int status;
    tp_error err;
    struct entry *next; /* that was made later */
} entry;

struct tp_factor_cache {
    const tp_context *context;
    uint64_t memory;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    entry *oldest;
};

static void drop(entry **link)
{
    entry *dropped = *link;
    *link = dropped->next;
    tp_arena_free(&dropped->arena);
    tp_free(dropped);
}

static void free_cache(void *object)
{
    tp_factor_cache *cache = object;
    while (cache->oldest)
        drop(&cache->oldest);
    pthread_cond_destroy(&cache->changed);
    pthread_mutex_destroy(&cache->lock);
}

int tp_factor_cache_new(tp_arena *arena, uint64_t memory, const tp_context *context, tp_factor_cache **cache,
                        tp_error *err)
{
    if (!(*cache = TP_NEW(arena, tp_factor_cache)))
        return tp_fail_memory(err);
    **cache = (tp_factor_cache){context, memory, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL};
    return tp_arena_defer(arena, free_cache, *cache, err);
}

/* The link to the entry of `key`, or the end of the list. */
static entry **find(tp_factor_cache *cache, tp_factor_key key)
{
    entry **link = &cache->oldest;
    for (; *link; link = &(*link)->next) {
        const tp_factor_key *own = &(*link)->key;
        if (own->covariance == key.covariance && own->expert == key.expert &&
            own->grouping.group_length == key.grouping.group_length &&
            own->grouping.vector_length == key.grouping.vector_length)
            break;
    }
    return link;
}

/* Drops idle factors, oldest first, and tells whether a new one of `bytes` may be made now. */
static bool make_room(tp_factor_cache *cache, uint64_t bytes)
{
    size_t idle = 0;
    for (const entry *e = cache->oldest; e; e = e->next) {
        bytes += tp_factor_bytes(e->key.covariance->length);
        idle += e->users == 0;
    }
    for (entry **link = &cache->oldest; *link && (bytes > cache->memory || idle > MOST_IDLE);) {
        if ((*link)->users) {
            link = &(*link)->next;
            continue;
        }
        bytes -= tp_factor_bytes((*link)->key.covariance->length);
        idle--;
        drop(link);
    }
    return bytes <= cache->memory || !cache->oldest;
}

static int compute(entry *e, const tp_context *context, tp_worker *worker, tp_error *err)
{
    const tp_covariance *covariance = e->key.covariance;
    const tp_square *matrix = &e->factor.feedback;
    float tokens;
    TP_TRY(tp_factor_new(&e->arena, covariance->length, e->key.grouping, &e->factor, err));
    TP_TRY(tp_covariance_tokens(covariance, e->key.expert, &tokens, worker, err));
    TP_TRY(tp_covariance_read(covariance, e->key.expert, matrix->data, matrix->stride, worker, err));
    return tp_factor_compute(&e->arena, &e->factor, tokens, tp_kernels_get(), context, err);
}

/* Called with the lock held, which it gives up meanwhile. NULL if memory runs out. */
static entry *take_entry(tp_factor_cache *cache, tp_factor_key key, tp_worker *worker)
{
    while (!*find(cache, key) && !make_room(cache, tp_factor_bytes(key.covariance->length)))
        pthread_cond_wait(&cache->changed, &cache->lock);
    entry **link = find(cache, key), *e = *link;
    if (e) {
        e->users++;
        while (!e->is_ready)
            pthread_cond_wait(&cache->changed, &cache->lock);
    } else if ((e = *link = tp_calloc(1, sizeof *e))) {
        e->key = key;
        e->users = 1;
        pthread_mutex_unlock(&cache->lock);
        e->status = compute(e, cache->context, worker, &e->err);
        pthread_mutex_lock(&cache->lock);
        e->is_ready = true;
        pthread_cond_broadcast(&cache->changed);
    }
    return e;
}

int tp_factor_acquire(tp_factor_cache *cache, tp_factor_key key, const tp_factor **factor, tp_worker *worker,
                      tp_error *err)
{
    pthread_mutex_lock(&cache->lock);
    const entry *e = take_entry(cache, key, worker);
    pthread_mutex_unlock(&cache->lock);
    if (!e)
        return tp_fail_memory(err);
    int status = e->status;
    *factor = &e->factor;
    if (status < 0) {
        *err = e->err;
        tp_factor_release(cache, *factor);
    }
    return status;
}

void tp_factor_release(tp_factor_cache *cache, const tp_factor *factor)
{
    pthread_mutex_lock(&cache->lock);
    ((entry *)factor)->users--;
    pthread_cond_broadcast(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
}
