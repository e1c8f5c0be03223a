#include "kernel/x86/avx2.h"

#include "kernel/generic/statistics.h"

INLINE wf w_load(const float *src)
{
    return _mm256_cvtps_pd(_mm_loadu_ps(src));
}

INLINE wf w_min(wf a, wf b)
{
    return _mm256_min_pd(a, b);
}

INLINE wf w_max(wf a, wf b)
{
    return _mm256_max_pd(a, b);
}

const tp_statistics_kernels tp_statistics_avx2 = {measure_pairs, measure_values};
