/* Vectors of LANES 32-bit elements. The header of an instruction set defines LANES, includes this file and
 * adds its primitives; the other files of this folder are written over those. */
#ifndef TP_KERNEL_GENERIC_TYPES_H
#define TP_KERNEL_GENERIC_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef int16_t vs __attribute__((vector_size(4 * LANES))); /* a pair of shorts in each lane */
typedef double wf __attribute__((vector_size(4 * LANES)));

/* Layouts and callbacks are passed as arguments and must become constants in the caller. */
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLL _Pragma("GCC unroll 16")

/* For the long bodies of the searches: only worth its code where each primitive is one instruction. */
#if LANES > 4 && !defined(EMULATED_AVX512_H)
#define UNROLL_SEARCH UNROLL
#else
#define UNROLL_SEARCH
#endif

#endif
