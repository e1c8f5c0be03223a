#include "kernel/arm/neon.h"

#include "kernel/generic/statistics.h"

INLINE wf w_load(const float *src)
{
    return vcvt_f64_f32(vld1_f32(src));
}

INLINE wf w_min(wf a, wf b)
{
    return vbslq_f64(vcltq_f64(a, b), a, b);
}

INLINE wf w_max(wf a, wf b)
{
    return vbslq_f64(vcltq_f64(b, a), a, b);
}

const tp_statistics_kernels tp_statistics_neon = {measure_pairs, measure_values};
