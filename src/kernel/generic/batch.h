/* The frame of every block encoder. LANES blocks are transposed so that each lane owns one block; choosing
 * scales, rounding and packing bits then need no operation across lanes and no branch on the data, and the
 * bytes cannot depend on the width of the vector. */
#ifndef TP_KERNEL_GENERIC_BATCH_H
#define TP_KERNEL_GENERIC_BATCH_H

#include "kernel/encode.h"
#include "kernel/generic/layouts.h"
#include "kernel/generic/vector.h"

enum {
    MAX_BLOCK_WORDS = 64
};
_Static_assert(MAX_BLOCK_WORDS * 4 >= MAX_BLOCK_BYTES && MAX_BLOCK_WORDS % LANES == 0,
               "whole squares of words");

typedef struct batch {
    vf x[MAX_BLOCK_LENGTH];
    vu quads[MAX_BLOCK_LENGTH / 4]; /* the codes, a byte each and four to a word */
    vu words[MAX_BLOCK_WORDS];      /* the encoded blocks */
    const float *importance;        /* NULL, or LANES blocks, not transposed */
    vf signal, noise;               /* of each block, as in tp_error_sums; only some encoders set them */
} batch;

/* Transposes `count` values from each of LANES blocks of `length`. */
static void load_lanes(const float *src, size_t length, size_t count, vf *dst)
{
    for (size_t i = 0; i < count; i += LANES)
        v_load_columns(src + i, length * sizeof *src, dst + i);
}

/* The same for whole blocks of F32, F16 or BF16. */
static inline void load_values(const uint8_t *src, tp_type stored, size_t length, vf *dst)
{
    if (stored == TP_TYPE_F16)
        for (size_t i = 0; i < length; i += 2 * LANES)
            v_load_f16_columns(src + 2 * i, 2 * length, dst + i);
    else if (stored == TP_TYPE_BF16)
        for (size_t i = 0; i < length; i += 2 * LANES)
            v_load_bf16_columns(src + 2 * i, 2 * length, dst + i);
    else
        load_lanes((const void *)src, length, length, dst);
}

/* The low bytes of four codes. */
INLINE vu make_quad(const vu codes[4])
{
    return (codes[0] & 0xff) | (codes[1] << 8 & 0xff00) | (codes[2] << 16 & 0xff0000) | codes[3] << 24;
}

/* Sets bits of the blocks, from byte `at` on. */
INLINE void put_bits(batch *b, size_t at, vu bits)
{
    b->words[at / 4] |= bits << (at % 4 * 8);
    if (at % 4)
        b->words[at / 4 + 1] |= bits >> (32 - at % 4 * 8);
}

INLINE void put_half(batch *b, size_t at, vf value)
{
    put_bits(b, at, v_half_bits(value));
}

/* Stores bits `from` and up of `count` bytes. */
INLINE void put_plane(batch *b, plane p, const vu *quads, size_t count, unsigned from)
{
    const uint32_t mask = (1U << p.bits) - 1;
    if (p.run == 1) {
        /* The product gathers the fields of four bytes at the top of the word. */
        const uint32_t gather =
            1U << (32 - 4 * p.bits) | 1U << (24 - 3 * p.bits) | 1U << (16 - 2 * p.bits) | 1U << (8 - p.bits);
        vu word = {0};
        UNROLL
        for (size_t i = 0; i < count; i += 4) {
            vu fields = quads[i / 4] >> from & mask * 0x01010101;
            if (p.bits == 4) { /* too wide to gather without carries */
                fields = (fields | fields >> 4) & 0xff00ff;
                word |= ((fields | fields >> 8) & 0xffff) << (i * p.bits);
            } else {
                word |= fields * gather >> (32 - 4 * p.bits) << (i * p.bits);
            }
        }
        put_bits(b, p.at, word);
        return;
    }
    const size_t layers = 8 / p.bits;
    for (size_t first = 0; first < count; first += layers * p.run) {
        UNROLL
        for (size_t k = 0; k < p.run; k += 4) {
            vu word = {0};
            UNROLL
            for (size_t layer = 0; layer < layers; layer++)
                word |= (quads[(first + layer * p.run + k) / 4] >> from & mask * 0x01010101)
                        << (layer * p.bits);
            put_bits(b, p.at + 4 * (first / layers / 4) + k, word ^ (p.bits == 8 ? 0x80808080 : 0));
        }
    }
}

