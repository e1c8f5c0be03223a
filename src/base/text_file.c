#include "base/text_file.h"

#include <errno.h>
#include <iconv.h>

#include "base/checked.h"
#include "base/text.h"

/* The bytes before the first NUL, or the first number that is no character: iconv lets those past U+10FFFF
 * pass. */
static size_t valid_size(tp_string text, size_t *lines)
{
    size_t at = 0;
    uint32_t code;
    for (size_t length; (length = tp_utf8_decode((tp_string){text.data + at, text.size - at}, &code)) && code;
         at += length)
        *lines += code == '\n';
    return at;
}

static int decode(tp_arena *arena, char *bytes, size_t size, bool is_cut, char **text, tp_error *err)
{
    tp_bom mark = tp_bom_of(bytes, size);
    size_t left = size - mark.size, room = left + left / 2; /* two bytes of UTF-16 become at most three */
    char *in = bytes + mark.size, *out = *text = tp_arena_alloc(arena, room + 1, 1);
    if (!out)
        return tp_fail_memory(err);
    iconv_t converter = iconv_open("UTF-8", mark.encoding);
    if ((intptr_t)converter == -1)
        return tp_fail_errno(err, "cannot decode %s", mark.encoding);
    if (iconv(converter, &in, &left, &out, &room) == (size_t)-1 && errno == EINVAL && is_cut)
        left = 0;
    iconv_close(converter);
    size_t made = (size_t)(out - *text), line = 1;
    if (valid_size((tp_string){*text, made}, &line) < made || left)
        return tp_fail_input(err,
                             "line %zu is not %s text: the file is cut off, binary, or in another encoding; "
                             "save it as UTF-8",
                             line, mark.encoding);
    return 0;
}

static int read_start(tp_arena *arena, const tp_source *source, uint64_t size, char **text, tp_error *err)
{
    tp_arena scratch = {0};
    char *bytes;
    TP_TRY(source->size ? tp_source_refuse_impostor(source, err) : 0);
    int status = tp_source_load(&scratch, source, 0, size, &bytes, err);
    if (status == 0)
        status = decode(arena, bytes, size, size < source->size, text, err);
    tp_arena_free(&scratch);
    return tp_error_at(err, status, "%s", source->name);
}

int tp_text_read(tp_arena *arena, const tp_source *source, char **text, tp_error *err)
{
    return read_start(arena, source, source->size, text, err);
}

int tp_text_load_start(tp_arena *arena, const char *path, uint64_t size, char **text, tp_error *err)
{
    tp_arena file = {0};
    const tp_source *source;
    int status = tp_source_open(&file, path, &source, err);
    if (status == 0)
        status = read_start(arena, source, tp_min(size, source->size), text, err);
    tp_arena_free(&file);
    return status;
}

int tp_text_load(tp_arena *arena, const char *path, char **text, tp_error *err)
{
    return tp_text_load_start(arena, path, UINT64_MAX, text, err);
}

char *tp_text_take_line(char **rest)
{
    char *line = *rest;
    if (!*line)
        return NULL;
    char *end = line + strcspn(line, "\r\n");
    *rest = end + (tp_starts_with(end, "\r\n") ? 2 : *end != '\0');
    *end = '\0';
    return line;
}
