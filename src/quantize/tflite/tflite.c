/* The TFLite and circle target, and the calibration stage of ONE: run the samples, and edit the graph. */
#include "tensorpress/edge.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/path.h"
#include "format/tflite/open.h"
#include "quantize/target.h"
#include "quantize/tflite/constants.h"
#include "quantize/tflite/joins.h"
#include "quantize/tflite/masks.h"
#include "quantize/tflite/one.h"
#include "quantize/tflite/trials.h"
#include "quantize/tflite/weights.h"
#include "run/extremes.h"

#define NAMED_SHARE 0.1

enum {
    NOTED_VALUES = 1024 /* a smaller constant that stays float needs no reason */
};

static int open_samples(tp_edge_job *j, const tp_circle *circle)
{
    TP_TRY(tp_edge_load_net(j, circle));
    return tp_net_open_samples(j->arena, &j->options->calibration, j->exact, j->writer->outputs, j->context,
                               &j->samples, j->err);
}

/* Runs the samples through the job's net. A dry run makes do with the first. */
static int calibrate(tp_edge_job *j)
{
    const tp_range_rule *rule = j->options->calibration.rule;
    bool is_litert = j->scheme.action == TP_EDGE_LITERT;
    tp_calibration_request request = {.rule = rule ? rule : tp_edge_default_rule(j->options->type),
                                      .wants_means = is_litert && !j->options->no_bias_correction &&
                                                     !j->samples.is_random,
                                      .allows_lowest = is_litert,
                                      .see_output = is_litert ? tp_trials_keep_output : NULL,
                                      .user = j};
    tp_samples samples = j->samples;
    samples.count = j->context->dry_run ? 1 : samples.count;
    return tp_net_calibrate(j->arena, j->net, &samples, &request, j->context, &j->calibration, j->err);
}

static int run_calibration(tp_edge_job *j, const char *model)
{
    const tp_circle *opened;
    const tp_format *format = tp_format_for_extension(tp_path_extension(j->out));
    if (format && !tp_target_writes(&tp_target_tflite, format))
        return tp_fail(j->err, TP_ERR_ARGUMENT, "%s: the output is a graph, so name it .circle or .tflite",
                       j->out);
    if (j->options->calibration.rule)
        TP_TRY(tp_range_rule_check(j->options->calibration.rule, j->err));
    TP_TRY(tp_circle_open(j->arena, model, j->context, &opened, j->writer, j->err));
    TP_TRY(tp_edge_read(j, opened));
    TP_TRY(open_samples(j, j->draft->circle));
    TP_TRY(calibrate(j));
    TP_TRY(tp_edit_set_ranges(&j->draft->edit, &j->calibration, j->err));
    TP_TRY(tp_circle_write(j->writer, j->draft->circle, j->to_circle, j->out, j->err));
    return tp_writer_commit(j->writer, j->err);
}

int tp_edge_calibrate(const char *model, const char *out, const tp_calibration_options *options,
                      const tp_context *context, uint64_t *sample_count, tp_error *err)
{
    tp_arena arena = {0};
    tp_writer writer;
    tp_quantize_options all = {.calibration = options ? *options : (tp_calibration_options){0}};
    tp_edge_job j = {.arena = &arena,
                     .options = &all,
                     .scheme.action = TP_EDGE_ONE,
                     .context = tp_context_or_default(context),
                     .out = out,
                     .writer = &writer,
                     .err = err};
    int status = run_calibration(&j, model);
    if (status == 0 && sample_count)
        *sample_count = j.samples.count;
    tp_arena_free(&arena);
    return status;
}

/* It treats every subgraph, but the config is for the main one. */
static int round_weights(tp_edge_job *j)
{
    tp_edge_draft *d = j->draft;
    for (size_t i = d->circle->graph_count; i-- > 0;) {
        TP_TRY(tp_edit_begin(&d->edit, d->circle, i, j->context, &d->changes, j->err));
        TP_TRY(tp_edge_blame(
            j, tp_weights_round_all(&d->edit, i == 0 ? j->config.layers : NULL, j->config.usual, j->err)));
    }
    return 0;
}

