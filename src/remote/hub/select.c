/* Which of a repository's files make up the model. Repositories often hold the same weights in several
 * formats, and only one is fetched. */
#include <fnmatch.h>
#include <inttypes.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/text.h"
#include "base/words.h"
#include "codec/json.h"
#include "remote/hub/repository.h"
#include "remote/side_files.h"

/* The first pattern that matches anything decides. In them, * also matches a slash. */
static const struct {
    const char *pattern;
    const char *extension;
    bool as_folder; /* a name by which the folder around it is known as a model */
} weight_rules[] = {
    {"model.safetensors", "safetensors", true},
    {"model.safetensors.index.json", "safetensors", true},
    {"diffusion_pytorch_model.safetensors", "safetensors", false},
    {"diffusion_pytorch_model.safetensors.index.json", "safetensors", false},
    {"pytorch_model.bin", "bin", true},
    {"pytorch_model.bin.index.json", "bin", true},
    {"adapter_model.safetensors", "safetensors", false},
    {"adapter_model.bin", "bin", false},
    {"*.safetensors.index.json", "safetensors", false},
    {"*.safetensors", "safetensors", false},
    {"*.bin.index.json", "bin", false},
    {"*pytorch_model*.bin", "bin", false},
    {"*.gguf", "gguf", false},
    {"model.onnx", "onnx", false},
    {"onnx/model.onnx", "onnx", false},
    {"*.onnx", "onnx", false},
    {"*.pt", "pt", false},
    {"*.pth", "pth", false},
    {"*.ckpt", "ckpt", false},
    {"*.tflite", "tflite", false},
    {"*.circle", "circle", false},
    {"*.npz", "npz", false},
    {"*.weights.json", "h5", false},
    {"*.h5", "h5", false},
    {"*.bin", "bin", false},
    {"*.keras", "keras", false},
};

/* Named like weights, but not a model. */
static const char *const not_weights[] = {
    "training_args.bin", "optimizer.*", "scheduler.*",   "rng_state*",
    "scaler.pt",         "*mmproj*",    "*imatrix.gguf", "imatrix*",
};

static bool matches(const char *path, const char *pattern)
{
    return fnmatch(pattern, path, 0) == 0;
}

/* The length of the folder part of a path, with its slash. */
static int folder_length(const char *path)
{
    return (int)(tp_path_name(path) - path);
}

/* A file of a set named STEM-00001-of-00003.EXTENSION. */
typedef struct shard {
    int stem_length;
    uint64_t number, count;
} shard;

static bool parse_shard(const char *path, shard *result)
{
    const size_t digits = 5, length = strlen("-00001-of-00003");
    const char *dot = strrchr(path, '.');
    if (!dot || (size_t)(dot - path) < length)
        return false;
    const char *mark = dot - length;
    result->stem_length = (int)(mark - path);
    return strchr("-_", *mark) && tp_parse_u64((tp_string){mark + 1, digits}, &result->number) &&
           tp_starts_with(mark + 1 + digits, "-of-") &&
           tp_parse_u64((tp_string){dot - digits, digits}, &result->count);
}

static const char *lacks(const hub_repository *repository)
{
    return repository->http ? "the repository lacks" : "the cache lacks";
}

/* Wants a file that `owner` names, relative to its own folder. */
static int want_beside(hub_repository *repository, const hub_file *owner, const char *name)
{
    while (tp_starts_with(name, "./"))
        name += 2;
    if (!hub_is_safe_path(name))
        return tp_fail_input(repository->err, "%s: the path '%s' is outside the model's folder", owner->path,
                             name);
    const char *path =
        tp_arena_printf(repository->arena, "%.*s%s", folder_length(owner->path), owner->path, name);
    if (!path)
        return tp_fail_memory(repository->err);
    hub_file *file = hub_find_file(repository, path);
    if (!file)
        return tp_fail_input(repository->err, "%s: needs %s, which %s", owner->path, path, lacks(repository));
    file->wanted = true;
    return 0;
}

