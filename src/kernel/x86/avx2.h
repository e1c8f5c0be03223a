/* The vector primitives of kernel/portable.h in AVX2, with FMA and F16C. */
#ifndef TP_KERNEL_X86_AVX2_H
#define TP_KERNEL_X86_AVX2_H

#define LANES 8

#include <immintrin.h>

#include "kernel/generic/types.h"

typedef __m256 vmask;

INLINE vmask v_less(vf a, vf b)
{
    return _mm256_cmp_ps(a, b, _CMP_LT_OQ);
}

INLINE vf v_select(vmask mask, vf yes, vf no)
{
    return _mm256_blendv_ps(no, yes, mask);
}

INLINE vf v_min(vf a, vf b)
{
    return _mm256_min_ps(a, b);
}

INLINE vf v_max(vf a, vf b)
{
    return _mm256_max_ps(a, b);
}

INLINE vu v_min_unsigned(vu a, vu b)
{
    return (vu)_mm256_min_epu32((__m256i)a, (__m256i)b);
}

INLINE vi v_min_signed(vi a, vi b)
{
    return (vi)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

INLINE vf v_fma(vf a, vf b, vf c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vf v_sqrt(vf a)
{
    return _mm256_sqrt_ps(a);
}

INLINE vu v_truncate(vf a)
{
    return (vu)_mm256_cvttps_epi32(a);
}

INLINE vf v_lookup(const float table[16], vu index)
{
    vf low = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)index);
    vf high = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + 8), (__m256i)index);
    return _mm256_blendv_ps(low, high, (vf)(index << 28));
}

INLINE vu v_load_u8(const uint8_t *src)
{
    return (vu)_mm256_cvtepu8_epi32(_mm_loadu_si64(src));
}

INLINE __m128i narrow_to_u16(vu a)
{
    return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)a), _mm256_extracti128_si256((__m256i)a, 1));
}

INLINE void v_store_u8(uint8_t *dst, vu a)
{
    _mm_storeu_si64(dst, _mm_packus_epi16(narrow_to_u16(a), _mm_setzero_si128()));
}

INLINE vu v_load_u16(const uint8_t *src)
{
    return (vu)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)src));
}

INLINE void v_store_u16(uint8_t *dst, vu a)
{
    _mm_storeu_si128((void *)dst, narrow_to_u16(a));
}

INLINE float half_to_float(uint16_t half)
{
    return _cvtsh_ss(half);
}

INLINE vf v_load_f16(const uint8_t *src)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)src));
}

INLINE void v_store_f16(uint8_t *dst, vf a)
{
    _mm_storeu_si128((void *)dst, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void v_load_columns(const void *src, size_t stride, vf columns[LANES])
{
    UNROLL
    for (size_t c = 0; c < LANES; c += 4) {
        /* Loading rows r and r + 4 side by side does the one step that would cross 128-bit halves. */
        vf rows[4];
        UNROLL
        for (size_t r = 0; r < 4; r++) {
            const uint8_t *row = (const uint8_t *)src + r * stride + 4 * c;
            rows[r] = (vf)_mm256_loadu2_m128i((const void *)(row + 4 * stride), (const void *)row);
        }
        vf low01 = _mm256_unpacklo_ps(rows[0], rows[1]), high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
        vf low23 = _mm256_unpacklo_ps(rows[2], rows[3]), high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
        columns[c] = _mm256_shuffle_ps(low01, low23, 0x44);
        columns[c + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
        columns[c + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
        columns[c + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
    }
}

/* Three rounds of interleaving transpose the two squares that lie side by side. */
#define HAS_OWN_F16_COLUMNS
INLINE void v_load_f16_columns(const uint8_t *src, size_t stride, vf columns[2 * LANES])
{
    __m256i rows[LANES], mixed[LANES];
    UNROLL
    for (size_t r = 0; r < LANES; r++)
        rows[r] = _mm256_loadu_si256((const void *)(src + r * stride));
    UNROLL
    for (size_t round = 0; round < 3; round++) {
        UNROLL
        for (size_t r = 0; r < LANES / 2; r++) {
            mixed[2 * r] = _mm256_unpacklo_epi16(rows[r], rows[r + LANES / 2]);
            mixed[2 * r + 1] = _mm256_unpackhi_epi16(rows[r], rows[r + LANES / 2]);
        }
        UNROLL
        for (size_t r = 0; r < LANES; r++)
            rows[r] = mixed[r];
    }
    UNROLL
    for (size_t c = 0; c < LANES; c++) {
        columns[c] = _mm256_cvtph_ps(_mm256_castsi256_si128(rows[c]));
        columns[c + LANES] = _mm256_cvtph_ps(_mm256_extracti128_si256(rows[c], 1));
    }
}

INLINE vs s_pair(vu first, vu second)
{
    return (vs)_mm256_blend_epi16((__m256i)first, (__m256i)(second << 16), 0xaa);
}

INLINE vs s_min(vs a, vs b)
{
    return (vs)_mm256_min_epi16((__m256i)a, (__m256i)b);
}

INLINE vs s_max(vs a, vs b)
{
    return (vs)_mm256_max_epi16((__m256i)a, (__m256i)b);
}

INLINE vs s_scale(vs a, vs fraction)
{
    return (vs)_mm256_mulhrs_epi16((__m256i)a, (__m256i)fraction);
}

/* The empty statement keeps gcc from regrouping a chain of these until its terms spill. */
INLINE vu s_add_dot(vu sum, vs a, vs b)
{
    sum += (vu)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    __asm__("" : "+x"(sum));
    return sum;
}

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

#endif
