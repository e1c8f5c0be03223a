#include "fingerprint.h"

#define K0 UINT64_C(0xC3A5C85C97CB3127)
#define K1 UINT64_C(0xB492B66FBE98F273)
#define K2 UINT64_C(0x9AE16A3B2F90404F)

typedef struct pair {
    uint64_t first, second;
} pair;

/* What a string of more than 64 bytes carries from one block to the next. */
typedef struct state {
    uint64_t x, y, z;
    pair v, w;
} state;

static uint64_t u32_at(const uint8_t *s)
{
    return s[0] | (uint32_t)s[1] << 8 | (uint32_t)s[2] << 16 | (uint32_t)s[3] << 24;
}

static uint64_t u64_at(const uint8_t *s)
{
    return u32_at(s) | u32_at(s + 4) << 32;
}

static uint64_t rotate(uint64_t value, unsigned bits)
{
    return value >> bits | value << (64 - bits);
}

static uint64_t fold(uint64_t value)
{
    return value ^ value >> 47;
}

static uint64_t mix(uint64_t u, uint64_t v, uint64_t m)
{
    return fold((v ^ fold((u ^ v) * m)) * m) * m;
}

static uint64_t up_to_16(const uint8_t *s, size_t n)
{
    uint64_t m = K2 + 2 * n;
    if (n == 0)
        return K2;
    if (n < 4)
        return fold((s[0] + UINT64_C(256) * s[n / 2]) * K2 ^ (n + UINT64_C(4) * s[n - 1]) * K0) * K2;
    if (n < 8)
        return mix(n + 8 * u32_at(s), u32_at(s + n - 4), m);
    uint64_t a = u64_at(s) + K2, b = u64_at(s + n - 8);
    return mix(rotate(b, 37) * m + a, (rotate(a, 25) + b) * m, m);
}

static uint64_t up_to_64(const uint8_t *s, size_t n)
{
    uint64_t m = K2 + 2 * n;
    uint64_t a = u64_at(s) * (n <= 32 ? K1 : K2), b = u64_at(s + 8), c = u64_at(s + n - 8) * m;
    uint64_t y = rotate(a + b, 43) + rotate(c, 30) + u64_at(s + n - 16) * K2;
    uint64_t z = mix(y, a + rotate(b + K2, 18) + c, m);
    if (n <= 32)
        return z;
    uint64_t e = u64_at(s + 16) * m, f = u64_at(s + 24), g = (y + u64_at(s + n - 32)) * m;
    return mix(rotate(e + f, 43) + rotate(g, 30) + (z + u64_at(s + n - 24)) * m, e + rotate(f + a, 18) + g,
               m);
}

static pair mix_32_bytes(const uint8_t *s, uint64_t a, uint64_t b)
{
    uint64_t c = a + u64_at(s), e = c + u64_at(s + 8) + u64_at(s + 16), last = u64_at(s + 24);
    return (pair){e + last, rotate(b + c + last, 21) + rotate(e, 44) + c};
}

static state mix_block(state h, const uint8_t *s, uint64_t m, uint64_t weight)
{
    uint64_t x = rotate(h.x + h.y + h.v.first + u64_at(s + 8), 37) * m ^ h.w.second * weight;
    uint64_t y = rotate(h.y + h.v.second + u64_at(s + 48), 42) * m + h.v.first * weight + u64_at(s + 40);
    uint64_t z = rotate(h.z + h.w.first, 33) * m;
    return (state){.x = z,
                   .y = y,
                   .z = x,
                   .v = mix_32_bytes(s, h.v.second * m, x + h.w.first),
                   .w = mix_32_bytes(s + 32, z + h.w.second, y + u64_at(s + 16))};
}

static uint64_t over_64(const uint8_t *s, size_t n)
{
    state h = {.x = 81 * K2 + u64_at(s), .y = 81 * K1 + 113};
    h.z = fold(h.y * K2 + 113) * K2;
    for (size_t block = 0; block < (n - 1) / 64; block++)
        h = mix_block(h, s + 64 * block, K1, 1);
    uint64_t m = K1 + 2 * (h.z % 256);
    h.w.first += (n - 1) % 64;
    h.v.first += h.w.first;
    h.w.first += h.v.first;
    h = mix_block(h, s + n - 64, m, 9);
    return mix(mix(h.v.first, h.w.first, m) + fold(h.y) * K0 + h.z, mix(h.v.second, h.w.second, m) + h.x, m);
}

uint64_t kp_fingerprint(const uint8_t *bytes, size_t length)
{
    return length <= 16   ? up_to_16(bytes, length)
           : length <= 64 ? up_to_64(bytes, length)
                          : over_64(bytes, length);
}
