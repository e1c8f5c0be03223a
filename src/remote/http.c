#include "remote/http.h"

#if TP_WITH_CURL

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/text.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_HEADER_BYTES = 1 << 20,
    FIRST_PAUSE_MS = 250,
    MAX_PAUSE_SECONDS = 3600,
    RECEIVE_BYTES = 512 << 10,
};

struct tp_http {
    const tp_context *context;
    CURL *curl;
    tp_label home;                    /* its origin */
    struct curl_slist *authorization; /* NULL without a token */
    bool token_rejected;
    tp_buffer headers; /* of the latest reply, each followed by a NUL */
    char curl_error[CURL_ERROR_SIZE];
};

/* One request, over all of its attempts. */
typedef struct transfer {
    tp_http *http;
    const tp_http_request *request;
    tp_error *err;
    int failure;    /* a callback's status, which ends the request */
    bool transient; /* whether the latest failure may pass */
    bool in_body;
    bool sent_token;
    uint64_t position; /* in the body */
    uint64_t furthest;
    double last_heard;
} transfer;

/* "scheme://host:port", or nothing if `url` is not an HTTP address. */
static tp_label origin_of(const char *url)
{
    tp_label origin = {""};
    char *scheme = NULL, *host = NULL, *port = NULL;
    CURLU *parts = curl_url();
    if (parts && !curl_url_set(parts, CURLUPART_URL, url, 0) &&
        !curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) &&
        (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
        !curl_url_get(parts, CURLUPART_HOST, &host, 0) &&
        !curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
        snprintf(origin.text, sizeof origin.text, "%s://%s:%s", scheme, host, port) >=
            (int)sizeof origin.text)
        origin.text[0] = '\0';
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return origin;
}

