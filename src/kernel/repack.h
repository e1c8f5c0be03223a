/* Turns the blocks of ggml, ggmf and early ggjt files into today's without requantizing. */
#ifndef TP_KERNEL_REPACK_H
#define TP_KERNEL_REPACK_H

#include <stddef.h>

#include "tensorpress/type.h"

/* Today's type for a legacy one (Q4_0 for Q4_0_V1), and TP_TYPE_NONE for any other. */
tp_type tp_repacked_type(tp_type legacy);

/* Keeps the codes of `count` values, puts them in today's order and rounds the scales to F16. `legacy` must
 * have a repacked type. Returns false if a scale is not finite as F16; `dst` is filled either way. */
bool tp_repack(tp_type legacy, const void *src, void *dst, size_t count);

#endif
