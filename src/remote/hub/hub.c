#include "remote/hub/hub.h"

#include "remote/hub/repository.h"

/* `why` says why the hub itself is not asked. */
static int fetch_from_cache(hub_repository *repository, const char *extension, const char *why,
                            const char **path)
{
    const char *commit = hub_cached_commit(repository);
    repository->http = NULL;
    if (!commit)
        return tp_fail(repository->err, TP_ERR_IO, "is not in the cache at %s, and %s", repository->cache,
                       why);
    TP_TRY(hub_set_commit(repository, commit));
    TP_TRY(hub_list_snapshot(repository));
    int status = hub_fetch_model(repository, extension, path);
    if (status == TP_ERR_INPUT && !strchr(repository->err->message, '\n'))
        tp_error_append(repository->err, " (%s)", why);
    return status;
}

#if TP_WITH_CURL

static int fetch_online(hub_repository *repository, const char *extension, const char **path)
{
    TP_TRY(tp_http_new(repository->arena, repository->context, repository->endpoint, repository->token,
                       &repository->http, repository->err));
    tp_http *http = repository->http;

    /* With a whole copy at hand there is no reason to wait for a hub that is down. */
    bool cached = fetch_from_cache(repository, extension, "", path) == 0;
    repository->http = http;
    int status = hub_list_remote(repository, cached);
    if (status == TP_ERR_IO && cached) {
        tp_warn(repository->context, "using the cached copy of %s: %s", repository->id,
                repository->err->message);
        return 0;
    }
    TP_TRY(status);
    TP_TRY(hub_fetch_model(repository, extension, path));
    if (tp_http_token_rejected(http))
        tp_warn(repository->context,
                "the hub rejects your token, so %s was fetched without it; " HUB_RENEW_TOKEN, repository->id);
    /* Last, so that an interrupted update leaves the older commit in use. */
    if (!repository->remote && repository->access != TP_HUB_PEEK)
        hub_record_revision(repository);
    return 0;
}

#else

static int fetch_online(hub_repository *repository, const char *extension, const char **path)
{
    return fetch_from_cache(repository, extension,
                            "this build cannot download; use `hf download`, or build with -DTP_WITH_CURL=ON",
                            path);
}

#endif

static int fetch(hub_repository *repository, const char *name, const char *extension, const char **path)
{
    TP_TRY(hub_parse_name(repository, name));
    TP_TRY(hub_read_environment(repository));
    if (repository->offline)
        return fetch_from_cache(repository, extension, "HF_HUB_OFFLINE forbids downloads", path);
    return fetch_online(repository, extension, path);
}

int tp_hub_fetch_format(tp_arena *arena, const char *location, const char *extension,
                        const tp_context *context, const char **path, tp_error *err)
{
    tp_arena scratch = {0};
    hub_repository repository = {.arena = &scratch, .context = context, .err = err};
    const char *found = NULL;
    int status = fetch(&repository, location, extension, &found);
    if (status == 0 && !(*path = tp_arena_strdup(arena, found)))
        status = tp_fail_memory(err);
    tp_arena_free(&scratch);
    return tp_error_at(err, status, "%s", location);
}

int tp_hub_open(tp_arena *arena, const char *location, tp_hub_access access, const tp_context *context,
                const char **path, const tp_remote **remote, tp_error *err)
{
    *remote = NULL;
    if (access == TP_HUB_DOWNLOAD)
        return tp_hub_fetch_format(arena, location, NULL, context, path, err);
    hub_repository repository = {.arena = arena, .context = context, .err = err, .access = access};
    int status = fetch(&repository, location, NULL, path);
    *remote = repository.remote;
    return tp_error_at(err, status, "%s", location);
}
