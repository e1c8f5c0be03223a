#include "base/path.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/text.h"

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

double tp_path_modified(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return 0;
#if defined(__APPLE__)
    struct timespec time = info.st_mtimespec;
#else
    struct timespec time = info.st_mtim;
#endif
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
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
    const char *name = tp_path_name(target);
    size_t digits = strspn(name, "0123456789abcdef");
    if (strstr(target, "/blobs/") && !name[digits] && (digits == 40 || digits == 64))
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