INLINE void put_field(batch *b, field f, const vu *quads, size_t count)
{
    put_plane(b, f.low, quads, count, 0);
    if (f.high.bits)
        put_plane(b, f.high, quads, count, f.low.bits);
}

INLINE void put_codes(batch *b, const layout *type)
{
    put_field(b, type->code, b->quads, type->length);
}

INLINE void store_blocks(const layout *type, const batch *b, uint8_t *dst)
{
    UNROLL
    for (size_t at = 0; at < type->bytes; at += sizeof(vf)) {
        size_t size = type->bytes - at < sizeof(vf) ? type->bytes - at : sizeof(vf);
        vf pieces[LANES];
        v_load_columns(b->words + at / 4, sizeof(vu), pieces);
        for (size_t lane = 0; lane < LANES; lane++)
            memcpy(dst + lane * type->bytes + at, &pieces[lane], size);
    }
}

typedef void (*batch_encoder)(batch *b, const layout *type);

/* Copies the last blocks of a row, and fills the lanes that are left with zeros. */
static const void *pad_lanes(const void *src, size_t size, void *padded, size_t padded_size)
{
    memcpy(padded, src, size);
    memset((char *)padded + size, 0, padded_size - size);
    return padded;
}

/* Block after block, so that the order does not depend on the number of lanes. Padding adds zeros. */
INLINE void add_block_errors(const batch *b, tp_error_sums *sums)
{
    tp_error_sums total = *sums;
    for (size_t lane = 0; lane < LANES; lane++)
        total = (tp_error_sums){total.signal + b->signal[lane], total.noise + b->noise[lane]};
    *sums = total;
}

/* `src` holds F32, F16 or BF16. `sums` may be NULL. */
INLINE void encode_and_measure(const layout *type, batch_encoder encode, const void *src, tp_type stored,
                               const float *importance, uint8_t *dst, size_t count, tp_error_sums *sums)
{
    const size_t step = LANES * type->length, size = stored == TP_TYPE_F32 ? 4 : 2;
    batch b;
    float padded[LANES * MAX_BLOCK_LENGTH];
    uint8_t last[LANES * MAX_BLOCK_BYTES];
    const size_t words = (type->bytes + 3) / 4;
    for (size_t i = words; i % LANES; i++) /* the rest of the last square that store_blocks() transposes */
        b.words[i] = (vu){0};
    for (size_t at = 0; at < count; at += step, dst += LANES * type->bytes) {
        bool whole = count - at >= step;
        const char *values = (const char *)src + at * size;
        load_values(whole ? values : pad_lanes(values, (count - at) * size, padded, step * size), stored,
                    type->length, b.x);
        b.importance =
            !importance ? NULL
            : whole     ? importance + at
                    : pad_lanes(importance + at, (count - at) * sizeof(float), padded, step * sizeof(float));
#pragma GCC unroll 64 /* a loop would become a string instruction, which is slow to start */
        for (size_t i = 0; i < words; i++)
            b.words[i] = (vu){0};
        encode(&b, type);
        if (sums)
            add_block_errors(&b, sums);
        store_blocks(type, &b, whole ? dst : last);
        if (!whole) {
            memcpy(dst, last, (count - at) / type->length * type->bytes);
            break;
        }
    }
}

INLINE void encode_blocks(const layout *type, batch_encoder encode, const float *src, const float *importance,
                          uint8_t *dst, size_t count)
{
    encode_and_measure(type, encode, src, TP_TYPE_F32, importance, dst, count, NULL);
}

INLINE vf largest_magnitude(const vf *x, size_t count)
{
    vf largest[4] = {{0}};
    for (size_t i = 0; i < count; i += 4) {
        UNROLL
        for (size_t k = 0; k < 4; k++)
            largest[k] = v_max(v_abs(x[i + k]), largest[k]);
    }
    return v_max(v_max(largest[0], largest[1]), v_max(largest[2], largest[3]));
}

typedef struct extent {
    vf low, high;
} extent;

/* NaN is passed over, and of equal values (0 and -0) the first is kept. */
INLINE extent find_extent(const vf *x, size_t count)
{
    extent e = {v_set(INFINITY), v_set(-INFINITY)};
    UNROLL
    for (size_t i = 0; i < count; i++) {
        e.low = v_min(x[i], e.low);
        e.high = v_max(x[i], e.high);
    }
    return e;
}

#endif
