#include "codec/snappy.h"

#if TP_WITH_SNAPPY
#include <snappy-c.h>

int tp_snappy_decompress(tp_arena *arena, tp_string block, size_t limit, tp_string *content, tp_error *err)
{
    size_t size;
    if (snappy_validate_compressed_buffer(block.data, block.size) != SNAPPY_OK ||
        snappy_uncompressed_length(block.data, block.size, &size) != SNAPPY_OK)
        return tp_fail_input(err, "a compressed block is damaged; restore the file from a good copy");
    if (size > limit)
        return tp_fail(err, TP_ERR_UNSUPPORTED, "a compressed block is over the limit of %s",
                       tp_size_text(limit).text);
    char *bytes = tp_arena_alloc(arena, size, 1);
    if (!bytes || snappy_uncompress(block.data, block.size, bytes, &size) != SNAPPY_OK)
        return tp_fail_memory(err);
    *content = (tp_string){bytes, size};
    return 0;
}
#else
int tp_snappy_decompress(tp_arena *arena, tp_string block, size_t limit, tp_string *content, tp_error *err)
{
    (void)arena, (void)block, (void)limit, (void)content;
    return tp_fail(err, TP_ERR_UNSUPPORTED,
                   "it is compressed with Snappy, and this build has -DTP_WITH_SNAPPY=OFF");
}
#endif
