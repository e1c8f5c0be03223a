#include "kernel/arm/neon.h"

#include "kernel/generic/table.h"
#include "kernel/levels.h"

void tp_kernels_add_neon(tp_kernels *kernels)
{
    fill_table(kernels);
}