static bool has_ranges(const tp_circle_graph *graph)
{
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i]->quantization.min.count)
            return true;
    return false;
}

static int run_first_stage(tp_edge_job *j)
{
    if (has_ranges(j->exact->graphs))
        tp_warn(j->context, "%s: this stage comes before calibration, and erases the recorded ranges",
                j->source->name);
    return round_weights(j);
}

static void warn_of_subgraphs(const tp_edge_job *j)
{
    if (j->exact->graph_count > 1)
        tp_warn(j->context, "%s: only the first of its %zu subgraphs is quantized", j->source->name,
                j->exact->graph_count);
}

static int quantize_with_ranges(tp_edge_job *j)
{
    tp_edit *edit = &j->draft->edit;
    TP_TRY(tp_edge_blame(j, tp_one_quantize(edit, &j->config, j->options->tf_style_maxpool, j->err)));
    warn_of_subgraphs(j);
    if (!j->options->save_min_max)
        tp_edit_drop_ranges(edit);
    return tp_edit_finish(edit, j->err);
}

/* ONE's rules cannot keep a layer float, so what they would ruin is refused. */
static int check_ranges_for_one(const tp_edge_job *j, const tp_calibration *calibration)
{
    TP_TRY(tp_masks_refuse(&j->draft->edit, calibration, j->err));
    const tp_join *joins = tp_joins_trace(&j->draft->edit, calibration->ranges, &j->config);
    if (!joins)
        return tp_fail_memory(j->err);
    const tp_circle_operators *layers = &j->draft->edit.graph->operators;
    for (size_t i = 0; i < layers->count; i++) {
        const tp_circle_tensor *output = tp_circle_first_output(layers->items[i]);
        tp_type type = j->config.layers[i].type;
        if (output && tp_range_is_finite(calibration->ranges[output->index]) &&
            tp_join_is_crushed(&joins[output->index], type))
            return tp_join_refuse(&joins[output->index], type,
                                  "ask for int16, or scale the parts alike in the model", j->context, j->err);
    }
    return 0;
}

static int quantize_for_one(tp_edge_job *j)
{
    TP_TRY(round_weights(j));
    TP_TRY(open_samples(j, j->draft->circle));
    TP_TRY(tp_trials_begin(j));
    TP_TRY(calibrate(j));
    TP_TRY(tp_edge_blame(j, check_ranges_for_one(j, &j->calibration)));
    TP_TRY(tp_edit_set_ranges(&j->draft->edit, &j->calibration, j->err));
    tp_edge_unload_net(j);
    return quantize_with_ranges(j);
}

static int quantize_for_litert(tp_edge_job *j)
{
    TP_TRY(open_samples(j, j->exact));
    TP_TRY(tp_trials_begin(j));
    TP_TRY(calibrate(j));
    TP_TRY(tp_trials_judge_bias_correction(j));
    TP_TRY(tp_edge_draft_quantize(j, j->draft, NULL));
    warn_of_subgraphs(j);
    return 0;
}

/* The share of the listed values that stay float. 1 if there are none. */
static double float_share(const tp_edit_changes *changes)
{
    double values = 0, floats = 0;
    for (const tp_edit_change *change = changes->list.items; change != TP_END(&changes->list); change++) {
        values += (double)change->before->count;
        floats += tp_circle_is_float(change->after) ? (double)change->before->count : 0;
    }
    return values > 0 ? floats / values : 1;
}

static int quantize_weights(tp_edge_job *j)
{
    if (j->options->calibration.data && !j->options->stage) {
        TP_TRY(open_samples(j, j->exact));
        TP_TRY(tp_trials_begin(j));
        tp_edge_unload_net(j);
    }
    TP_TRY(tp_edge_draft_quantize(j, j->draft, NULL));
    if (float_share(&j->draft->changes) == 1)
        tp_warn(j->context, "%s: no layer has constant weights that can be %s, so nothing changes",
                j->source->name, tp_circle_type_name(j->scheme.type));
    return tp_trials_conclude(j);
}

