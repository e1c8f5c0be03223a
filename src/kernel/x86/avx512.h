/* The vector primitives of kernel/portable.h in AVX-512 F, BW, DQ and VL. */
#ifndef TP_KERNEL_X86_AVX512_H
#define TP_KERNEL_X86_AVX512_H

#define LANES 16

#include <immintrin.h>

#include "kernel/generic/types.h"

typedef __mmask16 vmask;

INLINE vmask v_less(vf a, vf b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}

INLINE vf v_select(vmask mask, vf yes, vf no)
{
    return _mm512_mask_blend_ps(mask, no, yes);
}

INLINE vf v_min(vf a, vf b)
{
    return _mm512_min_ps(a, b);
}

INLINE vf v_max(vf a, vf b)
{
    return _mm512_max_ps(a, b);
}

INLINE vu v_min_unsigned(vu a, vu b)
{
    return (vu)_mm512_min_epu32((__m512i)a, (__m512i)b);
}

INLINE vi v_min_signed(vi a, vi b)
{
    return (vi)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

INLINE vf v_fma(vf a, vf b, vf c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vf v_sqrt(vf a)
{
    return _mm512_sqrt_ps(a);
}

INLINE vu v_truncate(vf a)
{
    return (vu)_mm512_cvttps_epi32(a);
}

INLINE vf v_lookup(const float table[16], vu index)
{
    return _mm512_permutexvar_ps((__m512i)index, _mm512_loadu_ps(table));
}

INLINE vu v_load_u8(const uint8_t *src)
{
    return (vu)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)src));
}

INLINE void v_store_u8(uint8_t *dst, vu a)
{
    _mm_storeu_si128((void *)dst, _mm512_cvtepi32_epi8((__m512i)a));
}

INLINE __m256i load_256(const uint8_t *src)
{
    return _mm256_loadu_si256((const void *)src);
}

INLINE vu v_load_u16(const uint8_t *src)
{
    return (vu)_mm512_cvtepu16_epi32(load_256(src));
}

INLINE void v_store_u16(uint8_t *dst, vu a)
{
    _mm256_storeu_si256((void *)dst, _mm512_cvtepi32_epi16((__m512i)a));
}

INLINE float half_to_float(uint16_t half)
{
    return _cvtsh_ss(half);
}

INLINE vf v_load_f16(const uint8_t *src)
{
    return _mm512_cvtph_ps(load_256(src));
}

INLINE void v_store_f16(uint8_t *dst, vf a)
{
    _mm256_storeu_si256((void *)dst, _mm512_maskz_cvtps_ph(0xffff, a, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void v_load_columns(const void *src, size_t stride, vf columns[LANES])
{
    const __m512i even_quarters = _mm512_setr_epi32(0, 1, 2, 3, 16, 17, 18, 19, 8, 9, 10, 11, 24, 25, 26, 27);
    const __m512i odd_quarters = _mm512_add_epi32(even_quarters, _mm512_set1_epi32(4));
    UNROLL
    for (size_t c = 0; c < LANES; c += 8) {
        /* Loading rows r and r + 8 side by side takes one of the four steps off the shuffle unit. */
        vf rows[8], squares[8];
        UNROLL
        for (size_t r = 0; r < 8; r++) {
            const uint8_t *row = (const uint8_t *)src + r * stride + 4 * c;
            rows[r] =
                (vf)_mm512_inserti64x4(_mm512_castsi256_si512(load_256(row)), load_256(row + 8 * stride), 1);
        }
        UNROLL
        for (size_t r = 0; r < 8; r += 4) {
            vf low01 = _mm512_unpacklo_ps(rows[r], rows[r + 1]),
               low23 = _mm512_unpacklo_ps(rows[r + 2], rows[r + 3]);
            vf high01 = _mm512_unpackhi_ps(rows[r], rows[r + 1]),
               high23 = _mm512_unpackhi_ps(rows[r + 2], rows[r + 3]);
            squares[r] = _mm512_shuffle_ps(low01, low23, 0x44);
            squares[r + 1] = _mm512_shuffle_ps(low01, low23, 0xee);
            squares[r + 2] = _mm512_shuffle_ps(high01, high23, 0x44);
            squares[r + 3] = _mm512_shuffle_ps(high01, high23, 0xee);
        }
        UNROLL
        for (size_t i = 0; i < 4; i++) {
            columns[c + i] = _mm512_permutex2var_ps(squares[i], even_quarters, squares[i + 4]);
            columns[c + i + 4] = _mm512_permutex2var_ps(squares[i], odd_quarters, squares[i + 4]);
        }
    }
}

INLINE vs s_pair(vu first, vu second)
{
    return (vs)((first & 0xffff) | second << 16);
}

INLINE void s_widen_f16(vs pairs, vf *first, vf *second)
{
    const vs apart = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                      1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    __m512i halves = _mm512_permutexvar_epi16((__m512i)apart, (__m512i)pairs);
    *first = _mm512_cvtph_ps(_mm512_castsi512_si256(halves));
    *second = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1));
}

INLINE vs s_min(vs a, vs b)
{
    return (vs)_mm512_min_epi16((__m512i)a, (__m512i)b);
}

INLINE vs s_max(vs a, vs b)
{
    return (vs)_mm512_max_epi16((__m512i)a, (__m512i)b);
}

INLINE vs s_scale(vs a, vs fraction)
{
    return (vs)_mm512_mulhrs_epi16((__m512i)a, (__m512i)fraction);
}

INLINE vu s_add_dot(vu sum, vs a, vs b)
{
    return sum + (vu)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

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

#endif