int tp_http_status(const tp_http *http)
{
    long status = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

bool tp_http_token_rejected(const tp_http *http)
{
    return http->token_rejected;
}

const char *tp_http_address(const tp_http *http)
{
    const char *url = NULL;
    curl_easy_getinfo(http->curl, CURLINFO_EFFECTIVE_URL, &url);
    return url ? url : "";
}

const char *tp_http_header(const tp_http *http, const char *name)
{
    size_t length = strlen(name);
    for (size_t at = 0; at < http->headers.size; at += strlen(http->headers.data + at) + 1) {
        const char *line = http->headers.data + at;
        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
    }
    return "";
}

void tp_http_add_escaped(tp_buffer *url, const char *text, bool keep_slashes)
{
    for (; *text; text++) {
        bool letter = (*text | 0x20) >= 'a' && (*text | 0x20) <= 'z';
        if (letter || tp_is_digit(*text) || strchr(keep_slashes ? "-._~/" : "-._~", *text))
            tp_buffer_add(url, text, 1);
        else
            tp_buffer_printf(url, "%%%02X", (unsigned char)*text);
    }
}

static size_t on_header(char *line, size_t one, size_t size, void *user)
{
    (void)one;
    transfer *t = user;
    tp_buffer *headers = &t->http->headers;
    t->last_heard = tp_now();
    if (size > 5 && memcmp(line, "HTTP/", 5) == 0)
        headers->size = 0; /* the earlier ones were a proxy's */
    size_t length = size;
    while (length && (unsigned char)line[length - 1] <= ' ')
        length--;
    tp_buffer_add(headers, line, length);
    tp_buffer_add(headers, "", 1);
    t->failure = headers->size > MAX_HEADER_BYTES
                     ? tp_fail(t->err, TP_ERR_IO, "the reply's headers never end")
                     : tp_buffer_check(headers, t->err);
    return t->failure ? 0 : size;
}

/* Finds where in the file this reply starts: a server is free to ignore a range. */
static int begin_body(transfer *t)
{
    t->in_body = true;
    t->position = 0;
    if (tp_http_status(t->http) != 206)
        return 0;
    const char *range = tp_http_header(t->http, "Content-Range");
    const char *start = range + strcspn(range, "0123456789");
    if (!tp_parse_u64((tp_string){start, strcspn(start, "-")}, &t->position) || t->position > t->furthest)
        return tp_fail(t->err, TP_ERR_IO, "the server sent the range '%s', which was not asked for", range);
    return 0;
}

static size_t on_body(char *data, size_t one, size_t size, void *user)
{
    (void)one;
    transfer *t = user;
    if (tp_http_status(t->http) / 100 != 2)
        return size; /* an error page does not count as a sign of life, so an endless one ends as a stall */
    if (!t->in_body)
        t->failure = begin_body(t);
    if (!t->failure)
        t->failure = t->request->receive(t->request->user, t->position, data, size, t->err);
    t->position += size;
    t->furthest = tp_max(t->furthest, t->position);
    t->last_heard = tp_now();
    return t->failure ? 0 : size;
}

/* curl calls this at least once a second, also while nothing arrives. */
static int on_tick(void *user, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    transfer *t = user;
    if (!t->failure)
        t->failure = tp_check_cancelled(t->http->context, t->err);
    return t->failure || tp_now() - t->last_heard > t->request->stall_seconds;
}

static bool may_pass(CURLcode code)
{
    return code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE &&
           code != CURLE_UNSUPPORTED_PROTOCOL && code != CURLE_URL_MALFORMAT;
}

/* One exchange with one server. Succeeds whatever status that answers with. */
static int exchange(transfer *t, const char *url)
{
    tp_http *http = t->http;
    tp_label origin = origin_of(url), range;
    if (!origin.text[0])
        return tp_fail(t->err, TP_ERR_IO, "the server points to an address that is not HTTP");
    if (tp_starts_with(http->home.text, "https:") && !tp_starts_with(origin.text, "https:"))
        return tp_fail(t->err, TP_ERR_IO, "the server points to %s, which is not encrypted", origin.text);

    t->sent_token =
        http->authorization && !http->token_rejected && strcasecmp(origin.text, http->home.text) == 0;
    (void)snprintf(range.text, sizeof range.text, "%" PRIu64 "-%" PRIu64, t->furthest, t->request->end - 1);
    bool is_range = t->request->end && (t->furthest || t->request->is_part);
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, t->sent_token ? http->authorization : NULL);
    curl_easy_setopt(http->curl, CURLOPT_RANGE, is_range ? range.text : NULL);
    http->headers.size = 0;
    http->curl_error[0] = '\0';
    t->in_body = false;
    t->last_heard = tp_now();

    CURLcode code = curl_easy_perform(http->curl);
    if (t->failure || code == CURLE_OK)
        return t->failure;
    t->transient = may_pass(code);
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return tp_fail(t->err, TP_ERR_IO, "%s sent nothing for %u s", origin.text, t->request->stall_seconds);
    return tp_fail(t->err, TP_ERR_IO, "the connection to %s failed: %s", origin.text,
                   http->curl_error[0] ? http->curl_error : curl_easy_strerror(code));
}

/* Redirects are followed here and not by curl, whose rule for credentials differs between versions. */
static int attempt(transfer *t)
{
    const char *url = t->request->url, *final_header = t->request->final_header;
    t->transient = false;
    for (int hops = 0; hops <= MAX_REDIRECTS; hops++) {
        TP_TRY(exchange(t, url));
        int status = tp_http_status(t->http);
        if (status / 100 == 2 || (status < 400 && final_header && *tp_http_header(t->http, final_header)))
            return 0;
        curl_easy_getinfo(t->http->curl, CURLINFO_REDIRECT_URL, &url);
        if (status / 100 != 3 || !url) {
            t->transient = status == 408 || status == 429 || (status >= 500 && status != 501);
            return tp_fail(t->err, TP_ERR_IO, "the server answered with status %d", status);
        }
    }
    return tp_fail(t->err, TP_ERR_IO, "the server redirects more than %d times", MAX_REDIRECTS);
}

/* A token that has expired or was revoked must not stand in the way of what is public. */
static int attempt_with_or_without_token(transfer *t)
{
    int status = attempt(t);
    if (status != TP_ERR_IO || !t->sent_token || tp_http_status(t->http) != 401)
        return status;
    t->http->token_rejected = true;
    return attempt(t);
}

