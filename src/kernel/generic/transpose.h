/* Transposes. Elements of 1 and 2 bytes are first swapped inside 32-bit words, so one square of words serves
 * all the small sizes. Strides are in bytes here. */
#ifndef TP_KERNEL_GENERIC_TRANSPOSE_H
#define TP_KERNEL_GENERIC_TRANSPOSE_H

#include "kernel/generic/vector.h"

/* Trades the odd fields of `a` for the even fields of `b`. `even` marks the even fields. */
INLINE void trade_fields(vu *a, vu *b, unsigned bits, uint32_t even)
{
    vu difference = (*a >> bits ^ *b) & even;
    *a ^= difference << bits;
    *b ^= difference;
}

/* A square of elements whose side is one vector. */
INLINE void transpose_tile(size_t size, const uint8_t *src, size_t src_stride, uint8_t *dst,
                           size_t dst_stride)
{
    const size_t per_word = 4 / size;
    vf columns[4][LANES];
    for (size_t k = 0; k < per_word; k++)
        v_load_columns(src + k * src_stride, per_word * src_stride, columns[k]);
    for (size_t c = 0; c < LANES; c++) {
        vu words[4];
        UNROLL
        for (size_t k = 0; k < per_word; k++)
            words[k] = (vu)columns[k][c];
        if (size == 2)
            trade_fields(&words[0], &words[1], 16, 0xffff);
        if (size == 1) {
            trade_fields(&words[0], &words[2], 16, 0xffff);
            trade_fields(&words[1], &words[3], 16, 0xffff);
            trade_fields(&words[0], &words[1], 8, 0xff00ff);
            trade_fields(&words[2], &words[3], 8, 0xff00ff);
        }
        UNROLL
        for (size_t k = 0; k < per_word; k++)
            v_store(dst + (c * per_word + k) * dst_stride, (vf)words[k]);
    }
}

/* Eight rows at a time stay in the cache even when the stride is a power of two. */
INLINE void transpose_elements(size_t size, const uint8_t *src, size_t src_stride, uint8_t *dst,
                               size_t dst_stride, size_t rows, size_t columns)
{
    size_t top = 0;
    for (; top + 8 <= rows; top += 8) {
        for (size_t c = 0; c < columns; c++) {
            UNROLL
            for (size_t r = 0; r < 8; r++)
                memcpy(dst + c * dst_stride + (top + r) * size, src + (top + r) * src_stride + c * size,
                       size);
        }
    }
    for (size_t c = 0; top < rows && c < columns; c++)
        for (size_t r = top; r < rows; r++)
            memcpy(dst + c * dst_stride + r * size, src + r * src_stride + c * size, size);
}

INLINE void transpose(size_t size, const uint8_t *src, size_t src_stride, uint8_t *dst, size_t dst_stride,
                      size_t rows, size_t columns)
{
    const size_t side = sizeof(vf) / size;
    if (size > 4 || rows < side || columns < side) {
        transpose_elements(size, src, src_stride, dst, dst_stride, rows, columns);
        return;
    }
    /* The last tile in each direction steps back to end at the edge. */
    for (size_t top = 0; top < rows; top += side) {
        size_t r = top + side <= rows ? top : rows - side;
        for (size_t left = 0; left < columns; left += side) {
            size_t c = left + side <= columns ? left : columns - side;
            transpose_tile(size, src + r * src_stride + c * size, src_stride, dst + c * dst_stride + r * size,
                           dst_stride);
        }
    }
}

#define DEFINE_TRANSPOSE(size)                                                                     \
    static void transpose_##size(const void *src, size_t src_stride, void *dst, size_t dst_stride, \
                                 size_t rows, size_t columns)                                      \
    {                                                                                              \
        transpose(size, src, (size)*src_stride, dst, (size)*dst_stride, rows, columns);            \
    }

DEFINE_TRANSPOSE(1)
DEFINE_TRANSPOSE(2)
DEFINE_TRANSPOSE(4)
DEFINE_TRANSPOSE(8)
DEFINE_TRANSPOSE(16)

#endif