static int want_other_shards(hub_repository *repository, const hub_file *file, shard set)
{
    for (uint64_t number = 1; number <= set.count; number++) {
        const char *path =
            tp_arena_printf(repository->arena, "%.*s%05" PRIu64 "-of-%05" PRIu64 ".%s", set.stem_length + 1,
                            file->path, number, set.count, tp_path_extension(file->path));
        TP_TRY(path ? want_beside(repository, file, tp_path_name(path)) : tp_fail_memory(repository->err));
    }
    return 0;
}

static void want_side_files(hub_repository *repository, const hub_file *weights)
{
    size_t length = (size_t)folder_length(weights->path);
    for (size_t i = 0; i < repository->files.count; i++) {
        hub_file *file = &repository->files.items[i];
        if (strncmp(file->path, weights->path, length) == 0 &&
            (tp_is_side_file(file->path + length) || tp_is_model_document(file->path + length)))
            file->wanted = file->is_side_file = true;
    }
}

/* The files that can be known only from the contents of `file`, which is at `path`. */
static int want_named_files(hub_repository *repository, const hub_file *file, const char *path)
{
    tp_names names = {0};
    if (tp_ends_with_nocase(path, ".onnx")) {
        const tp_source *source = tp_remote_find(repository->remote, path);
        TP_TRY(source ? 0 : tp_source_open(repository->arena, path, &source, repository->err));
        TP_TRY(hub_onnx_data_files(repository->arena, source, &names, repository->err));
    }
    for (size_t i = 0; i < names.count; i++)
        TP_TRY(want_beside(repository, file, names.items[i]));

    const tp_json *index = NULL;
    if (tp_ends_with(path, ".index.json") || tp_ends_with(path, ".weights.json"))
        TP_TRY(tp_json_load(repository->arena, path, &index, repository->err));
    const tp_json *shards = tp_json_get(index, "weight_map");
    for (size_t i = 0; i < tp_json_count(shards); i++) {
        /* Keras has a list for a layer that is cut in two. */
        const tp_json *shard_list = tp_json_at(shards, i);
        bool is_list = tp_json_is(shard_list, TP_JSON_ARRAY);
        for (size_t k = 0; k < (is_list ? tp_json_count(shard_list) : 1); k++) {
            const char *name = tp_json_text(is_list ? tp_json_at(shard_list, k) : shard_list);
            TP_TRY(name ? want_beside(repository, file, name) : 0);
        }
    }
    return 0;
}

static int download(hub_repository *repository)
{
#if TP_WITH_CURL
    if (repository->http && repository->access != TP_HUB_DOWNLOAD)
        TP_TRY(hub_stream_wanted(repository));
    if (repository->http)
        return hub_download_wanted(repository);
#endif
    (void)repository;
    return 0;
}

/* Wants what the side files name, such as code. `*grew` tells whether any of it is new. */
static int want_references(hub_repository *repository, const hub_file *weights, bool *grew)
{
    tp_arena *arena = repository->arena;
    int length = folder_length(weights->path);
    tp_names names = {0};
    for (size_t i = 0; i < repository->files.count; i++) {
        const hub_file *file = &repository->files.items[i];
        if (!file->is_side_file)
            continue;
        const char *path = tp_path_join(arena, repository->snapshot, file->path);
        if (!path)
            return tp_fail_memory(repository->err);
        if (tp_path_exists(path))
            TP_TRY(tp_side_file_references(arena, path, file->path + length, &names, repository->err));
    }
    *grew = false;
    for (size_t i = 0; i < names.count; i++) {
        const char *path = tp_arena_printf(arena, "%.*s%s", length, weights->path, names.items[i]);
        if (!path)
            return tp_fail_memory(repository->err);
        hub_file *file = hub_find_file(repository, path);
        if (file && !file->is_side_file)
            *grew = file->wanted = file->is_side_file = true;
    }
    return 0;
}

