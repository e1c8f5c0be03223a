/* A buffered, bounds-checked cursor for parsing a source's index.
 *
 * The first failure sticks in `status` and `err`, and every later read gives zeros. So read a whole record,
 * then check `status` once before trusting it. */
#ifndef TP_BASE_READER_H
#define TP_BASE_READER_H

#include "base/source.h"

typedef struct tp_reader {
    const tp_source *source;
    tp_error *err;
    int status;
    uint64_t position; /* may be set freely */
    uint64_t window_start;
    size_t window_size;
    char window[8192];
} tp_reader;

void tp_reader_init(tp_reader *reader, const tp_source *source, uint64_t position, tp_error *err);

uint64_t tp_reader_remaining(const tp_reader *reader);

/* These return the reader's status. */
int tp_reader_read(tp_reader *reader, void *dst, size_t size);
int tp_reader_skip(tp_reader *reader, uint64_t size);

/* An unsigned little-endian integer of 1 to 8 bytes. */
uint64_t tp_reader_le(tp_reader *reader, size_t size);

/* The next `size` bytes, copied to the arena with a NUL after them. Empty on failure. */
tp_string tp_reader_string(tp_reader *reader, tp_arena *arena, uint64_t size);

#endif
