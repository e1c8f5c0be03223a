#ifndef TP_VERIFY_VERIFY_H
#define TP_VERIFY_VERIFY_H

#include "tensorpress/verify.h"

/* In the order of tp_verify_mode, and ending with NULL. */
extern const char *const tp_verify_mode_names[];

#endif
