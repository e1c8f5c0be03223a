#include "format/shard_name.h"

#include <inttypes.h>

#include "base/path.h"
#include "base/text.h"

/* From the extension's dot on, or the end of a path that has none. */
static const char *suffix_of(const char *path)
{
    const char *extension = tp_path_extension(path);
    return *extension ? extension - 1 : extension;
}

static tp_string digits_before(const char *start, const char *end)
{
    const char *at = end;
    while (at > start && tp_is_digit(at[-1]))
        at--;
    return (tp_string){at, (size_t)(end - at)};
}

bool tp_shard_name_parse(const char *path, tp_shard_name *name)
{
    const char *start = tp_path_name(path), *suffix = suffix_of(path);
    tp_string total = digits_before(start, suffix);
    if (total.data - start < 4 || !tp_starts_with(total.data - 4, "-of-"))
        return false;
    tp_string number = digits_before(start, total.data - 4);
    if (number.data == start || (number.data[-1] != '-' && number.data[-1] != '_'))
        return false;
    *name = (tp_shard_name){.stem = {path, (size_t)(number.data - 1 - path)},
                            .separator = number.data[-1],
                            .digits = (int)number.size,
                            .suffix = suffix};
    return tp_parse_u64(number, &name->number) && tp_parse_u64(total, &name->total);
}

tp_shard_name tp_shard_name_for(const char *path, uint64_t total)
{
    const char *suffix = suffix_of(path);
    return (tp_shard_name){{path, (size_t)(suffix - path)}, '-', 5, 1, total, suffix};
}

char *tp_shard_name_format(tp_arena *arena, const tp_shard_name *name, uint64_t number)
{
    return tp_arena_printf(arena, "%.*s%c%0*" PRIu64 "-of-%0*" PRIu64 "%s", (int)name->stem.size,
                           name->stem.data, name->separator, name->digits, number, name->digits, name->total,
                           name->suffix);
}
