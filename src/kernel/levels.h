/* The parts from which tp_kernels_init() fills a table. Each overwrites the entries that it has. */
#ifndef TP_KERNEL_LEVELS_H
#define TP_KERNEL_LEVELS_H

#include "kernel/kernels.h"

void tp_kernels_add_scalar_casts(tp_kernels *kernels);
void tp_kernels_add_legacy_decoders(tp_kernels *kernels);
void tp_kernels_add_c(tp_kernels *kernels);
void tp_kernels_add_avx2(tp_kernels *kernels);
void tp_kernels_add_avx512(tp_kernels *kernels);
void tp_kernels_add_neon(tp_kernels *kernels);

#endif
