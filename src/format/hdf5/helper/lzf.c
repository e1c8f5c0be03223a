/* The filter behind h5py's compression="lzf", which libhdf5 itself lacks. */
#include "codec/lzf.h"
#include "format/hdf5/helper/library.h"

enum {
    LZF_FILTER = 32000,
    CHUNK_BYTES_PARAMETER = 2
};

static size_t filter(unsigned flags, size_t parameter_count, const unsigned parameters[], size_t size,
                     size_t *capacity, void **buffer)
{
    if (!(flags & H5Z_FLAG_REVERSE) || parameter_count <= CHUNK_BYTES_PARAMETER)
        return 0;
    size_t room = parameters[CHUNK_BYTES_PARAMETER];
    void *out = H5allocate_memory(room, false);
    size_t made = out ? tp_lzf_expand(*buffer, size, out, room) : 0;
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
