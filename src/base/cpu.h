/* What the processor offers. */
#ifndef TP_BASE_CPU_H
#define TP_BASE_CPU_H

#include <stdbool.h>

/* The levels of the processor family that we are built for. */
typedef enum tp_cpu_level {
    TP_CPU_C,
#if defined(__x86_64__)
    TP_CPU_AVX2,   /* with FMA and F16C */
    TP_CPU_AVX512, /* F, BW, DQ and VL */
#elif defined(__aarch64__)
    TP_CPU_NEON,
#endif
    TP_CPU_LEVEL_COUNT
} tp_cpu_level;

/* The best level of this machine. Every lower one works too. */
tp_cpu_level tp_cpu_detect(void);

/* The level to use: the machine's, capped by TENSORPRESS_CPU. */
tp_cpu_level tp_cpu_choose(void);

const char *tp_cpu_level_name(tp_cpu_level level);

/* Cores that this process may run on, or fewer under a cgroup's quota. */
unsigned tp_cpu_count(void);

#endif
