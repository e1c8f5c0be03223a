/* Kernels for the formats of servers, in which a group of a row's values shares a scale that is stored apart.
 * Choosing the scales and rounding to them are two steps, so that error feedback fits in between. */
#ifndef TP_KERNEL_GROUPS_H
#define TP_KERNEL_GROUPS_H

#include "kernel/channels.h"
#include "kernel/rounder.h"
#include "tensorpress/type.h"

typedef enum tp_code_kind {
    TP_CODE_CENTERED,   /* (code - 2^(bits - 1)) * step, where a step may be negative */
    TP_CODE_INT8,       /* a two's complement byte * step */
    TP_CODE_ZERO_POINT, /* (code - offset) * step */
    TP_CODE_BIASED,     /* code * step + offset */
    TP_CODE_E4M3,       /* an 8-bit float * step */
    TP_CODE_E2M1,       /* a 4-bit float * step */
    TP_CODE_KIND_COUNT
} tp_code_kind;

typedef struct tp_code {
    tp_code_kind kind;
    unsigned bits;
    tp_type scale_type;  /* F32, F16, BF16, F8_E4M3 or F8_E8M0; also that of a bias */
    bool also_fits_bf16; /* F16 scales, which a loader may cast to BF16 */
    float unit;          /* of F8_E4M3 scales: a power of two, and step = scale * unit */
} tp_code;

typedef struct tp_strip_scales {
    float steps[TP_STRIP_WIDTH], offsets[TP_STRIP_WIDTH];
} tp_strip_scales;

/* A rounder's state for one group of TP_STRIP_WIDTH rows. */
typedef struct tp_group_aims {
    tp_strip_scales scales;
    tp_code code;
    size_t length;
    _Alignas(64) float aims[]; /* [length, TP_STRIP_WIDTH]: what to round in place of each value */
} tp_group_aims;

typedef struct tp_group_kernels {
    /* Chooses the scales of TP_STRIP_WIDTH groups, whose `values` are [length, TP_STRIP_WIDTH]. They can be
     * stored exactly, and no step is 0. `weights` is NULL, or [length] and at most 1. */
    void (*fit)(const tp_code *code, const float *values, size_t length, const float *weights,
                tp_strip_scales *scales);

    /* Rounds `count` values in groups of `length`, a multiple of TP_STRIP_WIDTH, to a byte each. What NaN or
     * infinity becomes means nothing. */
    void (*round)(const tp_code *code, const float *values, size_t count, size_t length, const float *steps,
                  const float *offsets, uint8_t *codes, float *decoded);

    /* tp_rounder.round_group for a tp_group_aims, and groups of one column. */
    void (*aim)(void *state, const tp_column_group *column);
} tp_group_kernels;

#endif
