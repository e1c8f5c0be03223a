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

static bool is_form_of(const char *entry, const char *whole)
{
    tp_shard_name found, wanted = tp_shard_name_for(whole, 0);
    if (tp_starts_with(entry, whole))
        return !entry[strlen(whole)] || strcmp(entry + strlen(whole), TP_INDEX_SUFFIX) == 0;
    return tp_shard_name_parse(entry, &found) && tp_string_equal(found.stem, wanted.stem) &&
           strcmp(found.suffix, wanted.suffix) == 0;
}

int tp_shards_remove_outdated(tp_arena *arena, tp_outputs *outputs, const char *path, tp_error *err)
{
    const char *folder = tp_path_parent(arena, path), *whole = tp_path_name(path);
    tp_names entries;
    tp_error ignored;
    if (!folder)
        return tp_fail_memory(err);
    if (tp_path_list(arena, folder, &entries, &ignored) < 0)
        return 0; /* a folder that is still to be made holds nothing outdated */
    for (size_t i = 0; i < entries.count; i++) {
        if (!is_form_of(entries.items[i], whole))
            continue;
        /* Spelt as the new files are, so that the commit knows them for its own. */
        const char *old = tp_arena_printf(arena, "%.*s%s", (int)(whole - path), path, entries.items[i]);
        TP_TRY(old ? tp_outputs_remove(outputs, old, err) : tp_fail_memory(err));
    }
    return 0;
}
