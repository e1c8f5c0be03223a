#include "codec/lzf.h"

#include <string.h>

size_t tp_lzf_expand(const uint8_t *in, size_t size, uint8_t *out, size_t room)
{
    size_t made = 0;
    for (size_t at = 0; at < size;) {
        size_t control = in[at++], length = control >> 5;
        if (length == 0) {
            length = control + 1;
            if (length > size - at || length > room - made)
                return 0;
            memcpy(out + made, in + at, length);
            at += length;
            made += length;
            continue;
        }
        if (size - at < 1U + (length == 7))
            return 0;
        length += 2U + (length == 7 ? in[at++] : 0U);
        size_t distance = ((control & 31) << 8 | in[at++]) + 1;
        if (distance > made || length > room - made)
            return 0;
        for (; length > 0; length--, made++)
            out[made] = out[made - distance];
    }
    return made;
}
