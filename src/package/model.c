#include "package/model.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "base/path.h"
#include "base/text_file.h"
#include "codec/pbtxt.h"
#include "package/adapt.h"
#include "package/commands.h"
#include "package/config_compose.h"
#include "package/delivery.h"
#include "package/proof.h"
#include "package/repository.h"
#include "package/rules.h"
#include "quantize/onnx/onnx.h"

typedef struct packaging {
    const tp_package_job *job;
    tp_arena *arena;
    const char *version;
    bool adds_version; /* to a model that is there, whose config stays */
    tp_model *model;
    tp_adaptation adapted;
    tp_interface interface;
    tp_onnx_quantized quantized;
    tp_string config_text;
    tp_message *config;
    tp_delivery *delivery;
} packaging;

/* --force must not wipe out a folder that merely has the model's name. */
static int check_replaceable(const packaging *p, const char *folder, tp_error *err)
{
    char root[PATH_MAX], input[PATH_MAX];
    for (size_t i = 0; realpath(folder, root) && i < p->model->inputs->count; i++)
        if (realpath(p->model->inputs->items[i], input) && tp_starts_with(input, root) &&
            input[strlen(root)] == '/')
            return tp_fail_input(err, "replacing %s would remove the model itself; give -o or --name",
                                 folder);
    return tp_repository_check_replaceable(p->arena, p->job->item->folder, p->delivery->subfolder, err);
}

static int check_destination(const packaging *p, tp_error *err)
{
    const tp_package_options *options = p->job->options;
    const char *folder = p->job->item->folder;
    if (p->adds_version && !(folder = tp_path_join(p->arena, folder, p->version)))
        return tp_fail_memory(err);
    if (p->adds_version && (options->has_max_batch_size || options->instances || options->kind ||
                            options->labels || options->warmup))
        return tp_fail_input(
            err,
            "a new version keeps the config of %s; leave out the options that would change it, "
            "or edit it first",
            p->job->item->folder);
    if (!tp_path_exists(folder))
        return 0;
    if (!tp_path_is_folder(folder))
        return tp_fail_input(err, "%s exists and is not a folder; give -o or --name", folder);
    if (!options->force)
        return tp_fail_input(err, "%s exists; choose another version, or give --force", folder);
    return check_replaceable(p, folder, err);
}

static int read_whole(tp_arena *arena, const char *path, tp_string *text, tp_error *err)
{
    const tp_source *source;
    char *data;
    TP_TRY(path ? tp_source_open(arena, path, &source, err) : tp_fail_memory(err));
    TP_TRY(tp_source_load(arena, source, 0, source->size, &data, err));
    *text = (tp_string){data, source->size};
    return 0;
}

/* The only output, or the only one of a float type. */
static const tp_endpoint *find_scores(const tp_endpoints *outputs)
{
    const tp_endpoint *scores = outputs->items;
    size_t count = 0;
    for (size_t i = 0; i < outputs->count; i++)
        if (outputs->count == 1 ||
            tp_type_is_float(tp_onnx_element_of(outputs->items[i].port.element)->type)) {
            scores = &outputs->items[i];
            count++;
        }
    return count == 1 ? scores : NULL;
}

/* Triton would take a byte-order mark and carriage returns for parts of the labels. */
static int load_labels(tp_arena *arena, const char *path, tp_string *text, int64_t *count, tp_error *err)
{
    char *rest;
    TP_TRY(tp_text_load(arena, path, &rest, err));
    tp_buffer lines = {0};
    for (const char *line; (line = tp_text_take_line(&rest)); ++*count)
        tp_buffer_printf(&lines, "%s\n", line);
    return tp_keep_text(arena, &lines, text, err);
}

static int add_given_labels(packaging *p, const char *option, tp_error *err)
{
    const char *equals = strchr(option, '=');
    size_t at;
    bool is_named = equals && tp_map_find(&p->interface.output_index,
                                          (tp_string){option, (size_t)(equals - option)}, &at);
    const tp_endpoint *output =
        is_named ? &p->interface.outputs.items[at] : find_scores(&p->interface.outputs);
    if (!output)
        return tp_fail_input(err, "--labels: the model has several outputs; write --labels OUTPUT=FILE");
    tp_label_file file = {.output = output->port.name};
    int64_t count = 0, classes = output->port.rank ? output->port.dims[output->port.rank - 1].size : -1;
    TP_TRY(load_labels(p->arena, is_named ? equals + 1 : option, &file.text, &count, err));
    if (classes > 0 && classes != count)
        TP_TRY(tp_mismatch(p->job->context, err,
                           "--labels: there are %" PRId64 " labels, but '%s' has %" PRId64
                           " columns, so classes would get wrong names; give one line for each column",
                           count, file.output.data, classes));
    for (size_t i = 0; i < p->adapted.labels.count; i++)
        if (tp_string_equal(p->adapted.labels.items[i].output, file.output)) {
            p->adapted.labels.items[i] = file;
            return 0;
        }
    return TP_PUSH(p->arena, &p->adapted.labels, err, file);
}

