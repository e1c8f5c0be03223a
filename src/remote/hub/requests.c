/* The hub's HTTP interface:
 *
 *   /api/models/ID/revision/REVISION   the commit, and the names of its files
 *   /api/models/ID/tree/COMMIT         the files with their sizes and hashes, in pages
 *   /ID/resolve/COMMIT/PATH            a file, often by a redirect to another host */
#include "remote/hub/repository.h"

#if TP_WITH_CURL

#include "base/limits.h"
#include "base/text.h"
#include "codec/json.h"

enum {
    LOOKUP_ATTEMPTS = 4,
    DOWNLOAD_ATTEMPTS = 7,
    MAX_PAGES = 1000,
};

static const char *way_in(const hub_repository *repository)
{
    if (tp_http_token_rejected(repository->http))
        return "note that the hub rejects your token: " HUB_RENEW_TOKEN;
    return repository->token ? "check that your token gives access to it"
                             : "set HF_TOKEN to a token that has access to it";
}

/* Puts a refusal in the user's terms. The hub answers 401 for a repository that does not exist, so as not to
 * give away the private ones. */
static int explain(const hub_repository *repository, int status, bool is_lookup)
{
    tp_error *err = repository->err;
    int answer = tp_http_status(repository->http);
    if (status != TP_ERR_IO || answer < 400)
        return status;
    const char *code = tp_http_header(repository->http, "X-Error-Code");
    const char *detail = tp_http_header(repository->http, "X-Error-Message");
    bool unknown = strcmp(code, "RepoNotFound") == 0 || (is_lookup && (answer == 401 || answer == 404));

    if (strcmp(code, "GatedRepo") == 0)
        return tp_fail(err, TP_ERR_IO, "the repository is gated; accept its terms at %s/%s, and %s",
                       repository->endpoint, repository->id, way_in(repository));
    if (strcmp(code, "RevisionNotFound") == 0)
        return tp_fail_input(err, "the repository has no branch, tag or commit '%s'", repository->revision);
    if (unknown && answer == 404 && !*code && strcmp(repository->revision, "main") != 0)
        return tp_fail(err, TP_ERR_IO, "the repository or its revision '%s' was not found",
                       repository->revision);
    if (unknown)
        return tp_fail(err, TP_ERR_IO,
                       "the repository was not found; check its name, or if it is private, %s",
                       way_in(repository));
    if (*detail)
        tp_error_append(err, " (%.300s)", detail);
    if (answer == 401 || answer == 403)
        tp_error_append(err, ": access is denied; %s", way_in(repository));
    else if (answer == 429)
        tp_error_append(err, ": too many requests; try again later%s",
                        repository->token ? "" : ", or set HF_TOKEN");
    return status;
}

/* BEFORE followed by an escaped `last`. */
static const char *address(const hub_repository *repository, const char *before, const char *last,
                           bool is_path)
{
    if (!before)
        return NULL;
    tp_buffer text = {0};
    tp_buffer_add_text(&text, before);
    tp_http_add_escaped(&text, last, is_path);
    return tp_buffer_keep(&text, repository->arena);
}

static int collect(void *user, uint64_t offset, const char *data, size_t size, tp_error *err)
{
    tp_buffer *body = user;
    if (offset + size > TP_MAX_TEXT_BYTES)
        return tp_fail(err, TP_ERR_IO, "the server's answer is over %s",
                       tp_size_text(TP_MAX_TEXT_BYTES).text);
    if (offset < body->size)
        body->size = offset;
    tp_buffer_add(body, data, size);
    return tp_buffer_check(body, err);
}

static int not_a_hub(const hub_repository *repository)
{
    return tp_fail(repository->err, TP_ERR_IO,
                   "%s does not answer as a Hugging Face hub does; check HF_ENDPOINT and your proxy",
                   repository->endpoint);
}

static int get_json(const hub_repository *repository, const char *url, bool impatient, const tp_json **root)
{
    if (!url)
        return tp_fail_memory(repository->err);
    tp_buffer body = {0};
    tp_http_request request = {.url = url,
                               .attempts = impatient ? 1 : LOOKUP_ATTEMPTS,
                               .stall_seconds = repository->lookup_timeout,
                               .receive = collect,
                               .user = &body};
    int status = tp_http_send(repository->http, &request, repository->err);
    size_t size = body.size;
    char *text = tp_arena_copy(repository->arena, size ? body.data : "", size);
    tp_buffer_free(&body);
    TP_TRY(explain(repository, status, true));
    if (!text)
        return tp_fail_memory(repository->err);
    status = tp_json_parse(repository->arena, text, size, root, repository->err);
    return status == TP_ERR_INPUT ? not_a_hub(repository) : status;
}

static bool names_a_blob(const char *hash)
{
    return hub_is_hash(hash, HUB_SHA1_DIGITS) || hub_is_hash(hash, HUB_SHA256_DIGITS);
}