static int quantize_in_one_go(tp_edge_job *j)
{
    TP_TRY(j->scheme.action == TP_EDGE_ONE ? quantize_for_one(j) : quantize_for_litert(j));
    TP_TRY(tp_trials_conclude(j));
    tp_circle_operators layers = j->draft->layers;
    if (!j->context->dry_run && (j->report || j->options->measure_layers)) {
        TP_TRY(tp_edge_load_net(j, j->exact));
        TP_TRY(tp_measure_layers(j->arena, j->net, &j->samples, &layers, j->draft->needs, j->report,
                                 j->context, &j->layers, j->err));
    }
    tp_edge_unload_net(j);
    if (!j->report)
        return 0;
    char count[64];
    (void)snprintf(count, sizeof count, "%" PRIu64 "%s sample%s", j->samples.count,
                   j->samples.is_random ? " random" : "", tp_plural(j->samples.count));
    for (size_t i = 0; i < layers.count; i++)
        if (tp_circle_is_float(tp_circle_first_output(layers.items[i])))
            TP_TRY(tp_report_add_note(j->report, "Stayed float",
                                      tp_circle_layer_name(j->exact->graphs->operators.items[i]),
                                      tp_circle_operator_name(layers.items[i]).text, j->err));
    return tp_report_add_fact(j->report, "Calibration", count, j->err);
}

static const char *label_suffix(tp_edge_scheme scheme)
{
    if (scheme.action == TP_EDGE_ROUND_WEIGHTS)
        return " grid for the weights";
    if (scheme.action == TP_EDGE_WEIGHTS_ONLY || scheme.action == TP_EDGE_HALVES)
        return " weights";
    return scheme.action == TP_EDGE_LITERT && scheme.type == TP_TYPE_I16 ? "x8" : "";
}

static int begin(tp_quantize_job *job, tp_error *err)
{
    const tp_quantize_options *options = job->options;
    tp_edge_job *j = job->state;
    *j = (tp_edge_job){
        .arena = job->arena, .options = options, .context = job->context, .writer = &job->writer, .err = err};
    TP_TRY(tp_edge_choose_scheme(options, &j->scheme, err));
    if (options->calibration.rule)
        TP_TRY(tp_range_rule_check(options->calibration.rule, err));
    const char *label =
        tp_arena_printf(job->arena, "%s%s", tp_circle_type_name(j->scheme.type), label_suffix(j->scheme));
    return label ? tp_quantize_add_output(job, options->type, label, err) : tp_fail_memory(err);
}

static int prepare(tp_edge_job *j, const tp_circle *opened)
{
    const tp_quantize_options *options = j->options;
    TP_TRY(tp_edge_read(j, opened));
    if (j->scheme.action == TP_EDGE_ONE && !j->to_circle)
        return tp_fail(j->err, TP_ERR_ARGUMENT,
                       "%s: %s follows ONE's rules, which LiteRT does not; ask for int8 or int16x8, "
                       "or write a .circle file",
                       j->out, tp_circle_type_name(j->scheme.type));
    bool calibrates = j->scheme.action == TP_EDGE_LITERT || j->scheme.action == TP_EDGE_ONE;
    if (calibrates && !options->calibration.data)
        TP_TRY(tp_edge_blame(
            j, tp_mismatch(j->context, j->err,
                           "%s needs samples to find the range of each activation, and random ones give "
                           "wrong answers; give real inputs with --input_data, or ask for int8 "
                           "--weights-only, which needs none",
                           options->type)));
    TP_TRY(tp_edge_config_load(j->arena, options, j->scheme, j->draft->circle, &j->config, j->err));
    const char *inputs[] = {options->config, options->calibration.data};
    for (size_t i = 0; i < TP_COUNT_OF(inputs); i++)
        if (inputs[i] && tp_path_exists(inputs[i]))
            TP_TRY(tp_outputs_protect(j->writer->outputs, inputs[i], j->err));
    return 0;
}

