/* A range of one source as a source of its own, such as a member that a zip stores as it is. */
#ifndef TP_BASE_SOURCE_PART_H
#define TP_BASE_SOURCE_PART_H

#include "base/source.h"

/* `bytes` must be inside `whole`. NULL when memory runs out. */
const tp_source *tp_source_part(tp_arena *arena, const tp_source *whole, tp_extent bytes);

/* What a part was cut from, with `offset` moved to the same byte there. Any other source is its own whole. */
const tp_source *tp_source_whole(const tp_source *source, uint64_t *offset);

#endif
