#define LANES 4

#include "kernel/generic/statistics.h"

#include <pthread.h>

INLINE wf w_load(const float *src)
{
    return (wf){src[0], src[1]};
}

INLINE wf w_min(wf a, wf b)
{
    return (wf){a[0] < b[0] ? a[0] : b[0], a[1] < b[1] ? a[1] : b[1]};
}

INLINE wf w_max(wf a, wf b)
{
    return (wf){a[0] > b[0] ? a[0] : b[0], a[1] > b[1] ? a[1] : b[1]};
}

const tp_statistics_kernels tp_statistics_c = {measure_pairs, measure_values};

const tp_statistics_kernels *tp_statistics_for(tp_cpu_level level)
{
#if defined(__x86_64__)
    if (level == TP_CPU_AVX2)
        return &tp_statistics_avx2;
    if (level == TP_CPU_AVX512)
        return &tp_statistics_avx512;
#elif defined(__aarch64__)
    if (level == TP_CPU_NEON)
        return &tp_statistics_neon;
#else
    (void)level;
#endif
    return &tp_statistics_c;
}

static const tp_statistics_kernels *chosen;

static void choose(void)
{
    chosen = tp_statistics_for(tp_cpu_choose());
}

const tp_statistics_kernels *tp_statistics_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
    return chosen;
}
