#include "base/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/text.h"

/* The number after `label` at the start of a line, times `unit`. No limit where there is none. */
static uint64_t read_limit(const char *path, const char *label, uint64_t unit)
{
    FILE *file = fopen(path, "re");
    uint64_t number = 0;
    char line[256];
    while (file && number == 0 && fgets(line, sizeof line, file))
        if (tp_starts_with(line, label))
            number = strtoull(line + strlen(label), NULL, 10);
    if (file)
        (void)fclose(file);
    return number ? number * unit : UINT64_MAX;
}

uint64_t tp_memory_available(void)
{
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    bytes = tp_min(bytes, read_limit("/proc/meminfo", "MemAvailable:", 1024));
    bytes = tp_min(bytes, read_limit("/sys/fs/cgroup/memory.max", "", 1));
    return tp_min(bytes, read_limit("/sys/fs/cgroup/memory/memory.limit_in_bytes", "", 1));
}
