/* What an encoder is. */
#ifndef TP_KERNEL_ENCODE_H
#define TP_KERNEL_ENCODE_H

#include <stddef.h>

#include "tensorpress/type.h"

/* `importance` is NULL, or a weight for each of the `count` values. The bytes of a block depend on that block
 * alone, so a tensor may be cut anywhere between blocks. Float types round as torch does. */
typedef void (*tp_encode_fn)(const float *src, const float *importance, void *dst, size_t count);

/* Sums of exact^2 and of (exact - approximate)^2, each term times its importance if there is one. */
typedef struct tp_error_sums {
    double signal;
    double noise;
} tp_error_sums;

/* Writes the same bytes from values that are `stored` as F32, F16 or BF16, and adds their error to `sums`,
 * all in one pass. A block is summed in floats, so squares may overflow or vanish. NaN or infinity leaves the
 * noise not finite. */
typedef void (*tp_measuring_encode_fn)(const void *src, tp_type stored, const float *importance, void *dst,
                                       size_t count, tp_error_sums *sums);

/* Block encoders work on many blocks at once: they are at full speed when `count` is a multiple of this. */
enum {
    TP_ENCODE_BATCH = 4096
};

#endif