static int fetch_with_companions(hub_repository *repository, hub_file *file, bool whole_set,
                                 const char **path)
{
    static const char *const checkpoints[] = {"safetensors", "bin", "pt", "pth"};
    const char *extension = tp_path_extension(file->path);
    bool is_gguf = tp_same_name(extension, "gguf");
    shard set;
    file->wanted = true;
    if ((whole_set || is_gguf) && parse_shard(file->path, &set))
        TP_TRY(want_other_shards(repository, file, set));
    if (tp_ends_with(file->path, ".index.json") ||
        tp_fits_any(extension, tp_same_name, TP_WORDS(checkpoints)))
        want_side_files(repository, file);
    TP_TRY(download(repository));

    *path = tp_path_join(repository->arena, repository->snapshot, file->path);
    if (!*path)
        return tp_fail_memory(repository->err);
    TP_TRY(want_named_files(repository, file, *path));
    for (bool grew = true; grew;) {
        TP_TRY(want_references(repository, file, &grew));
        TP_TRY(download(repository));
    }
    return 0;
}

/* The rest of `path` below the folder that was asked for, or NULL. */
static const char *within(const hub_repository *repository, const char *path)
{
    size_t length = strlen(repository->inner);
    if (!length)
        return path;
    return tp_starts_with(path, repository->inner) && path[length] == '/' ? path + length + 1 : NULL;
}

static bool is_candidate(const hub_repository *repository, const hub_file *file, const char *pattern)
{
    const char *relative = within(repository, file->path);
    shard set;
    return relative && matches(relative, pattern) &&
           !tp_fits_any(tp_path_name(relative), matches, TP_WORDS(not_weights)) &&
           !(parse_shard(relative, &set) && set.number > 1);
}

/* Leaves `*found` NULL if nothing matches, and refuses to guess among several. */
static int find_only_match(const hub_repository *repository, const char *pattern, hub_file **found)
{
    size_t count = 0;
    for (size_t i = 0; i < repository->files.count; i++) {
        if (is_candidate(repository, &repository->files.items[i], pattern) && count++ == 0)
            *found = &repository->files.items[i];
    }
    if (count <= 1)
        return 0;
    tp_error_set(repository->err, TP_ERR_INPUT,
                 "holds %zu models; add one of these to the name, after a slash:", count);
    for (size_t i = 0; i < repository->files.count; i++) {
        if (is_candidate(repository, &repository->files.items[i], pattern))
            tp_error_add_line(repository->err, "%s", within(repository, repository->files.items[i].path));
    }
    return TP_ERR_INPUT;
}

static int explain_absence(const hub_repository *repository, const char *extension)
{
    tp_suggestion suggestion = {.word = repository->inner};
    for (size_t i = 0; i < repository->files.count; i++) {
        if (within(repository, repository->files.items[i].path))
            return tp_fail_input(repository->err, "%s weights in %s format", lacks(repository),
                                 extension ? extension : "any known");
        tp_suggest(&suggestion, repository->files.items[i].path);
    }
    if (!*repository->inner)
        return tp_fail_input(repository->err, "%s any files", lacks(repository));
    return tp_fail_input(repository->err, "%s '%s'%s", lacks(repository), repository->inner,
                         tp_suggestion_text(&suggestion).text);
}

int hub_fetch_model(hub_repository *repository, const char *extension, const char **path)
{
    hub_file *file = hub_find_file(repository, repository->inner);
    if (file)
        return fetch_with_companions(repository, file, false, path);

    for (size_t i = 0; i < TP_COUNT_OF(weight_rules); i++) {
        if (extension && strcmp(extension, weight_rules[i].extension) != 0)
            continue;
        TP_TRY(find_only_match(repository, weight_rules[i].pattern, &file));
        if (!file)
            continue;
        TP_TRY(fetch_with_companions(repository, file, true, path));
        shard set;
        bool lacks_index = parse_shard(file->path, &set) && !tp_ends_with(file->path, ".gguf");
        if (weight_rules[i].as_folder || lacks_index)
            *path = tp_path_parent(repository->arena, *path);
        return *path ? 0 : tp_fail_memory(repository->err);
    }
    return explain_absence(repository, extension);
}
