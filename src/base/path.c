#include "base/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

enum {
    MOST_LINKS = 40 /* as in Linux */
};

char *tp_path_join(tp_arena *arena, const char *folder, const char *name)
{
    if (!*folder || strcmp(folder, ".") == 0)
        return tp_arena_strdup(arena, name);
    return tp_arena_printf(arena, "%s%s%s", folder, tp_ends_with(folder, "/") ? "" : "/", name);
}

static size_t trimmed_length(const char *path, size_t length)
{
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length;
}

char *tp_path_trim(tp_arena *arena, const char *path)
{
    return tp_arena_copy(arena, path, trimmed_length(path, strlen(path)));
}

char *tp_path_parent(tp_arena *arena, const char *path)
{
    size_t length = trimmed_length(path, strlen(path));
    while (length && path[length - 1] != '/')
        length--;
    return length ? tp_arena_copy(arena, path, trimmed_length(path, length)) : tp_arena_strdup(arena, ".");
}

const char *tp_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *tp_path_extension(const char *path)
{
    const char *name = tp_path_name(path);
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? dot + 1 : name + strlen(name);
}

bool tp_path_exists(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0;
}

bool tp_path_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool tp_path_same_file(const char *a, const char *b)
{
    struct stat x, y;
    return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

bool tp_path_is_taken(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

bool tp_path_is_link(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISLNK(info.st_mode);
}

/* `folder` is resolved, so its last name can be taken back. */
static const char *step_into(tp_arena *arena, const char *folder, tp_string part)
{
    const char *last = tp_path_name(folder);
    if (part.size == 0 || tp_string_is(part, "."))
        return folder;
    if (tp_string_is(part, "..") && strcmp(last, ".") != 0 && strcmp(last, "..") != 0)
        return tp_path_parent(arena, folder);
    const char *name = tp_arena_copy(arena, part.data, part.size);
    return name ? tp_path_join(arena, folder, name) : NULL;
}

int tp_path_resolve(tp_arena *arena, const char *path, const char **resolved, tp_error *err)
{
    const char *at = *path == '/' ? "/" : ".";
    unsigned links = 0;
    for (const char *rest = path; *rest;) {
        tp_string part = {rest, strcspn(rest, "/")};
        rest += part.size + (rest[part.size] == '/');
        const char *next = step_into(arena, at, part);
        if (!next)
            return tp_fail_memory(err);
        char target[PATH_MAX];
        ssize_t size = readlink(next, target, sizeof target);
        if (size <= 0) {
            at = next;
            continue;
        }
        if (++links > MOST_LINKS)
            return tp_fail_input(err, "%s: its symbolic links go round in a circle", path);
        at = *target == '/' ? "/" : at;
        if (!(rest = tp_arena_printf(arena, "%.*s/%s", (int)size, target, rest)))
            return tp_fail_memory(err);
    }
    *resolved = at;
    return 0;
}

int tp_path_resolve_fully(tp_arena *arena, const char *path, const char **resolved, tp_error *err)
{
    char here[PATH_MAX];
    if (*path != '/' && getcwd(here, sizeof here))
        path = tp_path_join(arena, here, path);
    return path ? tp_path_resolve(arena, path, resolved, err) : tp_fail_memory(err);
}

int tp_path_locate(tp_arena *arena, const char *path, const char **location, tp_error *err)
{
    const char *folder = tp_path_parent(arena, path);
    TP_TRY(folder ? tp_path_resolve(arena, folder, &folder, err) : tp_fail_memory(err));
    *location = tp_path_join(arena, folder, tp_path_name(path));
    return *location ? 0 : tp_fail_memory(err);
}

bool tp_path_is_blob(const char *path)
{
    const char *name = tp_path_name(path);
    size_t digits = strspn(name, "0123456789abcdef");
    return (tp_starts_with(path, "blobs/") || strstr(path, "/blobs/")) && !name[digits] &&
           (digits == 40 || digits == 64);
}

static int compare_names(const void *a, const void *b)
{
    return tp_natural_compare(*(const char *const *)a, *(const char *const *)b);
}

void tp_path_sort(tp_names *names)
{
    if (names->count)
        qsort((void *)names->items, names->count, sizeof(const char *), compare_names);
}

static int read_names(tp_arena *arena, const char *folder, DIR *listing, tp_names *names, tp_error *err)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry)
            return errno ? tp_fail_errno(err, "%s: cannot list the folder", folder) : 0;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        const char *name = tp_arena_strdup(arena, entry->d_name);
        TP_TRY(name ? TP_PUSH(arena, names, err, name) : tp_fail_memory(err));
    }
}

