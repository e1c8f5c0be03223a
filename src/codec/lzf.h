/* LZF decompression. A control byte starts each item:
 *
 *     000LLLLL                      L + 1 literal bytes follow
 *     LLLddddd [LLLLLLLL] dddddddd  L + 2 bytes are copied from d + 1 back; a first L of 7 adds the second */
#ifndef TP_CODEC_LZF_H
#define TP_CODEC_LZF_H

#include <stddef.h>
#include <stdint.h>

/* Returns the size of the result, or 0 if the input is damaged or `room` is too little. */
size_t tp_lzf_expand(const uint8_t *in, size_t size, uint8_t *out, size_t room);

#endif