static int edit_graph(tp_edge_job *j)
{
    switch (j->scheme.action) {
    case TP_EDGE_LITERT:
    case TP_EDGE_ONE:
        return quantize_in_one_go(j);
    case TP_EDGE_WITH_RANGES:
        return quantize_with_ranges(j);
    case TP_EDGE_ROUND_WEIGHTS:
        return run_first_stage(j);
    default:
        return quantize_weights(j);
    }
}

static int list_floats(tp_edit *edit, tp_error *err)
{
    for (size_t i = 0; i < edit->graph->tensors.count; i++) {
        const tp_circle_tensor *tensor = edit->graph->tensors.items[i];
        if (!tp_circle_is_float_constant(tensor))
            continue;
        const char *note = tensor->data->count < NOTED_VALUES ? NULL : TP_EDIT_LAYER_STAYS_FLOAT;
        TP_TRY(tp_edit_list_once(edit, (tp_edit_change){tensor->data, tensor, note}, err));
    }
    return 0;
}

static int finish_model(tp_edge_job *j)
{
    tp_edge_draft *d = j->draft;
    for (size_t i = 0; i < d->circle->graph_count; i++) {
        TP_TRY(tp_edit_begin(&d->edit, d->circle, i, j->context, &d->changes, j->err));
        if (!j->options->stage)
            TP_TRY(list_floats(&d->edit, j->err));
        if (!j->to_circle)
            TP_TRY(tp_constants_keep_sparse(&d->edit, j->err));
    }
    return j->options->stage && j->to_circle ? 0 : tp_circle_update_runtime_version(d->circle, j->err);
}

/* It names float32 too where that holds more than the biases and the like. */
static int relabel(const tp_edge_job *j, const char **label)
{
    double share = float_share(&j->draft->changes);
    if (j->scheme.action != TP_EDGE_HALVES && j->scheme.action != TP_EDGE_WEIGHTS_ONLY)
        return 0;
    if (share == 1)
        *label = "float32 weights";
    else if (share >= NAMED_SHARE)
        *label = tp_arena_printf(j->arena, "%s and float32 weights", tp_circle_type_name(j->scheme.type));
    return *label ? 0 : tp_fail_memory(j->err);
}

static int plan(tp_quantize_job *job, tp_error *err)
{
    tp_edge_job *j = job->state;
    tp_quantize_output *output = &job->outputs.items[0];
    j->out = output->path;
    j->report = job->page;
    TP_TRY(prepare(j, tp_circle_of(job->source)));
    TP_TRY(edit_graph(j));
    TP_TRY(finish_model(j));
    TP_TRY(relabel(j, &output->written.label));

    uint64_t others = tp_outputs_bytes(j->writer->outputs);
    TP_TRY(tp_circle_write(j->writer, j->draft->circle, j->to_circle, j->out, err));
    output->written.measured = j->measured;
    output->written.file_count = 1;
    output->written.source_bytes = j->source->size;
    output->written.bytes = tp_outputs_bytes(j->writer->outputs) - others;
    return 0;
}

static int summarize(tp_quantize_job *job, size_t output, tp_error *err)
{
    tp_edge_job *j = job->state;
    (void)output;
    for (size_t i = 0; i < j->layers.count; i++)
        TP_TRY(tp_quantize_result_add_layer(job->result, &j->layers.items[i], err));
    TP_TRY(tp_quantize_result_add_float_nodes(job->result, &j->choice.float_nodes, err));
    return tp_measure_changes(job->arena, &j->draft->changes, job->page, job->context, job->result, err);
}

static const tp_advice advice[] = {{"cannot take it", "fp16 halves any constant"},
                                   {"its layer does", "try int8 --weights-only, or fp16"},
                                   {"65504", "try int8 --weights-only"},
                                   {0}};

const tp_quantize_target tp_target_tflite = {
    .name = "tflite",
    .model_noun = "a circle or TFLite model",
    .types = "int8, int16x8, fp16, uint8 or int16",
    .formats = {&tp_format_tflite, &tp_format_circle},
    .is_graph = true,
    .advice = advice,
    .state_size = sizeof(tp_edge_job),
    .knows_type = tp_edge_knows_type,
    .begin = begin,
    .plan = plan,
    .summarize = summarize,
};
