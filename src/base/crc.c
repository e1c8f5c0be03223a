#include "base/crc.h"

#include <isa-l/crc.h>

uint32_t tp_crc32(uint32_t crc, const void *data, size_t size)
{
    return crc32_gzip_refl(crc, data, size);
}

/* The product of two polynomials modulo the CRC's. The top bit is x^0. */
static uint32_t multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;
    for (; a; a <<= 1) {
        product ^= (a >> 31) * b;
        b = (b >> 1) ^ (b & 1) * 0xEDB88320U;
    }
    return product;
}

uint32_t tp_crc32_shift(uint32_t crc, uint64_t bytes_after)
{
    /* Multiplies by x^(8 * bytes_after), by repeated squaring of x^8. */
    for (uint32_t power = 0x00800000U; bytes_after; bytes_after >>= 1, power = multiply(power, power))
        if (bytes_after & 1)
            crc = multiply(crc, power);
    return crc;
}