static bool parse_leading_number(const char *text, uint64_t *number)
{
    text += strspn(text, " \t=");
    return tp_parse_u64((tp_string){text, strspn(text, "0123456789")}, number);
}

/* `RateLimit: "api";r=0;t=55` says that no request remains for 55 s. Any reply may have that header, and it
 * may list several limits. */
static bool find_spent_limit(const char *limits, uint64_t *seconds)
{
    uint64_t remaining = 0;
    for (const char *at = limits; (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, " \t");
        if (*at == 'r')
            (void)parse_leading_number(at + 1, &remaining);
        else if (*at == 't' && remaining == 0 && parse_leading_number(at + 1, seconds))
            return true;
    }
    return false;
}

/* As long as the server asks, or else twice as long after each failure. */
static double pause_seconds(const tp_http *http, unsigned failures)
{
    uint64_t seconds;
    if (tp_http_status(http) == 429 && find_spent_limit(tp_http_header(http, "RateLimit"), &seconds))
        return (double)tp_min(seconds, MAX_PAUSE_SECONDS) + 1; /* the server rounds down */
    if (parse_leading_number(tp_http_header(http, "Retry-After"), &seconds))
        return (double)tp_min(seconds, MAX_PAUSE_SECONDS);
    return (double)((uint64_t)FIRST_PAUSE_MS << tp_min(failures - 1, 8)) / 1000;
}

static int wait_to_retry(const transfer *t, unsigned failures)
{
    double seconds = pause_seconds(t->http, failures), end = tp_now() + seconds;
    if (seconds >= 2)
        tp_info(t->http->context, "%s; trying again in %.0f s", t->err->message, seconds);
    while (tp_now() < end) {
        TP_TRY(tp_check_cancelled(t->http->context, t->err));
        tp_sleep_ms(50);
    }
    return 0;
}

int tp_http_send(tp_http *http, const tp_http_request *request, tp_error *err)
{
    transfer t = {.http = http, .request = request, .err = err, .furthest = request->have};
    curl_easy_setopt(http->curl, request->receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(http->curl, CURLOPT_HEADERDATA, &t);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, &t);
    curl_easy_setopt(http->curl, CURLOPT_XFERINFODATA, &t);
    for (unsigned failures = 0;;) {
        uint64_t before = t.furthest;
        int status = attempt_with_or_without_token(&t);
        if (status < 0 && t.transient && request->end && t.furthest >= request->end)
            return 0; /* the connection broke after the last byte */
        failures = request->end && t.furthest > before ? 1 : failures + 1;
        if (status == 0 || !t.transient || failures >= request->attempts)
            return status;
        TP_TRY(wait_to_retry(&t, failures));
    }
}

static void release(void *object)
{
    tp_http *http = object;
    /* Closing a connection may call back, and the last transfer is gone. */
    curl_easy_reset(http->curl);
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->authorization);
    tp_buffer_free(&http->headers);
}

/* The variables by which Python's HTTP clients are given a company's certificates. */
static const char *certificate_file(void)
{
    static const char *const names[] = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"};
    for (size_t i = 0; i < TP_COUNT_OF(names); i++) {
        const char *path = getenv(names[i]);
        if (path && *path)
            return path;
    }
    return NULL;
}

int tp_http_new(tp_arena *arena, const tp_context *context, const char *home, const char *token,
                tp_http **result, tp_error *err)
{
    tp_http *http = *result = TP_NEW(arena, tp_http);
    if (!http || !(http->curl = curl_easy_init()))
        return tp_fail_memory(err);
    TP_TRY(tp_arena_defer(arena, release, http, err));
    http->context = context;
    http->home = origin_of(home);
    if (!http->home.text[0])
        return tp_fail_input(err, "'%s' is not an http:// or https:// address", home);
    if (token) {
        const char *header = tp_arena_printf(arena, "Authorization: Bearer %s", token);
        if (!header || !(http->authorization = curl_slist_append(NULL, header)))
            return tp_fail_memory(err);
    }

    CURL *curl = http->curl;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tensorpress/" TP_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->curl_error);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    if (certificate_file())
        curl_easy_setopt(curl, CURLOPT_CAINFO, certificate_file());
    return 0;
}

#endif
