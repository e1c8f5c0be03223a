/* What an encoder is. */
#ifndef TP_KERNEL_ENCODE_H
#define TP_KERNEL_ENCODE_H

#include <stddef.h>

/* `importance` is NULL, or a weight for each of the `count` values. The bytes of a block depend on that block
 * alone, so a tensor may be cut anywhere between blocks. Float types round as torch does. */
typedef void (*tp_encode_fn)(const float *src, const float *importance, void *dst, size_t count);

/* Block encoders work on many blocks at once: they are at full speed when `count` is a multiple of this. */
enum {
    TP_ENCODE_BATCH = 4096
};

#endif
