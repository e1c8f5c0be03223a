#include "base/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/checked.h"
#include "base/path.h"
#include "base/text.h"

static uint64_t unclaimed_bytes(void)
{
    static const char label[] = "MemAvailable:";
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    FILE *file = fopen("/proc/meminfo", "re");
    for (char line[256]; file && fgets(line, sizeof line, file);)
        if (tp_starts_with(line, label))
            bytes = 1024 * strtoull(line + strlen(label), NULL, 10);
    if (file)
        (void)fclose(file);
    return bytes;
}

uint64_t tp_memory_available(void)
{
    return tp_min(unclaimed_bytes(), tp_memory_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}

uint64_t tp_disk_available(const char *folder)
{
    tp_arena arena = {0};
    struct statvfs disk;
    while (folder && !tp_path_exists(folder) && strcmp(folder, ".") != 0)
        folder = tp_path_parent(&arena, folder);
    bool is_known = folder && statvfs(folder, &disk) == 0 && disk.f_blocks;
    tp_arena_free(&arena);
    return is_known ? (uint64_t)disk.f_bavail * disk.f_frsize : UINT64_MAX;
}
