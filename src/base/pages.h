/* Large blocks whose memory must go back to the system when they are freed. malloc() keeps blocks of up to
 * 32 MB for each thread, which a job under --memory cannot afford. */
#ifndef TP_BASE_PAGES_H
#define TP_BASE_PAGES_H

#include "base/memory.h"

/* Zeroed, aligned to a page, and freed with the arena. NULL on failure. */
void *tp_arena_pages(tp_arena *arena, size_t bytes);

#endif
