/* Reading a resource variable from a kernel. */
#ifndef KP_VARIABLE_H
#define KP_VARIABLE_H

#include "tensorflow.h"

/* Call it once, before any read. */
void kp_find_variable_access(void);

/* The value behind the handle at input `index`. It shares the variable's memory. `status` must be OK on
 * entry. */
TF_Tensor *kp_read_variable(TF_OpKernelContext *context, int index, TF_Status *status);

#endif
