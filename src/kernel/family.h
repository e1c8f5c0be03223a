/* What a file of families/ includes first. Such a file is compiled once for each level, which TP_LEVEL names,
 * over that level's primitives. */
#ifndef TP_KERNEL_FAMILY_H
#define TP_KERNEL_FAMILY_H

#if defined(TP_LEVEL_avx2)
#include "kernel/x86/avx2.h"
#elif defined(TP_LEVEL_avx512)
#include "kernel/x86/avx512.h"
#elif defined(TP_LEVEL_neon)
#include "kernel/arm/neon.h"
#else
#include "kernel/portable.h"
#endif

#include "kernel/generic/vector.h"

#define TP_JOIN_LEVEL(name, level) tp_add_##name##_##level
#define TP_AT_LEVEL(name, level) TP_JOIN_LEVEL(name, level)

/* Opens the function that puts the family's kernels into the table. kernels.c lists these. */
#define TP_FAMILY(name, table)               \
    void TP_AT_LEVEL(name, TP_LEVEL)(table); \
    void TP_AT_LEVEL(name, TP_LEVEL)(table)

#endif
