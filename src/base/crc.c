#include "base/crc.h"

#include <isa-l/crc.h>

uint32_t tp_crc32(uint32_t crc, const void *data, size_t size)
{
    return crc32_gzip_refl(crc, data, size);
}

uint32_t tp_crc32c(uint32_t crc, const void *data, size_t size)
{
    const size_t most = 1U << 30; /* ISA-L counts in an int */
    for (size_t done = 0, step; done < size; done += step) {
        step = size - done < most ? size - done : most;
        crc = ~crc32_iscsi((unsigned char *)data + done, (int)step, ~crc);
    }
    return crc;
}

/* The product of two polynomials modulo the CRC's. The top bit is x^0. */
static uint32_t multiply(uint32_t a, uint32_t b, uint32_t polynomial)
{
    uint32_t product = 0;
    for (; a; a <<= 1) {
        product ^= (a >> 31) * b;
        b = (b >> 1) ^ (b & 1) * polynomial;
    }
    return product;
}

/* Multiplies by x^(8 * bytes), by repeated squaring of x^8. */
static uint32_t shift(uint32_t crc, uint64_t bytes, uint32_t polynomial)
{
    for (uint32_t power = 0x00800000U; bytes; bytes >>= 1, power = multiply(power, power, polynomial))
        if (bytes & 1)
            crc = multiply(crc, power, polynomial);
    return crc;
}

uint32_t tp_crc32_shift(uint32_t crc, uint64_t bytes_after)
{
    return shift(crc, bytes_after, 0xEDB88320U);
}

uint32_t tp_crc32c_shift(uint32_t crc, uint64_t bytes_after)
{
    return shift(crc, bytes_after, 0x82F63B78U);
}
