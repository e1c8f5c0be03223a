/* The share of the machine that a container or a batch system grants. */
#ifndef TP_BASE_CGROUP_H
#define TP_BASE_CGROUP_H

#include <stdint.h>

/* The smallest quota of a process's cgroups and those above them, rounded up to cores; UINT_MAX for none.
 * `membership` is a file like /proc/self/cgroup, and `mounts` a folder like /sys/fs/cgroup. */
unsigned tp_cpu_quota(const char *membership, const char *mounts);

/* The same for bytes of memory; UINT64_MAX for none. */
uint64_t tp_memory_quota(const char *membership, const char *mounts);

#endif