static tp_endpoint *labelled_output(const packaging *p, size_t index)
{
    size_t at = 0;
    tp_map_find(&p->interface.output_index, p->adapted.labels.items[index].output, &at);
    return &p->interface.outputs.items[at];
}

static int compose_config(packaging *p, tp_error *err)
{
    const tp_package_job *job = p->job;
    if (job->options->labels)
        TP_TRY(add_given_labels(p, job->options->labels, err));
    for (size_t i = 0; i < p->adapted.labels.count; i++)
        if (!(labelled_output(p, i)->label_file =
                  i ? tp_arena_printf(p->arena, "labels_%zu.txt", i + 1) : "labels.txt"))
            return tp_fail_memory(err);
    TP_TRY(tp_config_compose(p->arena, job->model->name, &p->interface, job->options, job->remarks,
                             &p->config_text, err));
    return tp_pbtxt_parse(p->arena, p->config_text, tp_config_schema, TP_PBTXT_REFUSE_UNKNOWN, &p->config,
                          err);
}

/* The classes of a ZipMap must be those that clients know. */
static int compare_labels(const packaging *p, const tp_message *output, tp_remarks *misfits, tp_error *err)
{
    tp_string file = tp_config_string(output, "label_filename"), known;
    const char *path;
    for (size_t i = 0; file.size && i < p->adapted.labels.count; i++) {
        const tp_label_file *labels = &p->adapted.labels.items[i];
        if (!tp_string_equal(labels->output, tp_config_string(output, "name")))
            continue;
        TP_TRY(tp_path_inside(p->arena, p->job->item->folder, file.data, &path, err));
        TP_TRY(read_whole(p->arena, path, &known, err));
        if (!tp_string_equal(known, labels->text))
            tp_problem(misfits, "the classes of '%s' are not those of %s", labels->output.data, file.data);
    }
    return 0;
}

static int fit_config(packaging *p, tp_error *err)
{
    const char *folder = p->job->item->folder;
    tp_remarks misfits = {.arena = p->arena};
    const tp_message *output;
    TP_TRY(tp_config_load(p->arena, folder, &p->config, err));
    tp_rules_of_model(&(tp_inspection){p->arena, folder, p->config, &misfits}, &p->interface,
                      "the new version");
    tp_label mixing = tp_interface_mixing(&p->interface);
    if (*mixing.text && tp_config_has(p->config, "dynamic_batching"))
        tp_problem(&misfits, "it has dynamic batching, but %s", mixing.text);
    if (!tp_is_model_name(tp_config_model_file(p->config)))
        tp_problem(&misfits, "default_model_filename is not a plain file name");
    for (size_t at = 0; (output = tp_config_next(p->config, "output", &at));)
        TP_TRY(compare_labels(p, output, &misfits, err));
    if (misfits.failed)
        return tp_fail_memory(err);
    if (misfits.problems.count)
        return tp_fail_input(
            err,
            "the config of %s does not fit, so package this under another --name, or replace "
            "the whole model with --force alone: %s",
            folder, misfits.problems.items[0]);
    if (p->interface.doubt && tp_config_has(p->config, "dynamic_batching"))
        tp_note(p->job->remarks, "the config has dynamic batching, although %s", p->interface.doubt);
    tp_note(p->job->remarks, "added version %s, which fits the config that is there", p->version);
    return 0;
}

static int add_text(const packaging *p, const char *name, tp_string text, tp_error *err)
{
    const char *path;
    TP_TRY(tp_delivery_part(p->delivery, name, &path, err));
    return tp_outputs_add_bytes(p->delivery->writer.outputs, path, text.data, text.size, err);
}

static int add_quantized(const packaging *p, const char *path, tp_error *err)
{
    tp_writer *writer = &p->delivery->writer;
    tp_onnx_destination to = {path, NULL,
                              tp_arena_printf(p->arena, "%s.data", tp_config_model_file(p->config))};
    const char *data_name = to.data_location ? tp_path_join(p->arena, p->version, to.data_location) : NULL;
    uint64_t before = tp_outputs_bytes(writer->outputs);
    TP_TRY(tp_delivery_part(p->delivery, data_name, &to.data_path, err));
    TP_TRY(tp_onnx_write(writer, p->adapted.onnx, &to, err));
    tp_note(p->job->remarks, "quantized %zu weight%s to %s: %s -> %s", p->quantized.weights,
            tp_plural(p->quantized.weights), p->quantized.label,
            tp_size_text(tp_onnx_file_bytes(p->adapted.onnx)).text,
            tp_size_text(tp_outputs_bytes(writer->outputs) - before).text);
    return 0;
}

static int add_model_files(const packaging *p, tp_error *err)
{
    const tp_onnx *onnx = p->adapted.onnx;
    tp_writer *writer = &p->delivery->writer;
    const char *path;
    TP_TRY(tp_delivery_part(p->delivery, tp_path_join(p->arena, p->version, tp_config_model_file(p->config)),
                            &path, err));
    if (p->job->options->quantize)
        return add_quantized(p, path, err);
    TP_TRY(p->adapted.edited ? tp_onnx_write_tree(writer, onnx->root, path, err)
                             : tp_writer_copy_source(writer, onnx->source, path, NULL, err));
    for (size_t i = 0; i < onnx->files.count; i++) {
        TP_TRY(tp_delivery_part(
            p->delivery, tp_path_join(p->arena, p->version, onnx->files.items[i].location), &path, err));
        TP_TRY(tp_writer_copy_source(writer, onnx->files.items[i].source, path, NULL, err));
    }
    return 0;
}

