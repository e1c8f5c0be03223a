#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/text.h"

/* Word `index` of a file's first line. 0 for "max", for -1, and if there is no such file. */
static uint64_t read_number(const char *folder, const char *name, unsigned index)
{
    char path[PATH_MAX], line[64] = "";
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
    if (!file)
        return 0;
    const char *word = fgets(line, sizeof line, file);
    (void)fclose(file);
    if (word && index)
        word = strchr(word, ' ');
    uint64_t number;
    word = word ? word + strspn(word, " ") : "";
    return tp_parse_u64((tp_string){word, strcspn(word, " \n")}, &number) ? number : 0;
}

/* A container may see its own group at the top of the mount, and no folder of that group's name. */
static uint64_t smallest_along(const char *mounts, const char *group, bool is_version_1)
{
    char folder[PATH_MAX];
    uint64_t cores = UINT_MAX;
    (void)snprintf(folder, sizeof folder, "%s%s%s/", mounts, is_version_1 ? "/cpu" : "", group);
    for (char *slash; (slash = strrchr(folder + strlen(mounts), '/'));) {
        *slash = '\0';
        uint64_t quota = read_number(folder, is_version_1 ? "cpu.cfs_quota_us" : "cpu.max", 0);
        uint64_t period =
            is_version_1 ? read_number(folder, "cpu.cfs_period_us", 0) : read_number(folder, "cpu.max", 1);
        if (quota && period)
            cores = tp_min(cores, tp_divide_up(quota, period));
    }
    return cores;
}

static bool lists_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

unsigned tp_cpu_quota(const char *membership, const char *mounts)
{
    uint64_t cores = UINT_MAX;
    FILE *file = fopen(membership, "re");
    /* NUMBER:CONTROLLERS:GROUP, with no controllers in version 2 */
    for (char line[PATH_MAX]; file && fgets(line, sizeof line, file);) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        if (group && (!*controllers || lists_cpu(controllers)))
            cores = tp_min(cores, smallest_along(mounts, group, *controllers != '\0'));
    }
    if (file)
        (void)fclose(file);
    return (unsigned)cores;
}
