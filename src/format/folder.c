#include "format/folder.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/path.h"
#include "format/format.h"
#include "format/shard_name.h"

/* The usual names, best first. Whatever else lies beside them (optimizer states, the same weights in another
 * format) is not the model. */
static const struct {
    const char *stem;
    const char *suffix;
} usual_names[] = {{"model", ".safetensors"}, {"pytorch_model", ".bin"},         {"saved_model", ".pb"},
                   {"saved_model", ".pbtxt"}, {"adapter_model", ".safetensors"}, {"adapter_model", ".bin"}};

enum {
    MODELS_LISTED = 8
};

static bool is_index(const char *name)
{
    return tp_ends_with_nocase(name, TP_INDEX_SUFFIX) || tp_ends_with_nocase(name, ".weights.json");
}

static bool is_weights_or_index(const char *name)
{
    return is_index(name) || tp_format_for_extension(tp_path_extension(name));
}

/* "model.safetensors", its index, and "model" followed by a number, but not "model.fp16.safetensors". */
static bool has_usual_name(const char *name, const char *stem, const char *suffix)
{
    if (!tp_starts_with(name, stem))
        return false;
    const char *rest = name + strlen(stem);
    rest += strspn(rest, "-_0123456789");
    if (tp_starts_with(rest, "of-"))
        rest += 3 + strspn(rest + 3, "0123456789");
    size_t length = strlen(suffix) + (is_index(rest) ? strlen(TP_INDEX_SUFFIX) : 0);
    return strlen(rest) == length &&
           (is_index(rest) ? tp_starts_with(rest, suffix) : tp_same_name(rest, suffix));
}

/* Narrows `names` to the best family that it holds. `usual` tells whether that has one of the usual names. */
static void keep_candidates(tp_names *names, bool *usual)
{
    size_t kept = 0, families = TP_COUNT_OF(usual_names);
    for (size_t family = 0; family <= families && kept == 0; family++) {
        *usual = family < families;
        for (size_t i = 0; i < names->count; i++) {
            const char *name = names->items[i];
            if (*usual ? has_usual_name(name, usual_names[family].stem, usual_names[family].suffix)
                       : is_weights_or_index(name))
                names->items[kept++] = name;
        }
    }
    names->count = kept;
}

/* As in transformers, model.safetensors wins over an index and its shards, which saving it may have left. */
static void keep_single_file_if_any(tp_names *names)
{
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], "model.safetensors") == 0 ||
            strcmp(names->items[i], "pytorch_model.bin") == 0) {
            names->items[0] = names->items[i];
            names->count = 1;
        }
}

static void keep_indexes_if_any(tp_names *names)
{
    size_t kept = 0;
    for (size_t i = 0; i < names->count; i++)
        if (is_index(names->items[i]))
            names->items[kept++] = names->items[i];
    names->count = kept ? kept : names->count;
}

static bool same_set(const char *a, const char *b, bool usual)
{
    tp_shard_name x, y;
    bool a_is_shard = tp_shard_name_parse(a, &x), b_is_shard = tp_shard_name_parse(b, &y);
    if (a_is_shard && b_is_shard)
        return tp_string_equal(x.stem, y.stem) && x.separator == y.separator && x.total == y.total &&
               strcmp(x.suffix, y.suffix) == 0;
    /* pytorch_model_1.bin, pytorch_model_2.bin: numbered, with no total */
    return usual && !a_is_shard && !b_is_shard && strpbrk(a, "0123456789") && strpbrk(b, "0123456789");
}

static int check_one_set(const char *folder, const tp_names *names, bool usual, tp_error *err)
{
    const char *leaders[MODELS_LISTED] = {names->items[0]};
    size_t sets = 1;
    for (size_t i = 1; i < names->count && sets < MODELS_LISTED; i++) {
        size_t set = 0;
        while (set < sets && !same_set(leaders[set], names->items[i], usual))
            set++;
        if (set == sets)
            leaders[sets++] = names->items[i];
    }
    if (sets == 1)
        return 0;
    tp_error_set(
        err, TP_ERR_INPUT,
        "%s: the folder holds more than one model or set of shards; name one file or index, or move the "
        "others away:",
        folder);
    for (size_t set = 0; set < sets; set++)
        tp_error_add_line(err, "%s", leaders[set]);
    return TP_ERR_INPUT;
}

/* `names` is in natural order, so the first number out of step is the first one missing. */
static int check_complete(tp_arena *arena, const char *folder, const tp_names *names, tp_error *err)
{
    tp_shard_name first, shard;
    if (!tp_shard_name_parse(names->items[0], &first))
        return 0;
    uint64_t expected = first.number == 0 ? 0 : 1;
    uint64_t end = expected + first.total;
    for (size_t i = 0; i < names->count && tp_shard_name_parse(names->items[i], &shard); i++)
        expected += shard.number == expected;
    if (expected >= end)
        return 0;
    const char *missing = tp_shard_name_format(arena, &first, expected);
    return missing ? tp_fail_input(err, "%s: the shard %s is missing; there are %zu of %" PRIu64, folder,
                                   missing, names->count, first.total)
                   : tp_fail_memory(err);
}

int tp_folder_find_model(tp_arena *arena, const tp_remote *remote, const char *folder, tp_names *paths,
                         tp_error *err)
{
    bool usual = false;
    TP_TRY(tp_remote_list(remote, arena, folder, paths, err));
    bool empty = paths->count == 0;
    keep_candidates(paths, &usual);
    if (paths->count == 0)
        return tp_fail_input(err,
                             "%s: %sno model files found, such as model.safetensors or pytorch_model*.bin",
                             folder, empty ? "the folder is empty: " : "");
    keep_single_file_if_any(paths);
    keep_indexes_if_any(paths);
    TP_TRY(check_one_set(folder, paths, usual, err));
    TP_TRY(check_complete(arena, folder, paths, err));
    for (size_t i = 0; i < paths->count; i++) {
        paths->items[i] = tp_path_join(arena, folder, paths->items[i]);
        if (!paths->items[i])
            return tp_fail_memory(err);
    }
    return 0;
}

int tp_folder_holds_model(tp_arena *arena, const char *file, bool *holds, tp_error *err)
{
    tp_names names;
    TP_TRY(tp_path_locate(arena, file, &file, err));
    const char *folder = tp_path_parent(arena, file), *own = tp_path_name(file);
    TP_TRY(folder ? tp_path_list_if_possible(arena, folder, &names, err) : tp_fail_memory(err));
    *holds = false;
    for (size_t i = 0; i < names.count && !*holds; i++) {
        const char *name = names.items[i];
        tp_shard_name shard, naming = tp_shard_name_for(own, 0);
        bool is_shard = tp_shard_name_parse(name, &shard);
        if (is_shard && (shard.separator != naming.separator || shard.digits != naming.digits))
            continue; /* no loader would find it */
        *holds = is_shard ? tp_string_equal(shard.stem, naming.stem) : strcmp(name, own) == 0;
        for (size_t family = 0; family < TP_COUNT_OF(usual_names); family++)
            *holds |= has_usual_name(name, usual_names[family].stem, usual_names[family].suffix);
    }
    return 0;
}
