/* The order in which KPGEMM wants a matrix's values. */
#ifndef TP_OPTIMIZE_PACKING_H
#define TP_OPTIMIZE_PACKING_H

#include "tensor/tensor.h"

typedef enum tp_packing {
    TP_PACKING_LEFT,  /* "k4m4" */
    TP_PACKING_RIGHT, /* "kn4" */
} tp_packing;

/* `matrix` is F32. The result has its shape. */
int tp_tensor_pack(tp_arena *arena, const tp_tensor *matrix, tp_packing packing, const tp_tensor **tensor,
                   tp_error *err);

#endif
