#include "kernel/portable.h"

#include "kernel/generic/table.h"
#include "kernel/levels.h"

void tp_kernels_add_c(tp_kernels *kernels)
{
    fill_table(kernels);
}
