/* Limits that every format shares. They sit well above real models; docs/limits.md lists them all. */
#ifndef TP_BASE_LIMITS_H
#define TP_BASE_LIMITS_H

#define TP_MAX_RANK 16
#define TP_MAX_TENSORS 1000000
#define TP_MAX_VALUES (1ULL << 48) /* in one tensor; sums and byte sizes then stay far from overflow */
#define TP_MAX_NESTING 128
#define TP_MAX_TEXT_BYTES 100000000 /* a header or a side file that is read whole */
#define TP_MAX_THREADS 1024

#endif
