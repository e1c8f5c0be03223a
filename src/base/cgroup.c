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

/* One controller's limit in one group. UINT64_MAX for none. */
typedef uint64_t (*limit_fn)(const char *folder, bool is_version_1);

static uint64_t cores_in(const char *folder, bool is_version_1)
{
    uint64_t quota = read_number(folder, is_version_1 ? "cpu.cfs_quota_us" : "cpu.max", 0);
    uint64_t period =
        is_version_1 ? read_number(folder, "cpu.cfs_period_us", 0) : read_number(folder, "cpu.max", 1);
    return quota && period ? tp_divide_up(quota, period) : UINT64_MAX;
}

static uint64_t bytes_in(const char *folder, bool is_version_1)
{
    uint64_t bytes = read_number(folder, is_version_1 ? "memory.limit_in_bytes" : "memory.max", 0);
    return bytes ? bytes : UINT64_MAX;
}

/* A container may see its own group at the top of the mount, and no folder of that group's name. The
 * controller is "" in version 2. */
static uint64_t smallest_along(const char *mounts, const char *controller, const char *group, limit_fn limit)
{
    char folder[PATH_MAX];
    uint64_t smallest = UINT64_MAX;
    (void)snprintf(folder, sizeof folder, "%s%s%s%s/", mounts, *controller ? "/" : "", controller, group);
    for (char *slash; (slash = strrchr(folder + strlen(mounts), '/'));) {
        *slash = '\0';
        smallest = tp_min(smallest, limit(folder, *controller != '\0'));
    }
    return smallest;
}

static bool lists(char *controllers, const char *controller)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, controller) == 0)
            return true;
    return false;
}

static uint64_t smallest_limit(const char *membership, const char *mounts, const char *controller,
                               limit_fn limit)
{
    uint64_t smallest = UINT64_MAX;
    FILE *file = fopen(membership, "re");
    /* NUMBER:CONTROLLERS:GROUP, with no controllers in version 2 */
    for (char line[PATH_MAX]; file && fgets(line, sizeof line, file);) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        if (group && (!*controllers || lists(controllers, controller)))
            smallest = tp_min(smallest, smallest_along(mounts, *controllers ? controller : "", group, limit));
    }
    if (file)
        (void)fclose(file);
    return smallest;
}

unsigned tp_cpu_quota(const char *membership, const char *mounts)
{
    return (unsigned)tp_min(UINT_MAX, smallest_limit(membership, mounts, "cpu", cores_in));
}

uint64_t tp_memory_quota(const char *membership, const char *mounts)
{
    return smallest_limit(membership, mounts, "memory", bytes_in);
}
