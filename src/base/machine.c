#include "base/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/checked.h"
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
