#include "package/repository.h"

#include "base/claim.h"
#include "base/path.h"
#include "base/words.h"
#include "codec/zip.h"
#include "package/config.h"

enum {
    ZIP_DATE_OFFSET = 10 /* in the first local header */
};

int tp_list_subfolders(tp_arena *arena, const char *folder, tp_names *names, tp_error *err)
{
    tp_names all;
    *names = (tp_names){0};
    TP_TRY(tp_path_list_all(arena, folder, &all, err));
    for (size_t i = 0; i < all.count; i++) {
        const char *path = tp_path_join(arena, folder, all.items[i]);
        if (!path)
            return tp_fail_memory(err);
        if (tp_path_is_folder(path))
            TP_TRY(TP_PUSH(arena, names, err, all.items[i]));
    }
    return 0;
}

int64_t tp_version_of_folder(const char *name)
{
    int64_t version;
    bool valid =
        tp_is_digit(name[0]) && (name[0] != '0' || !name[1]) && tp_parse_i64(tp_string_of(name), &version);
    return valid ? version : -1;
}

bool tp_folder_has_config(tp_arena *arena, const char *folder)
{
    const char *path = tp_path_join(arena, folder, TP_CONFIG_FILE);
    return path && tp_path_exists(path);
}

bool tp_is_model_file(const char *name)
{
    static const char *const files[] = {TP_MODEL_FILE, "model.plan",       "model.pt",       "model.py",
                                        "model.xml",   "model.savedmodel", "model.graphdef", "model.dali"};
    return tp_is_among(name, TP_WORDS(files));
}

static bool is_litter(const char *name)
{
    return tp_is_claim_name(name) || strcmp(name, ".DS_Store") == 0;
}

/* The first file at or below `relative` that is not among the `known`. */
static int find_other_file(tp_arena *arena, const char *folder, const char *relative, const tp_map *known,
                           unsigned depth, const char **other, tp_error *err)
{
    const char *path = relative ? tp_path_join(arena, folder, relative) : NULL;
    tp_names names;
    if (!path)
        return tp_fail_memory(err);
    if (tp_map_find(known, tp_string_of(relative), NULL) || is_litter(tp_path_name(relative)))
        return 0;
    if (!tp_path_is_folder(path) || depth == TP_MAX_NESTING) {
        *other = relative;
        return 0;
    }
    TP_TRY(tp_path_list_all(arena, path, &names, err));
    for (size_t i = 0; i < names.count && !*other; i++)
        TP_TRY(find_other_file(arena, folder, tp_path_join(arena, relative, names.items[i]), known, depth + 1,
                               other, err));
    return 0;
}

static int add_known(tp_arena *arena, const char *version, const char *name, tp_map *known, tp_error *err)
{
    const char *relative = tp_path_join(arena, version, name);
    return relative ? tp_map_put(arena, known, tp_string_of(relative), 0, err) : tp_fail_memory(err);
}

/* A model that cannot be read vouches for no other file. */
static int add_external_data(tp_arena *arena, const char *path, const char *version, tp_map *known,
                             tp_error *err)
{
    tp_model *model;
    int status = path ? tp_model_open(&model, path, NULL, NULL, err) : tp_fail_memory(err);
    if (status < 0)
        return status == TP_ERR_MEMORY ? status : 0;
    const tp_onnx *onnx = tp_onnx_of(model);
    for (size_t i = 0; onnx && status == 0 && i < onnx->files.count; i++)
        status = add_known(arena, version, onnx->files.items[i].location, known, err);
    tp_model_free(model);
    return status;
}

/* A number alone does not make a version, as it may be a year. A version is a model's file with its external
 * data, and `other` is the first file besides those. */
static int search_version(tp_arena *arena, const char *folder, const char *version, const tp_message *config,
                          const char **other, tp_error *err)
{
    const char *path = tp_path_join(arena, folder, version);
    tp_names names = {0};
    tp_map known = {0};
    if (!path)
        return tp_fail_memory(err);
    if (tp_path_is_folder(path))
        TP_TRY(tp_path_list_all(arena, path, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (!tp_is_model_file(name) && strcmp(name, tp_config_model_file(config)) != 0)
            continue;
        TP_TRY(add_known(arena, version, name, &known, err));
        if (names.count > 1)
            TP_TRY(add_external_data(arena, tp_path_join(arena, path, name), version, &known, err));
    }
    return find_other_file(arena, folder, version, &known, 0, other, err);
}

static bool goes_with_config(const char *name, const tp_message *config)
{
    static const char *const usual[] = {TP_CONFIG_FILE, "labels.txt", "configs", "warmup"};
    const tp_message *output;
    for (size_t at = 0; config && (output = tp_config_next(config, "output", &at));)
        if (tp_string_is(tp_config_string(output, "label_filename"), name))
            return true;
    return tp_is_among(name, TP_WORDS(usual));
}

int tp_repository_check_replaceable(tp_arena *arena, const char *folder, const char *version, tp_error *err)
{
    tp_names names = {0};
    tp_message *config;
    if (!tp_path_exists(folder))
        return 0;
    int status = tp_config_load(arena, folder, &config, err);
    if (status == TP_ERR_MEMORY || status == TP_ERR_IO)
        return status;
    config = status == 0 ? config : NULL; /* a broken config is one reason to force */
    bool has_config = tp_folder_has_config(arena, folder);
    TP_TRY(tp_path_list_all(arena, folder, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        const char *other = NULL;
        if ((version && strcmp(name, version) != 0) || is_litter(name))
            continue;
        if (tp_version_of_folder(name) >= 0)
            TP_TRY(search_version(arena, folder, name, config, &other, err));
        else if (!has_config || !goes_with_config(name, config))
            other = name;
        if (other)
            return tp_fail_input(err,
                                 "%s holds '%s', which belongs to no Triton model, so --force leaves it "
                                 "alone; move that away, or give -o or --name",
                                 folder, other);
    }
    return 0;
}

int tp_repository_check_zip(tp_arena *arena, const char *path, bool any_package, tp_error *err)
{
    if (!tp_path_exists(path))
        return 0;
    if (tp_path_is_folder(path))
        return tp_fail_input(err, "%s: exists and is a folder; move it, or give --no-zip", path);
    const tp_source *source;
    tp_zip *zip;
    TP_TRY(tp_source_open(arena, path, &source, err));
    int status = tp_zip_open(arena, source, &zip, err);
    if (status == TP_ERR_MEMORY || status == TP_ERR_IO)
        return status;
    if (status < 0 || !tp_zip_find(zip, TP_CONFIG_FILE))
        return tp_fail_input(
            err, "%s exists and is no packaged model; move it, or give -o, --name or --no-zip", path);
    /* We date our members midnight of 1 January 1980. */
    static const char our_date[] = {0, 0, 0x21, 0};
    char date[sizeof our_date];
    TP_TRY(tp_source_read(source, ZIP_DATE_OFFSET, date, sizeof date, err));
    if (any_package || memcmp(date, our_date, sizeof date) == 0)
        return 0;
    return tp_fail_input(err, "%s exists and was packaged by other means; give --force to replace it", path);
}
