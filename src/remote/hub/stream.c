/* Weights that stay on the hub, and are read by HTTP ranges. */
#include "remote/hub/repository.h"

#if TP_WITH_CURL

#include <inttypes.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/words.h"

/* A copy of the repository for one thread, with an HTTP client of its own. */
typedef struct connection {
    hub_repository repository;
    /* Where the hub sent us for a file. Going straight there saves a round trip, and the hub's rate limit. */
    const hub_file *located;
    tp_buffer address;
} connection;

typedef struct transfer {
    const tp_fetch_request *request;
    const hub_file *file;
    const tp_http *http;
    uint64_t position;
} transfer;

static int refuse_server(tp_error *err)
{
    return tp_fail(err, TP_ERR_UNSUPPORTED,
                   "the server does not serve byte ranges; leave out --stream to download the model");
}

static int check_reply(const transfer *t, tp_error *err)
{
    if (tp_http_status(t->http) != 206)
        return t->request->size == t->file->size ? 0 : refuse_server(err);
    const char *total = strchr(tp_http_header(t->http, "Content-Range"), '/');
    uint64_t size;
    if (total && tp_parse_u64(tp_string_of(total + 1), &size) && size != t->file->size)
        return tp_fail(err, TP_ERR_IO, "the server's copy has a size of %" PRIu64 " bytes, not %" PRIu64,
                       size, t->file->size);
    return 0;
}

static int receive(void *user, uint64_t offset, const char *data, size_t size, tp_error *err)
{
    transfer *t = user;
    const tp_fetch_request *request = t->request;
    TP_TRY(check_reply(t, err));
    if (offset < request->offset || !tp_range_fits(offset - request->offset, size, request->size))
        return tp_fail(err, TP_ERR_IO, "the server sends other bytes than the range that was asked for");
    memcpy(request->dst + (offset - request->offset), data, size);
    t->position = tp_max(t->position, offset + size);
    return 0;
}

static tp_http_request rest_of(transfer *t)
{
    return (tp_http_request){.receive = receive,
                             .user = t,
                             .is_part = true,
                             .have = t->position,
                             .end = t->request->offset + t->request->size};
}

/* A signed address expires, so any failure but a cancellation only means asking the hub again. */
static int ask_storage(connection *c, transfer *t, tp_error *err)
{
    tp_http_request request = rest_of(t);
    request.url = c->address.data;
    request.attempts = 1;
    request.stall_seconds = c->repository.download_timeout;
    int status = tp_http_send(c->repository.http, &request, err);
    return status == TP_ERR_CANCELLED ? status : 0;
}

static int ask_hub(connection *c, transfer *t, tp_error *err)
{
    tp_arena scratch = {0};
    tp_http_request request = rest_of(t);
    c->repository.arena = &scratch;
    c->repository.err = err;
    int status = hub_request_file(&c->repository, t->file, request);
    tp_arena_free(&scratch);
    int answer = tp_http_status(t->http);
    if (status == TP_ERR_IO && (answer == 416 || answer == 501))
        return refuse_server(err);
    TP_TRY(status);
    if (t->position == request.have)
        return tp_fail(err, TP_ERR_IO, "the server sends nothing from byte %" PRIu64 " on", t->position);
    c->address.size = 0;
    tp_buffer_add_text(&c->address, tp_http_address(t->http));
    c->located = t->file;
    return tp_buffer_check(&c->address, err);
}

static int fetch(void *user, const tp_fetch_request *request, tp_error *err)
{
    connection *c = (connection *)user + request->connection;
    transfer t = {request, request->file, c->repository.http, request->offset};
    if (c->located == t.file)
        TP_TRY(ask_storage(c, &t, err));
    while (t.position < request->offset + request->size)
        TP_TRY(ask_hub(c, &t, err));
    return 0;
}

static int start(hub_repository *repository)
{
    tp_arena *arena = repository->arena;
    tp_error *err = repository->err;
    connection *all = TP_NEW_ARRAY(arena, connection, TP_FETCHER_CONNECTIONS);
    repository->remote = TP_NEW(arena, tp_remote);
    if (!all || !repository->remote)
        return tp_fail_memory(err);
    TP_TRY(tp_fetcher_new(arena, repository->context, &repository->fetcher, err));
    const char *token = tp_http_token_rejected(repository->http) ? NULL : repository->token;
    for (connection *c = all; c < all + TP_FETCHER_CONNECTIONS; c++) {
        c->repository = *repository;
        c->repository.context = tp_fetcher_context(repository->fetcher);
        TP_TRY(tp_arena_defer(arena, tp_buffer_release, &c->address, err));
        TP_TRY(
            tp_http_new(arena, c->repository.context, repository->endpoint, token, &c->repository.http, err));
    }
    return tp_fetcher_start(repository->fetcher, fetch, all, err);
}

/* The first bytes are needed in any case, and they show whether the server serves ranges. */
static int leave_on_server(hub_repository *repository, const hub_file *file, const char *path)
{
    static const char *const hdf5_extensions[] = {"h5", "hdf5", "keras"};
    tp_error *err = repository->err;
    if (tp_fits_any(tp_path_extension(path), tp_same_name, TP_WORDS(hdf5_extensions)))
        return tp_fail(err, TP_ERR_UNSUPPORTED,
                       "%s: HDF5 cannot be read by ranges; leave out --stream to download it", file->path);
    bool is_first = !repository->remote;
    char byte;
    TP_TRY(is_first ? start(repository) : 0);
    const tp_source *source = tp_fetcher_source(repository->fetcher, path, file->path, file->size, file);
    TP_TRY(source ? tp_remote_add(repository->arena, repository->remote, source, err) : tp_fail_memory(err));
    TP_TRY(is_first ? tp_source_read(source, 0, &byte, 1, err) : 0);
    return tp_path_make_parents(repository->arena, path, NULL, err);
}

static int stream_file(hub_repository *repository, hub_file *file)
{
    const char *path = tp_path_join(repository->arena, repository->snapshot, file->path);
    if (!path)
        return tp_fail_memory(repository->err);
    int status = file->hash ? 0 : hub_describe_file(repository, file);
    TP_TRY(tp_error_at(repository->err, status, "%s", file->path));
    const char *blob = hub_blob_path(repository, repository->arena, file);
    if (!blob)
        return tp_fail_memory(repository->err);
    if (file->size == 0 || hub_has_size(path, file->size) || hub_has_size(blob, file->size))
        return 0;
    TP_TRY(tp_remote_find(repository->remote, path) ? 0 : leave_on_server(repository, file, path));
    file->wanted = false;
    return 0;
}

int hub_stream_wanted(hub_repository *repository)
{
    hub_file *files = repository->files.items;
    for (size_t i = 0; i < repository->files.count; i++) {
        if (!files[i].wanted || files[i].is_side_file || tp_ends_with(files[i].path, ".json"))
            continue;
        int status = stream_file(repository, &files[i]);
        if (status == TP_ERR_UNSUPPORTED && repository->access == TP_HUB_PEEK) {
            tp_info(repository->context, "downloading %s whole, as its header cannot be fetched alone",
                    files[i].path);
            repository->access = TP_HUB_DOWNLOAD;
            repository->remote = NULL;
            return 0;
        }
        TP_TRY(status);
    }
    for (size_t i = 0; repository->access == TP_HUB_PEEK && i < repository->files.count; i++)
        files[i].wanted &= !files[i].is_side_file;
    return 0;
}

#endif
