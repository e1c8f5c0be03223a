/* The hf: name, and the variables that huggingface_hub reads too. */
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/text.h"
#include "base/text_file.h"
#include "remote/hub/repository.h"

enum {
    LOOKUP_TIMEOUT = 10,
    DOWNLOAD_TIMEOUT = 30,
    MAX_TIMEOUT = 86400,
};

#define WHITESPACE " \t\r\n"

bool hub_is_safe_path(const char *path)
{
    for (;; path++) {
        size_t length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") == length)
            return false;
        path += length;
        if (!*path)
            return true;
    }
}

bool hub_is_hash(const char *text, size_t digits)
{
    return text && strspn(text, "0123456789abcdef") == digits && !text[digits];
}

/* "--" is what separates owner from name in the cache. */
static bool is_repository_id(const char *id)
{
    const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/";
    return !id[strspn(id, allowed)] && hub_is_safe_path(id) && !strstr(id, "--");
}

/* Takes `count` parts of a path off `*text`, or fewer if one of `stops` comes first. */
static char *take_parts(tp_arena *arena, const char **text, int count, const char *stops)
{
    const char *start = *text, *end = start;
    for (; *end && !strchr(stops, *end) && (*end != '/' || --count > 0); end++)
        continue;
    *text = end;
    return tp_arena_copy(arena, start, (size_t)(end - start));
}

/* A branch whose name has a slash is spelt with %2F, as in the hub's addresses. */
static void unescape_slashes(char *text)
{
    for (const char *from = text; (*text = *from) != '\0'; text++, from++) {
        if (strncasecmp(from, "%2F", 3) == 0) {
            *text = '/';
            from += 2;
        }
    }
}

int hub_parse_name(hub_repository *repository, const char *name)
{
    tp_arena *arena = repository->arena;
    const char *rest = name + strlen(tp_starts_with(name, "hf://") ? "hf://" : "hf:");
    repository->id = take_parts(arena, &rest, 2, "@");
    repository->revision = "main";
    if (*rest == '@') {
        rest++;
        char *revision = take_parts(arena, &rest, tp_starts_with(rest, "refs/") ? 3 : 1, "");
        if (revision)
            unescape_slashes(revision);
        repository->revision = revision;
    }
    rest += strspn(rest, "/");
    repository->inner = *rest ? tp_path_trim(arena, rest) : "";
    if (!repository->id || !repository->revision || !repository->inner)
        return tp_fail_memory(repository->err);
    if (!is_repository_id(repository->id) || !hub_is_safe_path(repository->revision) ||
        (*repository->inner && !hub_is_safe_path(repository->inner)))
        return tp_fail(repository->err, TP_ERR_ARGUMENT,
                       "not a valid name; write hf:OWNER/NAME[@REV][/FILE]");
    return 0;
}

/* The first of two variables that is set and not empty. */
static const char *variable(const char *name, const char *older_name)
{
    const char *value = getenv(name);
    if ((!value || !*value) && older_name)
        value = getenv(older_name);
    return value && *value ? value : NULL;
}

static bool is_on(const char *value)
{
    return value && (strcmp(value, "1") == 0 || tp_same_name(value, "on") || tp_same_name(value, "yes") ||
                     tp_same_name(value, "true"));
}

static unsigned timeout(const char *name, unsigned fallback)
{
    const char *text = variable(name, NULL);
    uint64_t seconds;
    if (!text || !tp_parse_u64(tp_string_of(text), &seconds) || !seconds)
        return fallback;
    return (unsigned)tp_min(seconds, MAX_TIMEOUT);
}

/* Appends the home folder of a leading ~ or ~USER, and returns the rest of the path. */
static const char *expand_user(tp_buffer *out, const char *path)
{
    if (*path != '~')
        return path;
    char user[256], storage[4096];
    struct passwd entry, *found = NULL;
    int length = (int)strcspn(path + 1, "/");
    const char *home = length ? NULL : variable("HOME", NULL);
    (void)snprintf(user, sizeof user, "%.*s", length, path + 1);
    if (length)
        (void)getpwnam_r(user, &entry, storage, sizeof storage, &found);
    else if (!home)
        (void)getpwuid_r(getuid(), &entry, storage, sizeof storage, &found);
    if (!home && !found)
        return path;
    tp_buffer_add_text(out, home ? home : found->pw_dir);
    return path + 1 + length;
}

/* Appends the value of a leading $NAME or ${NAME}, or else one character, and returns the rest. */
static const char *expand_variable(tp_buffer *out, const char *path)
{
    const char *value = NULL, *end = NULL;
    if (*path == '$') {
        bool braced = path[1] == '{';
        const char *start = path + 1 + braced;
        char name[256];
        end = start + strspn(start, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
        (void)snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
        value = !braced || *end++ == '}' ? getenv(name) : NULL;
    }
    tp_buffer_add(out, value ? value : path, value ? strlen(value) : 1);
    return value ? end : path + 1;
}

/* `chosen`, expanded as huggingface_hub does it, or else `name` in `parent`. NULL when memory runs out. */
static const char *place(tp_arena *arena, const char *chosen, const char *parent, const char *name)
{
    if (!chosen)
        return parent ? tp_path_join(arena, parent, name) : NULL;
    tp_buffer path = {0};
    for (const char *rest = expand_user(&path, chosen); *rest;)
        rest = expand_variable(&path, rest);
    return tp_buffer_keep(&path, arena);
}

static int read_token(hub_repository *repository, const char *file)
{
    const char *token = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (!token && file && tp_path_exists(file)) {
        char *text;
        TP_TRY(tp_text_load(repository->arena, file, &text, repository->err));
        token = text;
    }
    if (!token)
        return 0;
    token += strspn(token, WHITESPACE);
    size_t length = strcspn(token, WHITESPACE);
    if (token[length + strspn(token + length, WHITESPACE)])
        return tp_fail_input(repository->err,
                             "the token in HF_TOKEN or the token file is more than one word");
    if (length && !(repository->token = tp_arena_copy(repository->arena, token, length)))
        return tp_fail_memory(repository->err);
    return 0;
}

int hub_read_environment(hub_repository *repository)
{
    tp_arena *arena = repository->arena;
    const char *caches = variable("XDG_CACHE_HOME", NULL);
    caches = place(arena, caches ? caches : "~/.cache", NULL, NULL);
    const char *home = place(arena, variable("HF_HOME", NULL), caches, "huggingface");
    repository->cache = place(arena, variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "hub");
    if (!repository->cache)
        return tp_fail_memory(repository->err);
    if (tp_starts_with(repository->cache, "~/"))
        return tp_fail(repository->err, TP_ERR_IO, "there is no place for the cache; set HF_HOME");

    const char *id = repository->id, *slash = strchr(id, '/'), *endpoint = variable("HF_ENDPOINT", NULL);
    repository->folder =
        tp_arena_printf(arena, "%s/models--%.*s%s%s", repository->cache, (int)strcspn(id, "/"), id,
                        slash ? "--" : "", slash ? slash + 1 : "");
    repository->endpoint = tp_path_trim(arena, endpoint ? endpoint : "https://huggingface.co");
    if (!repository->folder || !repository->endpoint)
        return tp_fail_memory(repository->err);

    repository->offline = is_on(variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
    repository->lookup_timeout = timeout("HF_HUB_ETAG_TIMEOUT", LOOKUP_TIMEOUT);
    repository->download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT", DOWNLOAD_TIMEOUT);
    if (repository->offline || is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", NULL)))
        return 0;
    return read_token(repository, place(arena, variable("HF_TOKEN_PATH", NULL), home, "token"));
}
