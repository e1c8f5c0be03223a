/* The filter behind h5py's compression="lzf", which libhdf5 itself lacks. A control byte starts each item:
 *
 *     000LLLLL                      L + 1 literal bytes follow
 *     LLLddddd [LLLLLLLL] dddddddd  L + 2 bytes are copied from d + 1 back; a first L of 7 adds the second */
#include "format/hdf5/library/library.h"

#if TP_WITH_HDF5

enum {
    LZF_FILTER = 32000,
    CHUNK_BYTES_PARAMETER = 2
};

/* Returns the size of the result, or 0 if the input is damaged. */
static size_t expand(const uint8_t *in, size_t size, uint8_t *out, size_t room)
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

static size_t filter(unsigned flags, size_t parameter_count, const unsigned parameters[], size_t size,
                     size_t *capacity, void **buffer)
{
    if (!(flags & H5Z_FLAG_REVERSE) || parameter_count <= CHUNK_BYTES_PARAMETER)
        return 0;
    size_t room = parameters[CHUNK_BYTES_PARAMETER];
    void *out = H5allocate_memory(room, false);
    size_t made = out ? expand(*buffer, size, out, room) : 0;
    H5free_memory(made ? *buffer : out);
    if (made) {
        *buffer = out;
        *capacity = room;
    }
    return made;
}

void tp_h5_register_lzf(void)
{
    H5Zregister(&(H5Z_class2_t){.version = H5Z_CLASS_T_VERS,
                                .id = LZF_FILTER,
                                .decoder_present = 1,
                                .name = "lzf",
                                .filter = filter});
}
#endif
