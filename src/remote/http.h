/* HTTP requests that ride out a bad network: retries, resumption and redirects. Needs TP_WITH_CURL. */
#ifndef TP_REMOTE_HTTP_H
#define TP_REMOTE_HTTP_H

#include "base/buffer.h"
#include "base/context.h"
#include "base/memory.h"

typedef struct tp_http tp_http;

/* `token`, which may be NULL, is sent only to the scheme, host and port of `home`. Connections are kept
 * until the arena is freed. */
int tp_http_new(tp_arena *arena, const tp_context *context, const char *home, const char *token,
                tp_http **http, tp_error *err);

typedef struct tp_http_request {
    const char *url;
    unsigned attempts;      /* failures in a row, with no new byte between them, before giving up */
    unsigned stall_seconds; /* silence that counts as a failure */

    /* Takes the body of a successful reply. `offset` goes back to 0 when a retry starts over. NULL makes it
     * a HEAD request, which is not redirected beyond a reply that has the header `final_header`. */
    int (*receive)(void *user, uint64_t offset, const char *data, size_t size, tp_error *err);
    void *user;
    const char *final_header;

    /* For a body that never changes, of which a retry asks only for the rest. Some servers take no open
     * range. */
    uint64_t have; /* bytes that the caller has already */
    uint64_t end;  /* of the bytes wanted; 0 for any other body */
    bool is_part;  /* false if `end` is that of the file */
} tp_http_request;

/* Fails with TP_ERR_IO unless the server gave a whole successful reply. The message has the cause alone. */
int tp_http_send(tp_http *http, const tp_http_request *request, tp_error *err);

/* Of the latest reply: its status, 0 if none came, and a header's value, "" if absent. */
int tp_http_status(const tp_http *http);
const char *tp_http_header(const tp_http *http, const char *name);

/* Whether the server answered the token with 401. It has not been sent since. */
bool tp_http_token_rejected(const tp_http *http);

/* Where the latest request ended up, after redirects. Lasts until the next one. */
const char *tp_http_address(const tp_http *http);

/* Percent-encodes a part of a URL. */
void tp_http_add_escaped(tp_buffer *url, const char *text, bool keep_slashes);

#endif
