/* The vector primitives of kernel/portable.h in NEON, for little-endian AArch64. */
#ifndef TP_KERNEL_ARM_NEON_H
#define TP_KERNEL_ARM_NEON_H

#define LANES 4

#include <arm_neon.h>

#include "kernel/generic/types.h"

typedef uint32x4_t vmask;

INLINE vmask v_less(vf a, vf b)
{
    return vcltq_f32(a, b);
}

INLINE vf v_select(vmask mask, vf yes, vf no)
{
    return vbslq_f32(mask, yes, no);
}

/* FMIN and FMINNM order the two zeros, and neither gives `b` for a NaN on both sides. */
INLINE vf v_min(vf a, vf b)
{
    return v_select(v_less(a, b), a, b);
}

INLINE vf v_max(vf a, vf b)
{
    return v_select(v_less(b, a), a, b);
}

/* Neither difference shows within the terms of v_clamp(), and this is half the work. */
#define HAS_OWN_CLAMP
INLINE vf v_clamp(vf a, vf low, vf high)
{
    return vminq_f32(vmaxnmq_f32(a, low), high);
}

INLINE vu v_min_unsigned(vu a, vu b)
{
    return vminq_u32(a, b);
}

INLINE vi v_min_signed(vi a, vi b)
{
    return vminq_s32(a, b);
}

INLINE vf v_fma(vf a, vf b, vf c)
{
    return vfmaq_f32(c, a, b);
}

INLINE vf v_sqrt(vf a)
{
    return vsqrtq_f32(a);
}

/* The instruction alone would saturate, and turn NaN into 0. */
INLINE vu v_truncate(vf a)
{
    return vbslq_u32(vcaltq_f32(a, vdupq_n_f32(0x1p31F)), (vu)vcvtq_s32_f32(a), vdupq_n_u32(1U << 31));
}

INLINE vf v_lookup(const float table[16], vu index)
{
    const uint8_t *bytes = (const uint8_t *)table;
    uint8x16x4_t entries = {
        {vld1q_u8(bytes), vld1q_u8(bytes + 16), vld1q_u8(bytes + 32), vld1q_u8(bytes + 48)}};
    return (vf)vqtbl4q_u8(entries, (uint8x16_t)((index & 15) * 0x04040404 + 0x03020100));
}

INLINE vu v_load_u8(const uint8_t *src)
{
    uint32_t word;
    memcpy(&word, src, sizeof word);
    return vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(vdup_n_u32(word)))));
}

INLINE void v_store_u8(uint8_t *dst, vu a)
{
    uint16x4_t halves = vmovn_u32(a);
    uint32_t word = vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(halves, halves))), 0);
    memcpy(dst, &word, sizeof word);
}

INLINE vu v_load_u16(const uint8_t *src)
{
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(src)));
}

INLINE void v_store_u16(uint8_t *dst, vu a)
{
    uint8x8_t bytes = vreinterpret_u8_u16(vmovn_u32(a));
    vst1_u8(dst, bytes);
}

INLINE float half_to_float(uint16_t half)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(half)))[0];
}

INLINE vf v_load_f16(const uint8_t *src)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(src)));
}

INLINE void v_store_f16(uint8_t *dst, vf a)
{
    uint8x8_t bytes = vreinterpret_u8_f16(vcvt_f16_f32(a));
    vst1_u8(dst, bytes);
}

INLINE void v_load_columns(const void *src, size_t stride, vf columns[LANES])
{
    vf rows[LANES];
    UNROLL
    for (size_t r = 0; r < LANES; r++)
        rows[r] = (vf)vld1q_u8((const uint8_t *)src + r * stride);
    vf low02 = vzip1q_f32(rows[0], rows[2]), high02 = vzip2q_f32(rows[0], rows[2]);
    vf low13 = vzip1q_f32(rows[1], rows[3]), high13 = vzip2q_f32(rows[1], rows[3]);
    columns[0] = vzip1q_f32(low02, low13);
    columns[1] = vzip2q_f32(low02, low13);
    columns[2] = vzip1q_f32(high02, high13);
    columns[3] = vzip2q_f32(high02, high13);
}

INLINE vs s_pair(vu first, vu second)
{
    return (vs)vsliq_n_u32(first, second, 16);
}

INLINE void s_widen_f16(vs pairs, vf *first, vf *second)
{
    *first = vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((vu)pairs)));
    *second = vcvt_f32_f16(vreinterpret_f16_u16(vshrn_n_u32((vu)pairs, 16)));
}

INLINE vs s_min(vs a, vs b)
{
    return vminq_s16(a, b);
}

INLINE vs s_max(vs a, vs b)
{
    return vmaxq_s16(a, b);
}

INLINE vs s_scale(vs a, vs fraction)
{
    return vqrdmulhq_s16(a, fraction);
}

INLINE vu s_add_dot(vu sum, vs a, vs b)
{
    return sum + (vu)vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
}

INLINE wf w_load(const float *src)
{
    return vcvt_f64_f32(vld1_f32(src));
}

INLINE wf w_min(wf a, wf b)
{
    return vbslq_f64(vcltq_f64(a, b), a, b);
}

INLINE wf w_max(wf a, wf b)
{
    return vbslq_f64(vcltq_f64(b, a), a, b);
}

#endif
