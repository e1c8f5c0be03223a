/* What the kernels work on for formats that keep their scales apart from their codes, as ONNX does. */
#ifndef TP_KERNEL_CHANNELS_H
#define TP_KERNEL_CHANNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TP_STRIP_WIDTH = 16 /* channels that are encoded side by side */
};

/* A value is (code - zero point) * scale. */
typedef enum tp_strip_grid {
    TP_GRID_I8,          /* -127 to 127; the zero point is 0 */
    TP_GRID_U8,          /* each block has its own zero point */
    TP_GRID_U4_CENTERED, /* the zero point is 8, and a scale may be negative */
    TP_GRID_U4,
    TP_GRID_I7, /* -64 to 64, so that two products with unsigned bytes add up within 16 bits */
    TP_GRID_COUNT
} tp_strip_grid;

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

static inline bool tp_grid_has_nibbles(tp_strip_grid grid)
{
    return grid == TP_GRID_U4_CENTERED || grid == TP_GRID_U4;
}

static inline bool tp_grid_is_signed(tp_strip_grid grid)
{
    return grid == TP_GRID_I8 || grid == TP_GRID_I7;
}

static inline bool tp_grid_has_zero_points(tp_strip_grid grid)
{
    return grid == TP_GRID_U8 || grid == TP_GRID_U4;
}

#endif
