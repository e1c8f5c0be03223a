#include "base/source_part.h"

#include "base/fetcher.h"

typedef struct source_part {
    tp_source source;
    const tp_source *whole;
    uint64_t offset;
} source_part;

static int read_part(const tp_source *source, uint64_t offset, void *dst, size_t size, tp_error *err)
{
    const source_part *part = (const source_part *)source;
    return tp_source_read_within(part->whole, (tp_extent){part->offset, source->size}, part->offset + offset,
                                 dst, size, err);
}

const tp_source *tp_source_part(tp_arena *arena, const tp_source *whole, tp_extent bytes)
{
    source_part *part = TP_NEW(arena, source_part);
    if (!part)
        return NULL;
    *part = (source_part){{whole->name, bytes.size, read_part}, whole, bytes.offset};
    return &part->source;
}

const tp_source *tp_source_whole(const tp_source *source, uint64_t *offset)
{
    while (source->read == read_part) {
        const source_part *part = (const source_part *)source;
        *offset += part->offset;
        source = part->whole;
    }
    return source;
}