static int add_tree_entry(hub_repository *repository, const tp_json *entry)
{
    if (!tp_string_is(tp_json_string(tp_json_get(entry, "type")), "file"))
        return 0;
    const tp_json *large = tp_json_get(entry, "lfs");
    hub_file file = {.path = tp_json_text(tp_json_get(entry, "path")),
                     .hash = tp_json_text(tp_json_get(large ? large : entry, "oid"))};
    /* A gated repository shows asterisks for its hashes. */
    if (!names_a_blob(file.hash) || !tp_json_u64(tp_json_get(entry, "size"), &file.size))
        file.hash = NULL;
    return hub_add_file(repository, file);
}

/* The query of the address in `Link: <ADDRESS>; rel="next"`, from its "?" on. A mirror may pass that header
 * on as it got it, so the rest of the address is not to be followed. */
static tp_string next_query(const tp_http *http)
{
    const char *links = tp_http_header(http, "Link"), *next = strstr(links, "rel=\"next\"");
    next = next ? next : strstr(links, "rel=next");
    if (!next)
        return (tp_string){0};
    while (next > links && *next != '<')
        next--;
    next += strcspn(next, "?>");
    return (tp_string){next, strcspn(next, ">")};
}

static int list_tree(hub_repository *repository, bool impatient)
{
    tp_string query = tp_string_of("?recursive=true&expand=false");
    for (int page = 0; page < MAX_PAGES; page++) {
        const char *url =
            tp_arena_printf(repository->arena, "%s/api/models/%s/tree/%s%.*s", repository->endpoint,
                            repository->id, repository->commit, (int)query.size, query.data);
        const tp_json *entries;
        TP_TRY(get_json(repository, url, impatient, &entries));
        if (!tp_json_is(entries, TP_JSON_ARRAY))
            return not_a_hub(repository);
        for (size_t i = 0; i < tp_json_count(entries); i++)
            TP_TRY(add_tree_entry(repository, tp_json_at(entries, i)));
        query = next_query(repository->http);
        if (!query.size)
            return query.data ? not_a_hub(repository) : 0;
    }
    return tp_fail(repository->err, TP_ERR_IO, "the list of files has more than %d pages", MAX_PAGES);
}

int hub_list_remote(hub_repository *repository, bool impatient)
{
    const char *revisions = tp_arena_printf(repository->arena, "%s/api/models/%s/revision/",
                                            repository->endpoint, repository->id);
    const tp_json *info;
    TP_TRY(
        get_json(repository, address(repository, revisions, repository->revision, false), impatient, &info));
    const char *commit = tp_json_text(tp_json_get(info, "sha"));
    if (!hub_is_hash(commit, HUB_SHA1_DIGITS))
        return not_a_hub(repository);
    TP_TRY(hub_set_commit(repository, commit));

    int status = list_tree(repository, impatient);
    const tp_json *names = tp_json_get(info, "siblings");
    if (status != TP_ERR_IO || tp_http_status(repository->http) / 100 != 4 || !names)
        return status;
    /* Some mirrors have no tree. The names are enough to go on with. */
    for (size_t i = 0; i < tp_json_count(names); i++) {
        const char *path = tp_json_text(tp_json_get(tp_json_at(names, i), "rfilename"));
        TP_TRY(hub_add_file(repository, (hub_file){.path = path}));
    }
    return 0;
}

int hub_request_file(const hub_repository *repository, const hub_file *file, tp_http_request request)
{
    const char *folder = tp_arena_printf(repository->arena, "%s/%s/resolve/%s/", repository->endpoint,
                                         repository->id, repository->commit);
    request.url = address(repository, folder, file->path, true);
    request.attempts = DOWNLOAD_ATTEMPTS;
    request.stall_seconds = repository->download_timeout;
    if (!request.url)
        return tp_fail_memory(repository->err);
    return explain(repository, tp_http_send(repository->http, &request, repository->err), false);
}

int hub_describe_file(const hub_repository *repository, hub_file *file)
{
    TP_TRY(hub_request_file(repository, file, (tp_http_request){.final_header = "X-Linked-Size"}));
    const char *tag = tp_http_header(repository->http, "X-Linked-ETag");
    const char *size = tp_http_header(repository->http, "X-Linked-Size");
    tag = *tag ? tag : tp_http_header(repository->http, "ETag");
    size = *size ? size : tp_http_header(repository->http, "Content-Length");
    tag += strspn(tag, "W/\"");
    file->hash = tp_arena_copy(repository->arena, tag, strcspn(tag, "\""));
    if (!file->hash)
        return tp_fail_memory(repository->err);
    if (!names_a_blob(file->hash) || !tp_parse_u64(tp_string_of(size), &file->size))
        return tp_fail(repository->err, TP_ERR_IO, "the server gives no hash and size to check it by");
    return 0;
}

#endif
