/* Kernels for formats that keep their scales apart from their codes, as ONNX does. As with kernels.h, every
 * level gives the same bits. */
#ifndef TP_KERNEL_CHANNELS_H
#define TP_KERNEL_CHANNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cpu.h"

enum {
    TP_STRIP_WIDTH = 16 /* channels that are encoded side by side */
};

/* A value is (code - zero point) * scale. */
typedef enum tp_grid {
    TP_GRID_I8,          /* -127 to 127; the zero point is 0 */
    TP_GRID_U8,          /* each block has its own zero point */
    TP_GRID_U4_CENTERED, /* the zero point is 8, and a scale may be negative */
    TP_GRID_U4,
    TP_GRID_COUNT
} tp_grid;

/* One block of each of TP_STRIP_WIDTH channels. */
typedef struct tp_strip {
    const float *values; /* [length, TP_STRIP_WIDTH]; what NaN or infinity becomes means nothing */
    size_t length;       /* a multiple of 8 for 4 bits */
    bool half_scales;    /* choose scales that F16 can hold */
    float *decoded;      /* gets what the codes stand for, laid out as `values` */
    /* Row k has a byte for each channel. With 4 bits it has a word for each, which holds codes 8k to 8k + 7
     * from the low end. */
    uint8_t *codes;
    size_t row_bytes;
    float *scales;        /* [TP_STRIP_WIDTH] */
    uint8_t *zero_points; /* [TP_STRIP_WIDTH] */
    float *drift;         /* [TP_STRIP_WIDTH]: the sum of each channel's errors so far, which is updated */
} tp_strip;

typedef struct tp_channel_kernels {
    void (*encode[TP_GRID_COUNT])(const tp_strip *strip);

    /* Moves finite values that F16 would turn into infinity or zero to the nearest that it holds, and tells
     * whether any was too large. `count` is a multiple of TP_STRIP_WIDTH. */
    bool (*clamp_to_half)(float *values, size_t count);
} tp_channel_kernels;

extern const tp_channel_kernels tp_channels_c, tp_channels_avx2, tp_channels_avx512, tp_channels_neon;

const tp_channel_kernels *tp_channels_for(tp_cpu_level level);

/* The kernels for tp_cpu_choose(). */
const tp_channel_kernels *tp_channels_get(void);

static inline bool tp_grid_has_nibbles(tp_grid grid)
{
    return grid == TP_GRID_U4_CENTERED || grid == TP_GRID_U4;
}

static inline bool tp_grid_has_zero_points(tp_grid grid)
{
    return grid == TP_GRID_U8 || grid == TP_GRID_U4;
}

#endif
