#include "base/scratch.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/claim.h"
#include "base/path.h"
#include "base/text.h"

#define FOLDER_PREFIX "tensorpress-scratch-"

const char *tp_scratch_place(void)
{
    const char *chosen = getenv("TMPDIR");
    if (chosen && *chosen)
        return chosen;
    return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

/* The place is everyone's, so a name alone proves nothing. */
static bool is_own_folder(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode) && info.st_uid == geteuid();
}

/* A folder without claims stays, since its job may be about to fill it. A failure is not this job's. */
static void clear_leftovers(const char *place)
{
    tp_arena arena = {0};
    tp_names names, claimed;
    tp_error ignored;
    (void)tp_path_list_if_possible(&arena, place, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        if (!tp_starts_with(names.items[i], FOLDER_PREFIX))
            continue;
        const char *folder = tp_path_join(&arena, place, names.items[i]);
        if (folder && is_own_folder(folder) && tp_claims_sweep(&arena, folder, &claimed, &ignored) == 0 &&
            claimed.count)
            (void)rmdir(folder);
    }
    tp_arena_free(&arena);
}

static void remove_folder(void *path)
{
    (void)tp_path_remove_tree(path);
}

int tp_scratch_folder_new(tp_arena *arena, const char **folder, tp_error *err)
{
    const char *place = tp_scratch_place();
    clear_leftovers(place);
    char *path = tp_path_join(arena, place, FOLDER_PREFIX "XXXXXX");
    if (!path)
        return tp_fail_memory(err);
    if (!mkdtemp(path))
        return tp_fail_errno(err, "cannot make a temporary folder in %s (set TMPDIR to change that)", place);
    *folder = path;
    return tp_arena_defer(arena, remove_folder, path, err);
}
