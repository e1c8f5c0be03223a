#include "base/fetcher.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/checked.h"

enum {
    BLOCK_BYTES = 4 << 20,
    BLOCK_COUNT = 20,
    BLOCKS_AHEAD = TP_FETCHER_CONNECTIONS,
    FIRST_WINDOW_BYTES = 16 << 10, /* of an index, whose end is not known */
    GLANCE_BYTES = 8 << 10,
    LONGEST_STEP_BYTES = 128 << 10, /* between the short reads of a transpose */
    WAIT_NANOSECONDS = 100000000,
};

typedef struct remote_file {
    tp_source source;
    tp_fetcher *fetcher;
    const char *name;
    const void *handle;
} remote_file;

typedef struct range {
    const remote_file *file;
    uint64_t start, end;
} range;

typedef struct block {
    range range;
    enum {
        EMPTY,
        WANTED,
        FETCHING,
        READY
    } state;
    bool in_sequence; /* one of the equal blocks of a tensor, so the next ones will be needed */
    unsigned readers;
    uint64_t used_at;
    char *data;
    size_t capacity;
} block;

typedef struct connection {
    tp_fetcher *fetcher;
    pthread_t thread;
    tp_error err;
} connection;

struct tp_fetcher {
    tp_arena *arena;
    tp_context caller, own;
    tp_fetch_fn fetch;
    void *user;
    connection connections[TP_FETCHER_CONNECTIONS];
    unsigned started;
    atomic_bool closing;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    block blocks[BLOCK_COUNT];
    uint64_t clock;
    range last_miss;
    const tp_error *failure; /* the first, which ends all reading */
    tp_error cancelled;
    char note[1024]; /* the latest, until a reader passes it on */
};

static block *find_block(tp_fetcher *fetcher, const remote_file *file, uint64_t offset)
{
    for (block *b = fetcher->blocks; b < fetcher->blocks + BLOCK_COUNT; b++)
        if (b->range.file == file && b->range.start <= offset && offset < b->range.end)
            return b;
    return NULL;
}

static block *oldest_block(tp_fetcher *fetcher, bool to_fetch)
{
    block *oldest = NULL;
    for (block *b = fetcher->blocks; b < fetcher->blocks + BLOCK_COUNT; b++) {
        bool is_spare = (b->state == EMPTY || b->state == READY) && b->readers == 0;
        if ((to_fetch ? b->state == WANTED : is_spare) && (!oldest || b->used_at < oldest->used_at))
            oldest = b;
    }
    return oldest;
}

/* NULL while every block is in use. */
static block *order(tp_fetcher *fetcher, range wanted, bool in_sequence)
{
    block *b = oldest_block(fetcher, false);
    if (b) {
        *b = (block){wanted, WANTED, in_sequence, 0, ++fetcher->clock, b->data, b->capacity};
        pthread_cond_broadcast(&fetcher->changed);
    }
    return b;
}

static range block_from(const remote_file *file, tp_extent whole, uint64_t start)
{
    return (range){file, start, tp_min(start + BLOCK_BYTES, whole.offset + whole.size)};
}

/* An index comes in windows that grow while it goes on, a lone glance at a tensor as it is, and the rest in
 * blocks. */
static block *order_missing(tp_fetcher *fetcher, range read, tp_extent whole)
{
    range last = fetcher->last_miss;
    bool follows = last.file == read.file && read.start >= last.start;
    bool steps_on = follows && last.start >= whole.offset && read.start - last.start <= LONGEST_STEP_BYTES;
    bool is_glance = read.end - read.start <= GLANCE_BYTES && !steps_on;
    if (whole.size == 0) {
        uint64_t window =
            follows && read.start == last.end ? 2 * (last.end - last.start) : FIRST_WINDOW_BYTES;
        window = tp_min(tp_max(window, read.end - read.start), BLOCK_BYTES);
        read.end = tp_min(read.start + window, read.file->source.size);
    } else if (!is_glance) {
        fetcher->last_miss = read;
        uint64_t start = read.start - (read.start - whole.offset) % BLOCK_BYTES;
        return order(fetcher, block_from(read.file, whole, start), true);
    }
    fetcher->last_miss = read;
    return order(fetcher, read, false);
}