static int deliver(packaging *p, tp_error *err)
{
    const tp_package_job *job = p->job;
    for (size_t i = 0; job->item->zip && i < p->model->inputs->count; i++)
        if (tp_path_same_file(job->item->zip, p->model->inputs->items[i]))
            return tp_fail_input(err, "%s would overwrite an input; give -o, --name or --no-zip",
                                 job->item->zip);
    TP_TRY(tp_delivery_start(p->delivery, err));
    TP_TRY(tp_writer_protect(&p->delivery->writer, p->model, err));
    TP_TRY(check_destination(p, err)); /* again, now that no other run can change it */
    if (!p->adds_version)
        TP_TRY(add_text(p, TP_CONFIG_FILE, p->config_text, err));
    TP_TRY(add_model_files(p, err));
    for (size_t i = 0; !p->adds_version && i < p->adapted.labels.count; i++)
        TP_TRY(add_text(p, labelled_output(p, i)->label_file, p->adapted.labels.items[i].text, err));
    return tp_delivery_finish(p->delivery, err);
}

/* Shapes are easier to follow through the float graph, so its interface is kept and brought up to date. */
static int quantize(packaging *p, tp_error *err)
{
    TP_TRY(tp_onnx_quantize(p->model, p->job->options->quantize, p->job->context, &p->quantized, err));
    TP_TRY(tp_interface_read_defaults(p->adapted.onnx, &p->interface, err));
    if (!p->interface.mixer && p->quantized.mixes_rows)
        p->interface.mixer = "DynamicQuantizeLinear";
    return 0;
}

static int prepare(packaging *p, tp_error *err)
{
    const tp_package_job *job = p->job;
    TP_TRY(tp_onnx_load(p->arena, job->model->path, job->context, &p->model, err));
    TP_TRY(check_destination(p, err));
    p->adapted = (tp_adaptation){.onnx = tp_onnx_of(p->model), .remarks = job->remarks};
    if (p->adapted.onnx->source->size > INT32_MAX && !job->options->quantize)
        return tp_fail_input(err,
                             "ONNX Runtime reads no file past 2 GiB; 'tensorpress convert' moves the weights "
                             "to external data");
    TP_TRY(tp_adapt_zipmaps(&p->adapted, err));
    for (size_t i = 0; i < job->options->shape_count; i++)
        TP_TRY(tp_adapt_shape(&p->adapted, job->options->shapes[i], job->is_alone, err));
    TP_TRY(tp_interface_read(p->arena, p->adapted.onnx, &p->adapted.vouched, &p->interface, err));
    TP_TRY(tp_interface_check_servable(&p->interface, err));
    if (job->options->quantize)
        TP_TRY(quantize(p, err));
    tp_proof proof = {p->adapted.onnx, p->adapted.edited || job->options->quantize, job->options,
                      job->context, job->remarks};
    if (!job->options->no_run)
        TP_TRY(tp_prove_model(&proof, &p->interface, err));
    return p->adds_version ? fit_config(p, err) : compose_config(p, err);
}

int tp_package_model(const tp_package_job *job, tp_error *err)
{
    const tp_candidate *model = job->model;
    uint64_t version = job->options->model_version;
    if (model->problem)
        return tp_fail(err, TP_ERR_IO, "%s", model->problem);
    if (!tp_is_model_name(model->name))
        return tp_fail_input(err, "Triton cannot have a model called '%s'; give --name", model->name);
    if (model->twin)
        return tp_fail_input(err, "%s would be called '%s' too; rename one, or package each with --name",
                             model->twin, model->name);
    packaging p = {.job = job,
                   .arena = job->arena,
                   .version = tp_arena_printf(job->arena, "%" PRIu64, version ? version : 1),
                   .delivery = TP_NEW(job->arena, tp_delivery)};
    if (!p.version || !p.delivery)
        return tp_fail_memory(err);
    *p.delivery = (tp_delivery){job->arena,        tp_context_or_default(job->context),
                                job->item->folder, version ? p.version : NULL,
                                job->item->zip,    .force = job->options->force};
    TP_TRY(tp_delivery_tidy(p.delivery, err));
    bool exists = tp_path_is_folder(job->item->folder);
    if (exists && !version && !job->options->force) {
        job->item->outcome = TP_PACKAGE_SKIPPED;
        return 0;
    }
    p.adds_version = exists && version;
    p.delivery->subfolder = p.adds_version ? p.version : NULL;
    TP_TRY(prepare(&p, err));
    if (p.adds_version && !p.config)
        return tp_fail_input(err, "%s has no " TP_CONFIG_FILE " for a new version to fit; give -o or --name",
                             job->item->folder);
    TP_TRY(tp_request_command(job->remarks, model->name, p.config, &job->item->request, err));
    return deliver(&p, err);
}
