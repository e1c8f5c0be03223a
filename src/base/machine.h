/* How much memory a job may plan on. */
#ifndef TP_BASE_MACHINE_H
#define TP_BASE_MACHINE_H

#include <stdint.h>

/* Bytes that are free or only a cache, within the limit of a container. */
uint64_t tp_memory_available(void);

#endif
