#include "base/cpu.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/checked.h"
#include "tensorpress/core.h"

static const char *const level_names[TP_CPU_LEVEL_COUNT] = {
    "c",
#if defined(__x86_64__)
    "avx2",
    "avx512",
#elif defined(__aarch64__)
    "neon",
#endif
};

tp_cpu_level tp_cpu_detect(void)
{
#if defined(__x86_64__)
    /* Every processor with AVX2 and FMA has F16C. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return TP_CPU_C;
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? TP_CPU_AVX512 : TP_CPU_AVX2;
#elif defined(__aarch64__)
    return TP_CPU_NEON;
#else
    return TP_CPU_C;
#endif
}

tp_cpu_level tp_cpu_choose(void)
{
    tp_cpu_level best = tp_cpu_detect();
    const char *cap = getenv("TENSORPRESS_CPU");
    if (!cap || !*cap)
        return best;
    for (tp_cpu_level level = TP_CPU_C; level < TP_CPU_LEVEL_COUNT; level++)
        if (strcasecmp(cap, level_names[level]) == 0)
            return level < best ? level : best;
    return TP_CPU_C; /* a level of another processor family shares only portable C with this one */
}

const char *tp_cpu_level_name(tp_cpu_level level)
{
    return level_names[level];
}

const char *tp_kernel_level(void)
{
    return tp_cpu_level_name(tp_cpu_choose());
}

static unsigned allowed_cores(void)
{
#if defined(__linux__)
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return (unsigned)CPU_COUNT(&allowed);
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (unsigned)online : 1;
}

static unsigned quota;

static void read_quota(void)
{
    quota = tp_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
}

unsigned tp_cpu_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_quota);
    return (unsigned)tp_min(allowed_cores(), quota);
}
