#include "package/repository.h"

#include <dirent.h>
#include <stdlib.h>

#include "base/path.h"
#include "package/config.h"

static int compare_entries(const struct dirent **a, const struct dirent **b)
{
    return tp_natural_compare((*a)->d_name, (*b)->d_name);
}

static int add_if_folder(tp_arena *arena, const char *folder, const char *name, tp_names *names,
                         tp_error *err)
{
    const char *path = tp_path_join(arena, folder, name);
    if (!path)
        return tp_fail_memory(err);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || !tp_path_is_folder(path))
        return 0;
    return TP_PUSH(arena, names, err, tp_path_name(path));
}

int tp_list_subfolders(tp_arena *arena, const char *folder, tp_names *names, tp_error *err)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, compare_entries), status = 0;
    *names = (tp_names){0};
    if (count < 0)
        return tp_fail_errno(err, "%s: cannot list the folder", folder);
    for (int i = 0; i < count; i++) {
        if (status == 0)
            status = add_if_folder(arena, folder, entries[i]->d_name, names, err);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

int64_t tp_version_of_folder(const char *name)
{
    int64_t version;
    bool valid =
        tp_is_digit(name[0]) && (name[0] != '0' || !name[1]) && tp_parse_i64(tp_string_of(name), &version);
    return valid ? version : -1;
}

bool tp_folder_has_config(tp_arena *arena, const char *folder)
{
    const char *path = tp_path_join(arena, folder, TP_CONFIG_FILE);
    return path && tp_path_exists(path);
}
