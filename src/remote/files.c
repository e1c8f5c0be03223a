#include "remote/files.h"

#include <limits.h>

#include "base/path.h"
#include "base/text.h"

/* An index may spell a shard "./NAME". */
static tp_string plain_spelling(const char *path, char storage[PATH_MAX])
{
    size_t size = 0;
    for (; *path && size < PATH_MAX; path++) {
        while (tp_starts_with(path, "/./"))
            path += 2;
        storage[size++] = *path;
    }
    return (tp_string){storage, size};
}

int tp_remote_add(tp_arena *arena, tp_remote *remote, const tp_source *file, tp_error *err)
{
    char storage[PATH_MAX];
    tp_string key = plain_spelling(file->name, storage);
    key.data = tp_arena_copy(arena, key.data, key.size);
    if (!key.data)
        return tp_fail_memory(err);
    TP_TRY(tp_map_put(arena, &remote->file_index, key, remote->files.count, err));
    return TP_PUSH(arena, &remote->files, err, file);
}

const tp_source *tp_remote_find(const tp_remote *remote, const char *path)
{
    char storage[PATH_MAX];
    size_t index;
    bool found = remote && tp_map_find(&remote->file_index, plain_spelling(path, storage), &index);
    return found ? remote->files.items[index] : NULL;
}

int tp_remote_list(const tp_remote *remote, tp_arena *arena, const char *folder, tp_names *names,
                   tp_error *err)
{
    TP_TRY(tp_path_list(arena, folder, names, err));
    for (size_t i = 0; remote && i < remote->files.count; i++) {
        const char *path = remote->files.items[i]->name, *name = tp_path_name(path);
        if (tp_starts_with(path, folder) && name == path + strlen(folder) + 1 && !tp_path_exists(path))
            TP_TRY(TP_PUSH(arena, names, err, name));
    }
    tp_path_sort(names);
    return 0;
}
