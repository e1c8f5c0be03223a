#include "kernel/portable.h"

#include "kernel/generic/channels.h"

#include <pthread.h>

const tp_channel_kernels tp_channels_c = CHANNEL_KERNELS;

const tp_channel_kernels *tp_channels_for(tp_cpu_level level)
{
    static const tp_channel_kernels *const levels[TP_CPU_LEVEL_COUNT] = {
        [TP_CPU_C] = &tp_channels_c,
#if defined(__x86_64__)
        [TP_CPU_AVX2] = &tp_channels_avx2,
        [TP_CPU_AVX512] = &tp_channels_avx512,
#elif defined(__aarch64__)
        [TP_CPU_NEON] = &tp_channels_neon,
#endif
    };
    return levels[level];
}

static const tp_channel_kernels *in_use;

static void choose(void)
{
    in_use = tp_channels_for(tp_cpu_choose());
}

const tp_channel_kernels *tp_channels_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
    return in_use;
}
