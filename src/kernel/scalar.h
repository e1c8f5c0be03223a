/* The kernels of rare types, which are plain loops at every level. */
#ifndef TP_KERNEL_SCALAR_H
#define TP_KERNEL_SCALAR_H

#include "kernel/kernels.h"

void tp_kernels_add_scalar_casts(tp_kernels *kernels);
void tp_kernels_add_legacy_decoders(tp_kernels *kernels);

#endif
