#include "base/reader.h"

#include <string.h>

#include "base/checked.h"

void tp_reader_init(tp_reader *reader, const tp_source *source, uint64_t position, tp_error *err)
{
    reader->source = source;
    reader->err = err;
    reader->status = 0;
    reader->position = position;
    reader->window_start = 0;
    reader->window_size = 0;
}

uint64_t tp_reader_remaining(const tp_reader *reader)
{
    return reader->source->size - tp_min(reader->position, reader->source->size);
}

static int read_through_window(tp_reader *reader, uint64_t at, void *dst, size_t size)
{
    if (size > sizeof reader->window)
        return tp_source_read(reader->source, at, dst, size, reader->err);
    if (at < reader->window_start || !tp_range_fits(at - reader->window_start, size, reader->window_size)) {
        reader->window_start = at;
        reader->window_size = tp_min(sizeof reader->window, reader->source->size - at);
        TP_TRY(tp_source_read(reader->source, at, reader->window, reader->window_size, reader->err));
    }
    memcpy(dst, reader->window + (at - reader->window_start), size);
    return 0;
}

int tp_reader_skip(tp_reader *reader, uint64_t size)
{
    if (reader->status == 0)
        reader->status = tp_source_check_range(reader->source, reader->position, size, reader->err);
    if (reader->status == 0)
        reader->position += size;
    return reader->status;
}

int tp_reader_read(tp_reader *reader, void *dst, size_t size)
{
    uint64_t at = reader->position;
    if (tp_reader_skip(reader, size) == 0 && size)
        reader->status = read_through_window(reader, at, dst, size);
    if (reader->status < 0 && size)
        memset(dst, 0, size);
    return reader->status;
}

uint64_t tp_reader_le(tp_reader *reader, size_t size)
{
    uint64_t value = 0;
    tp_reader_read(reader, &value, size);
    return value;
}

tp_string tp_reader_string(tp_reader *reader, tp_arena *arena, uint64_t size)
{
    uint64_t at = reader->position;
    char *data = NULL;
    if (tp_reader_skip(reader, size) < 0)
        return (tp_string){"", 0};
    if (size > sizeof reader->window) {
        reader->status = tp_source_load(arena, reader->source, at, size, &data, reader->err);
    } else {
        data = tp_arena_alloc(arena, size + 1, 1);
        reader->status = data ? read_through_window(reader, at, data, size) : tp_fail_memory(reader->err);
    }
    return reader->status < 0 ? (tp_string){"", 0} : (tp_string){data, size};
}
