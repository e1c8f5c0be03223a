#include "kernel/x86/avx2.h"

#include "kernel/generic/table.h"
#include "kernel/levels.h"

void tp_kernels_add_avx2(tp_kernels *kernels)
{
    fill_table(kernels);
}
