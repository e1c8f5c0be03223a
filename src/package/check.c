#include <inttypes.h>

#include "base/checked.h"
#include "base/path.h"
#include "package/repository.h"
#include "package/rules.h"

typedef TP_VECTOR(int64_t) version_list;

/* The versions that the policy has Triton load. */
static int choose_versions(const tp_inspection *in, version_list *chosen, tp_error *err)
{
    const tp_message *policy = tp_config_child(in->config, "version_policy");
    const tp_message *latest = tp_config_child(policy, "latest"),
                     *specific = tp_config_child(policy, "specific");
    tp_config_list named = tp_config_ints(in->remarks, specific, "versions");
    for (size_t i = 0; i < named.count; i++) {
        const char *path = tp_arena_printf(in->arena, "%s/%" PRId64, in->folder, named.items[i]);
        if (path && tp_path_is_folder(path))
            TP_TRY(TP_PUSH(in->arena, chosen, err, named.items[i]));
        else
            tp_note(in->remarks, "version_policy names version %" PRId64 ", which has no folder",
                    named.items[i]);
    }
    tp_names folders;
    TP_TRY(tp_list_subfolders(in->arena, in->folder, &folders, err));
    uint64_t wanted = tp_config_has(policy, "all") ? UINT64_MAX
                      : latest                     ? (uint64_t)tp_config_int(latest, "num_versions")
                                                   : 1;
    for (size_t i = folders.count; !specific && i-- > 0 && chosen->count < wanted;)
        if (tp_version_of_folder(folders.items[i]) >= 0)
            TP_TRY(TP_PUSH(in->arena, chosen, err, tp_version_of_folder(folders.items[i])));
    if (chosen->count == 0)
        tp_problem(in->remarks, "%s",
                   policy ? "no version folder fits version_policy; add one, or remove the policy"
                          : "there is no version folder; put the model in one named 1, with no leading zero, "
                            "or move this folder out of the repository");
    return 0;
}

static const char *model_path(const tp_inspection *in, int64_t version)
{
    const char *path = tp_arena_printf(in->arena, "%s/%" PRId64 "/%s", in->folder, version,
                                       tp_config_model_file(in->config));
    return path && tp_path_is_folder(path) ? tp_path_join(in->arena, path, TP_MODEL_FILE) : path;
}

static bool holds_other_model(const tp_inspection *in, int64_t version)
{
    const char *folder = tp_arena_printf(in->arena, "%s/%" PRId64, in->folder, version);
    tp_names names = {0};
    tp_error ignored;
    in->remarks->failed |= !folder || tp_path_list_if_possible(in->arena, folder, &names, &ignored) < 0;
    for (size_t i = 0; i < names.count; i++)
        if (tp_is_model_file(names.items[i]) && strcmp(names.items[i], TP_MODEL_FILE) != 0)
            return true;
    return false;
}

/* With neither a backend nor a platform, Triton goes by the name of the model's file. */
static bool is_for_onnx_runtime(const tp_inspection *in, const version_list *versions)
{
    tp_string backend = tp_config_string(in->config, "backend"),
              platform = tp_config_string(in->config, "platform");
    bool by_backend = tp_string_is(backend, "onnxruntime"),
         by_platform = tp_string_is(platform, "onnxruntime_onnx");
    if (tp_starts_with(backend.data, "onnx") && !by_backend)
        tp_problem(in->remarks, "there is no backend '%s'; write backend: \"onnxruntime\"", backend.data);
    else if (!backend.size && tp_starts_with(platform.data, "onnx") && !by_platform)
        tp_problem(in->remarks, "there is no platform '%s'; write platform: \"onnxruntime_onnx\"",
                   platform.data);
    if (backend.size || platform.size)
        return backend.size ? by_backend : by_platform;
    if (versions->count && holds_other_model(in, versions->items[0]))
        return false;
    if (strcmp(tp_config_model_file(in->config), TP_MODEL_FILE) != 0)
        tp_problem(in->remarks, "the config names no backend; write backend: \"onnxruntime\"");
    return true;
}

static int check_version(const tp_inspection *in, int64_t version, const tp_context *context, tp_error *err)
{
    const char *path = model_path(in, version),
               *title = tp_arena_printf(in->arena, "version %" PRId64, version);
    if (!path || !title)
        return tp_fail_memory(err);
    if (!tp_path_exists(path))
        return tp_fail_input(
            err, "%s is missing; put the model there, or name its file in default_model_filename", path);
    tp_model *model;
    tp_interface interface;
    TP_TRY(tp_onnx_load(in->arena, path, context, &model, err));
    int status = tp_interface_read(in->arena, tp_onnx_of(model), NULL, &interface, err);
    TP_TRY(tp_error_at(err, status, "%s", path));
    tp_rules_of_model(in, &interface, title);
    if (interface.mixer && tp_config_has(in->config, "dynamic_batching"))
        tp_note(in->remarks,
                "%s has dynamic batching, but through %s one request changes the answer to another", title,
                interface.mixer);
    return 0;
}

static int check_model(tp_inspection *in, const tp_context *context, tp_error *err)
{
    tp_message *config;
    version_list versions = {0};
    TP_TRY(tp_check_cancelled(context, err));
    TP_TRY(tp_config_load(in->arena, in->folder, &config, err));
    in->config = config;
    tp_rules_of_core(in);
    TP_TRY(choose_versions(in, &versions, err));
    if (!is_for_onnx_runtime(in, &versions)) {
        tp_note(in->remarks, "not a model of the ONNX Runtime backend, so only its config was checked");
        return 0;
    }
    tp_rules_of_parameters(in);
    for (size_t i = 0; i < versions.count; i++) {
        int status = check_version(in, versions.items[i], context, err);
        if (status == TP_ERR_MEMORY)
            return status;
        if (status < 0)
            tp_problem(in->remarks, "%s", err->message);
    }
    return 0;
}

static int check_repository(tp_package_result *result, const char *repository, const tp_context *context,
                            tp_error *err)
{
    tp_names names;
    TP_TRY(tp_list_subfolders(&result->arena, repository, &names, err));
    if (tp_folder_has_config(&result->arena, repository))
        return tp_fail_input(err, "%s: this is one model's folder; check the repository that holds it",
                             repository);
    if (names.count == 0)
        return tp_fail_input(err, "%s: the repository has no models: each is a folder in it", repository);
    for (size_t i = 0; i < names.count; i++) {
        tp_arena scratch = {0};
        tp_remarks remarks = {.arena = &result->arena};
        tp_inspection in = {&scratch, tp_path_join(&result->arena, repository, names.items[i]), NULL,
                            &remarks};
        int status = in.folder ? check_model(&in, context, err) : tp_fail_memory(err);
        tp_arena_free(&scratch);
        tp_package_item item = {.name = names.items[i], .folder = in.folder};
        TP_TRY(tp_package_result_add(result, item, &remarks, status, err));
    }
    return 0;
}

int tp_package_check(const char *repository, const tp_context *context, tp_package_result **result,
                     tp_error *err)
{
    *result = tp_calloc(1, sizeof **result);
    return tp_package_result_finish(result, *result ? check_repository(*result, repository, context, err)
                                                    : tp_fail_memory(err));
}
