#include "kernel/kernels.h"

#include <pthread.h>

/* The files of families/, and what each is handed. */
#define FAMILIES(X, level)                                               \
    X(rows, level, tp_kernels *, kernels)                                \
    X(block_encoders, level, tp_encode_fn *, kernels->encode)            \
    X(k_encoders, level, tp_kernels *, kernels)                          \
    X(block_rounders, level, tp_kernels *, kernels)                      \
    X(grid_decoders, level, tp_decode_fn *, kernels->decode)             \
    X(grid_encoders, level, tp_encode_fn *, kernels->encode)             \
    X(grid_rounders, level, tp_rounder *, kernels->rounders)             \
    X(nvfp4_q1_0, level, tp_kernels *, kernels)                          \
    X(channels, level, tp_kernels *, kernels)                            \
    X(groups, level, const struct tp_group_kernels **, &kernels->groups) \
    X(low_rank, level, tp_kernels *, kernels)                            \
    X(matrix, level, tp_kernels *, kernels)                              \
    X(statistics, level, tp_kernels *, kernels)

#define DECLARE(name, level, type, table) void tp_add_##name##_##level(type);
#define CALL(name, level, type, table) tp_add_##name##_##level(table);
#define DEFINE_LEVEL(level)                      \
    FAMILIES(DECLARE, level)                     \
    static void add_##level(tp_kernels *kernels) \
    {                                            \
        FAMILIES(CALL, level)                    \
    }

DEFINE_LEVEL(c)
#if defined(__x86_64__)
DEFINE_LEVEL(avx2)
DEFINE_LEVEL(avx512)
static void (*const add_level[])(tp_kernels *) = {add_c, add_avx2, add_avx512};
#elif defined(__aarch64__)
DEFINE_LEVEL(neon)
static void (*const add_level[])(tp_kernels *) = {add_c, add_neon};
#else
static void (*const add_level[])(tp_kernels *) = {add_c};
#endif

void tp_kernels_init(tp_kernels *kernels, tp_cpu_level level)
{
    *kernels = (tp_kernels){0};
    tp_kernels_add_scalar_casts(kernels);
    tp_kernels_add_legacy_decoders(kernels);
    add_level[level](kernels);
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
