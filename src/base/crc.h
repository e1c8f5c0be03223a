/* zlib's CRC-32, also for data whose pieces are checked in any order. */
#ifndef TP_BASE_CRC_H
#define TP_BASE_CRC_H

#include <stddef.h>
#include <stdint.h>

/* Start from 0. */
uint32_t tp_crc32(uint32_t crc, const void *data, size_t size);

/* A piece's share in the CRC of a whole that has `bytes_after` more bytes. The whole's CRC is the XOR of all
 * shares, so crc(A B) = tp_crc32_shift(crc(A), size of B) ^ crc(B). */
uint32_t tp_crc32_shift(uint32_t crc, uint64_t bytes_after);

/* The same two for CRC-32C, Castagnoli's polynomial. */
uint32_t tp_crc32c(uint32_t crc, const void *data, size_t size);
uint32_t tp_crc32c_shift(uint32_t crc, uint64_t bytes_after);

#endif
