/* How much memory and disk a job may plan on. */
#ifndef TP_BASE_MACHINE_H
#define TP_BASE_MACHINE_H

#include <stdint.h>

/* Bytes that are free or only a cache, within the limit of a container. */
uint64_t tp_memory_available(void);

/* Bytes that are free where this folder is, or will be once it is made. UINT64_MAX if that is not known. */
uint64_t tp_disk_available(const char *folder);

#endif
