/* AVX-512 in terms of AVX2, so that checkasm tests those kernels on a machine that lacks it. The compiler
 * reads this before each of them. */
#ifndef EMULATED_AVX512_H
#define EMULATED_AVX512_H

#pragma GCC system_header

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* The conversions that SIMDe 0.7 lacks, a half at a time. */
#define LOW_HALF(a) simde_mm512_castsi512_si256((__m512i)(a))
#define HIGH_HALF(a) simde_mm512_extracti64x4_epi64((__m512i)(a), 1)
#define JOIN(low, high) \
    simde_mm512_inserti64x4(simde_mm512_castsi256_si512((__m256i)(low)), (__m256i)(high), 1)
#define WIDEN(convert, a) JOIN(convert(_mm256_castsi256_si128(a)), convert(_mm256_extracti128_si256(a, 1)))
#define NARROW(element, a)                                             \
    __builtin_convertvector((int __attribute__((vector_size(64))))(a), \
                            element __attribute__((vector_size(16 * sizeof(element)))))

#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtepi32_epi16
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_pd
#undef _mm512_cvttps_epi32
#undef _mm512_maskz_cvtps_ph

#define _mm512_cvtepi32_epi8(a) ((__m128i)NARROW(char, a))
#define _mm512_cvtepi32_epi16(a) ((__m256i)NARROW(short, a))
#define _mm512_cvtepu8_epi32(a) JOIN(_mm256_cvtepu8_epi32(a), _mm256_cvtepu8_epi32(_mm_srli_si128(a, 8)))
#define _mm512_cvtepu16_epi32(a) WIDEN(_mm256_cvtepu16_epi32, a)
#define _mm512_cvtph_ps(a) ((__m512)WIDEN(_mm256_cvtph_ps, a))
#define _mm512_cvtps_pd(a) \
    ((__m512d)JOIN(_mm256_cvtps_pd(_mm256_castps256_ps128(a)), _mm256_cvtps_pd(_mm256_extractf128_ps(a, 1))))
#define _mm512_cvttps_epi32(a) \
    JOIN(_mm256_cvttps_epi32((__m256)LOW_HALF(a)), _mm256_cvttps_epi32((__m256)HIGH_HALF(a)))
#define _mm512_maskz_cvtps_ph(all, a, mode) \
    _mm256_set_m128i(_mm256_cvtps_ph((__m256)HIGH_HALF(a), mode), _mm256_cvtps_ph((__m256)LOW_HALF(a), mode))

/* Its alias of this one takes too many arguments. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16(a, b) simde_mm512_madd_epi16(a, b)

#endif