static void order_ahead(tp_fetcher *fetcher, const block *current, tp_extent whole)
{
    uint64_t start = current->range.end;
    for (int i = 0; i < BLOCKS_AHEAD && start < whole.offset + whole.size; i++, start += BLOCK_BYTES) {
        const block *known = find_block(fetcher, current->range.file, start);
        if (!known || !known->in_sequence)
            order(fetcher, block_from(current->range.file, whole, start), true);
    }
}

/* Only a job's own threads call back, so a reader that waits does it for the connections. */
static void wait_for_change(tp_fetcher *fetcher)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += WAIT_NANOSECONDS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    if (pthread_cond_timedwait(&fetcher->changed, &fetcher->lock, &until) == 0 || fetcher->failure)
        return;
    if (*fetcher->note)
        tp_info(&fetcher->caller, "%s", fetcher->note);
    *fetcher->note = '\0';
    if (tp_check_cancelled(&fetcher->caller, &fetcher->cancelled) < 0)
        fetcher->failure = &fetcher->cancelled;
}

/* Waits for the block that holds the start of `read`, and counts as its reader. NULL after a failure. */
static block *hold_block(tp_fetcher *fetcher, range read, tp_extent whole)
{
    block *b = NULL;
    while (!fetcher->failure && !(b = find_block(fetcher, read.file, read.start)) &&
           !(b = order_missing(fetcher, read, whole)))
        wait_for_change(fetcher);
    if (!b)
        return NULL;
    b->readers++;
    if (b->in_sequence)
        order_ahead(fetcher, b, whole);
    while (!fetcher->failure && b->state != READY)
        wait_for_change(fetcher);
    b->used_at = ++fetcher->clock;
    return fetcher->failure ? NULL : b;
}

static int read_range(range read, tp_extent whole, char *dst, tp_error *err)
{
    tp_fetcher *fetcher = read.file->fetcher;
    pthread_mutex_lock(&fetcher->lock);
    for (block *b; read.start < read.end && (b = hold_block(fetcher, read, whole));) {
        size_t size = tp_min(read.end, b->range.end) - read.start;
        pthread_mutex_unlock(&fetcher->lock);
        memcpy(dst, b->data + (read.start - b->range.start), size);
        pthread_mutex_lock(&fetcher->lock);
        if (--b->readers == 0)
            pthread_cond_broadcast(&fetcher->changed);
        dst += size;
        read.start += size;
    }
    const tp_error *failure = fetcher->failure;
    pthread_mutex_unlock(&fetcher->lock);
    if (failure)
        *err = *failure;
    return failure ? err->status : 0;
}

static int read_index(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    return read_range((range){(const remote_file *)source, offset, offset + size}, (tp_extent){0}, dst, err);
}

int tp_source_read_within(const tp_source *source, tp_extent whole, uint64_t offset, void *dst, size_t size,
                          tp_error *err)
{
    if (source->read != read_index)
        return tp_source_read(source, offset, dst, size, err);
    TP_TRY(tp_source_check_range(source, whole.offset, whole.size, err));
    return read_range((range){(const remote_file *)source, offset, offset + size}, whole, dst, err);
}

static int fill(connection *self, block *b)
{
    tp_fetcher *fetcher = self->fetcher;
    size_t size = b->range.end - b->range.start;
    if (b->capacity < size) {
        tp_free(b->data);
        b->data = tp_malloc(size);
        b->capacity = b->data ? size : 0;
    }
    if (!b->data)
        return tp_fail_memory(&self->err);
    tp_fetch_request request = {(unsigned)(self - fetcher->connections), b->range.file->handle,
                                b->range.start, size, b->data};
    int status = fetcher->fetch(fetcher->user, &request, &self->err);
    return tp_error_at(&self->err, status, "%s", b->range.file->name);
}

