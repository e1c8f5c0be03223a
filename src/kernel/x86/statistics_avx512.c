#include "kernel/x86/avx512.h"

#include "kernel/generic/statistics.h"

INLINE wf w_load(const float *src)
{
    return _mm512_cvtps_pd(_mm256_loadu_ps(src));
}

INLINE wf w_min(wf a, wf b)
{
    return _mm512_min_pd(a, b);
}

INLINE wf w_max(wf a, wf b)
{
    return _mm512_max_pd(a, b);
}

const tp_statistics_kernels tp_statistics_avx512 = {measure_pairs, measure_values};
