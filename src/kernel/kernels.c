#include "kernel/kernels.h"

#include <pthread.h>

#include "kernel/levels.h"

void tp_kernels_init(tp_kernels *kernels, tp_cpu_level level)
{
    *kernels = (tp_kernels){0};
    tp_kernels_add_scalar_casts(kernels);
    tp_kernels_add_legacy_decoders(kernels);
    tp_kernels_add_c(kernels);
#if defined(__x86_64__)
    if (level == TP_CPU_AVX2)
        tp_kernels_add_avx2(kernels);
    if (level == TP_CPU_AVX512)
        tp_kernels_add_avx512(kernels);
#elif defined(__aarch64__)
    if (level == TP_CPU_NEON)
        tp_kernels_add_neon(kernels);
#else
    (void)level;
#endif
}

static tp_kernels chosen;

static void choose(void)
{
    tp_kernels_init(&chosen, tp_cpu_choose());
}

const tp_kernels *tp_kernels_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
    return &chosen;
}
