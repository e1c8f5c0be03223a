#include "base/path.h"
#include "package/adapt.h"
#include "package/commands.h"
#include "package/model.h"
#include "quantize/onnx/onnx.h"

static int check_options(tp_arena *arena, const tp_package_options *options, tp_error *err)
{
    tp_onnx_port ignored;
    for (size_t i = 0; i < options->shape_count; i++)
        TP_TRY(tp_parse_shape_option(arena, options->shapes[i], &ignored, err));
    if (options->quantize)
        TP_TRY(tp_onnx_check_options(arena, options->quantize, err));
    if (options->quantize && options->quantize->html)
        return tp_fail(err, TP_ERR_ARGUMENT, "packaging writes no page; quantize first to get one");
    if (options->name && !tp_is_model_name(options->name))
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "--name '%s' must be a folder's name in UTF-8 that starts with no dot", options->name);
    if (options->repository && !*options->repository)
        return tp_fail(err, TP_ERR_ARGUMENT, "the repository's name is empty");
    if ((unsigned)options->kind > TP_INSTANCE_AUTO || options->max_batch_size > INT32_MAX ||
        options->instances > INT32_MAX || options->model_version > INT64_MAX)
        return tp_fail(err, TP_ERR_ARGUMENT,
                       "the kind, batch size, instance count or version is out of range");
    return 0;
}

static int package_one(tp_package_result *result, tp_package_job job, tp_error *err)
{
    tp_arena scratch = {0};
    tp_remarks remarks = {.arena = &result->arena};
    const tp_candidate *model = job.model;
    tp_package_item item = {.name = model->name, .source = model->path};
    item.folder = tp_path_join(&result->arena, model->repository, model->name);
    const char *zip = item.folder ? tp_arena_printf(&result->arena, "%s.zip", item.folder) : NULL;
    if (!zip)
        return tp_fail_memory(err);
    item.zip = job.options->no_zip ? NULL : zip;
    job.arena = &scratch;
    job.item = &item;
    job.remarks = &remarks;
    int status = tp_package_model(&job, err);
    tp_arena_free(&scratch);

    if (status < 0 || item.outcome == TP_PACKAGE_SKIPPED) {
        item.zip = item.request = NULL;
        remarks.notes.count = 0;
    } else if (!item.zip && tp_path_exists(zip)) {
        tp_note(&remarks, "%s is from an earlier run, and was left as it was", zip);
    }
    return tp_package_result_add(result, item, &remarks, tp_error_at(err, status, "%s", model->path), err);
}

static int package_all(tp_package_result *result, const char *location, const tp_package_options *options,
                       const tp_context *context, tp_error *err)
{
    tp_candidates models = {0};
    TP_TRY(check_options(&result->arena, options, err));
    TP_TRY(tp_discover(&result->arena, location, options, context, &models, err));
    for (size_t i = 0; i < models.count; i++) {
        tp_package_job job = {
            .model = &models.items[i], .is_alone = models.count == 1, .options = options, .context = context};
        TP_TRY(tp_check_cancelled(context, err));
        TP_TRY(package_one(result, job, err));
    }
    return tp_server_command(result, err);
}

int tp_package(const char *location, const tp_package_options *options, const tp_context *context,
               tp_package_result **result, tp_error *err)
{
    static const tp_package_options defaults = {0};
    *result = tp_calloc(1, sizeof **result);
    int status = *result ? package_all(*result, location, options ? options : &defaults, context, err)
                         : tp_fail_memory(err);
    return tp_package_result_finish(result, status);
}