static void *fetch_blocks(void *argument)
{
    connection *self = argument;
    tp_fetcher *fetcher = self->fetcher;
    pthread_mutex_lock(&fetcher->lock);
    while (!fetcher->failure && !atomic_load(&fetcher->closing)) {
        block *b = oldest_block(fetcher, true);
        if (!b) {
            pthread_cond_wait(&fetcher->changed, &fetcher->lock);
            continue;
        }
        b->state = FETCHING;
        pthread_mutex_unlock(&fetcher->lock);
        int status = fill(self, b);
        pthread_mutex_lock(&fetcher->lock);
        if (status == 0)
            b->state = READY;
        else if (!fetcher->failure)
            fetcher->failure = &self->err;
        pthread_cond_broadcast(&fetcher->changed);
    }
    pthread_mutex_unlock(&fetcher->lock);
    return NULL;
}

static void stop(void *object)
{
    tp_fetcher *fetcher = object;
    pthread_mutex_lock(&fetcher->lock);
    atomic_store(&fetcher->closing, true);
    pthread_cond_broadcast(&fetcher->changed);
    pthread_mutex_unlock(&fetcher->lock);
    for (unsigned i = 0; i < fetcher->started; i++)
        pthread_join(fetcher->connections[i].thread, NULL);
    for (size_t i = 0; i < BLOCK_COUNT; i++)
        tp_free(fetcher->blocks[i].data);
    pthread_cond_destroy(&fetcher->changed);
    pthread_mutex_destroy(&fetcher->lock);
}

int tp_fetcher_start(tp_fetcher *fetcher, tp_fetch_fn fetch, void *user, tp_error *err)
{
    fetcher->fetch = fetch;
    fetcher->user = user;
    pthread_mutex_init(&fetcher->lock, NULL);
    pthread_cond_init(&fetcher->changed, NULL);
    TP_TRY(tp_arena_defer(fetcher->arena, stop, fetcher, err));
    for (connection *c = fetcher->connections; c < fetcher->connections + TP_FETCHER_CONNECTIONS; c++) {
        c->fetcher = fetcher;
        if (pthread_create(&c->thread, NULL, fetch_blocks, c) != 0)
            break;
        fetcher->started++;
    }
    return fetcher->started ? 0 : tp_fail(err, TP_ERR_IO, "the system refuses to start a thread");
}

static void keep_note(void *user, tp_log_level level, const char *message)
{
    (void)level;
    tp_fetcher *fetcher = user;
    pthread_mutex_lock(&fetcher->lock);
    (void)snprintf(fetcher->note, sizeof fetcher->note, "%s", message);
    pthread_mutex_unlock(&fetcher->lock);
}

static bool is_open(void *user, const char *stage, uint64_t done, uint64_t total)
{
    (void)stage, (void)done, (void)total;
    return !atomic_load(&((tp_fetcher *)user)->closing);
}

int tp_fetcher_new(tp_arena *arena, const tp_context *context, tp_fetcher **result, tp_error *err)
{
    tp_fetcher *fetcher = *result = TP_NEW(arena, tp_fetcher);
    if (!fetcher)
        return tp_fail_memory(err);
    fetcher->arena = arena;
    fetcher->caller = *tp_context_or_default(context);
    fetcher->own = (tp_context){.log = keep_note, .progress = is_open, .user = fetcher};
    return 0;
}

const tp_context *tp_fetcher_context(const tp_fetcher *fetcher)
{
    return &fetcher->own;
}

const tp_source *tp_fetcher_source(tp_fetcher *fetcher, const char *path, const char *name, uint64_t size,
                                   const void *handle)
{
    remote_file *file = TP_NEW(fetcher->arena, remote_file);
    if (!file)
        return NULL;
    *file = (remote_file){{path, size, read_index}, fetcher, name, handle};
    return &file->source;
}
