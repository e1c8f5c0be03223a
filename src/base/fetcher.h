/* Sources that lie on a server. Threads of their own fetch ranges ahead of the readers, into a fixed amount
 * of memory. */
#ifndef TP_BASE_FETCHER_H
#define TP_BASE_FETCHER_H

#include "base/context.h"
#include "base/source.h"

enum {
    TP_FETCHER_CONNECTIONS = 4
};

typedef struct tp_fetcher tp_fetcher;

typedef struct tp_fetch_request {
    unsigned connection; /* each has one request at a time */
    const void *file;    /* as given to tp_fetcher_source() */
    uint64_t offset;
    size_t size;
    char *dst;
} tp_fetch_request;

typedef int (*tp_fetch_fn)(void *user, const tp_fetch_request *request, tp_error *err);

int tp_fetcher_new(tp_arena *arena, const tp_context *context, tp_fetcher **fetcher, tp_error *err);

/* The context for the connections to fetch in. It cancels once the arena is being freed. */
const tp_context *tp_fetcher_context(const tp_fetcher *fetcher);

/* Comes before any read. All that `fetch` uses must be in the arena by now, to outlive the threads. */
int tp_fetcher_start(tp_fetcher *fetcher, tp_fetch_fn fetch, void *user, tp_error *err);

/* A file for `fetch` to read. `name` is for its errors. Borrows all; NULL when memory runs out. */
const tp_source *tp_fetcher_source(tp_fetcher *fetcher, const char *path, const char *name, uint64_t size,
                                   const void *file);

/* tp_source_read() from any source, by a reader that is going through `whole`, such as a tensor's bytes. A
 * remote file is fetched ahead as far as that reaches, and no further. */
int tp_source_read_within(const tp_source *source, tp_extent whole, uint64_t offset, void *dst, size_t size,
                          tp_error *err);

#endif
