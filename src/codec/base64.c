#include "codec/base64.h"

#include <string.h>

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

int tp_base64_decode(tp_arena *arena, tp_string text, tp_string *bytes, tp_error *err)
{
    while (text.size && text.data[text.size - 1] == '=')
        text.size--;
    uint8_t *decoded = tp_arena_alloc(arena, text.size / 4 + 1, 3);
    if (!decoded)
        return tp_fail_memory(err);
    size_t size = 0;
    uint32_t pending = 0, pending_bits = 0;
    for (size_t i = 0; i < text.size; i++) {
        const char *digit = memchr(digits, text.data[i], sizeof digits - 1);
        if (!digit)
            return tp_fail_input(err, "this is not base64");
        pending = pending << 6 | (uint32_t)(digit - digits);
        pending_bits += 6;
        if (pending_bits >= 8) {
            pending_bits -= 8;
            decoded[size++] = (uint8_t)(pending >> pending_bits);
        }
    }
    *bytes = (tp_string){(const char *)decoded, size};
    return 0;
}

int tp_base64_encode(tp_arena *arena, tp_string bytes, tp_string *text, tp_error *err)
{
    char *encoded = tp_arena_alloc(arena, bytes.size / 3 + 2, 4);
    if (!encoded)
        return tp_fail_memory(err);
    size_t size = 0;
    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t left = bytes.size - at;
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (i < left ? (uint8_t)bytes.data[at + i] : 0U);
        for (size_t i = 0; i < 4; i++)
            encoded[size++] = (char)(i <= left ? digits[group >> (18 - 6 * i) & 63] : '=');
    }
    *text = (tp_string){encoded, size};
    return 0;
}