int tp_path_list_all(tp_arena *arena, const char *folder, tp_names *names, tp_error *err)
{
    *names = (tp_names){0};
    DIR *listing = opendir(folder);
    if (!listing)
        return tp_fail_errno(err, "%s: cannot list the folder", folder);
    int status = read_names(arena, folder, listing, names, err);
    closedir(listing);
    tp_path_sort(names);
    return status;
}

int tp_path_list_if_possible(tp_arena *arena, const char *folder, tp_names *names, tp_error *err)
{
    *names = (tp_names){0};
    bool can_list = tp_path_is_folder(folder) && faccessat(AT_FDCWD, folder, R_OK, AT_EACCESS) == 0;
    return can_list ? tp_path_list_all(arena, folder, names, err) : 0;
}

int tp_path_list(tp_arena *arena, const char *folder, tp_names *names, tp_error *err)
{
    TP_TRY(tp_path_list_all(arena, folder, names, err));
    size_t kept = 0;
    for (size_t i = 0; i < names->count; i++)
        if (names->items[i][0] != '.')
            names->items[kept++] = names->items[i];
    names->count = kept;
    return 0;
}

/* Whether the spelling alone ever climbs above the starting folder. */
static bool climbs_out(const char *relative)
{
    int depth = 0;
    while (*relative) {
        tp_string part = {relative, strcspn(relative, "/")};
        if (tp_string_is(part, ".."))
            depth--;
        else if (part.size && !tp_string_is(part, "."))
            depth++;
        if (depth < 0)
            return true;
        relative += part.size + (relative[part.size] == '/');
    }
    return false;
}

/* A snapshot links to the "blobs" beside it; a copied snapshot still links to blobs named by their hash. */
static bool is_cache_blob(const char *real_folder, const char *target)
{
    if (tp_path_is_blob(target))
        return true;
    for (const char *at = real_folder; (at = strstr(at, "/snapshots/")) != NULL; at++) {
        size_t repository = (size_t)(at - real_folder);
        if (strncmp(target, real_folder, repository) == 0 && tp_starts_with(target + repository, "/blobs/"))
            return true;
    }
    return false;
}

int tp_path_inside(tp_arena *arena, const char *folder, const char *relative, const char **path,
                   tp_error *err)
{
    if (!*relative || *relative == '/' || climbs_out(relative))
        return tp_fail_input(err, "the path '%s' is outside the model's folder", relative);
    *path = tp_path_join(arena, folder, relative);
    if (!*path)
        return tp_fail_memory(err);

    char root[PATH_MAX], target[PATH_MAX];
    if (!realpath(folder, root) || !realpath(*path, target))
        return 0; /* opening it will say what is wrong */
    size_t length = strlen(root);
    bool inside = tp_starts_with(target, root) && (length == 1 || target[length] == '/');
    if (!inside && !is_cache_blob(root, target))
        return tp_fail_input(err,
                             "'%s' is a link to %s, outside the model's folder; put the file itself there",
                             relative, target);
    return 0;
}

int tp_path_make_parents(tp_arena *arena, const char *path, tp_names *made, tp_error *err)
{
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char *folder = tp_arena_copy(arena, path, (size_t)(slash - path));
        if (!folder)
            return tp_fail_memory(err);
        if (tp_path_is_folder(folder))
            continue;
        TP_TRY(made ? TP_PUSH(arena, made, err, folder) : 0);
        if (mkdir(folder, 0777) != 0 && !(errno == EEXIST && tp_path_is_folder(folder)))
            return tp_fail_errno(err, "%s: cannot create the folder", folder);
    }
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

bool tp_path_remove_tree(const char *path)
{
    return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT;
}
