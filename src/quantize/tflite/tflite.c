/* The TFLite and circle target, and the calibration stage of ONE: run the samples, and edit the graph. */
#include "tensorpress/edge.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/path.h"
#include "format/tflite/open.h"
#include "quantize/target.h"
#include "quantize/tflite/joins.h"
#include "quantize/tflite/litert.h"
#include "quantize/tflite/masks.h"
#include "quantize/tflite/noise.h"
#include "quantize/tflite/one.h"
#include "quantize/tflite/output_error.h"
#include "quantize/tflite/weights.h"
#include "run/extremes.h"

typedef struct edge_job {
    tp_arena *arena;
    tp_arena net_arena; /* holds one interpreter at a time, with its copy of the weights */
    const tp_quantize_options *options;
    tp_edge_scheme scheme;
    const tp_context *context;
    const char *out;
    bool to_circle;
    const tp_source *source;
    tp_circle *exact;  /* stays as it was read */
    tp_circle *circle; /* is edited */
    tp_edit edit;
    tp_edit_changes changes;
    tp_edge_config config;
    const tp_net *net;
    tp_samples samples;
    tp_writer *writer;
    tp_report *report;
    tp_edge_layers layers;
    tp_error *err;
} edge_job;

static int blame_model(const edge_job *j, int status)
{
    return status == TP_ERR_ARGUMENT ? status : tp_error_at(j->err, status, "%s", j->source->name);
}

static int refuse_quantized(const tp_circle *circle, tp_error *err)
{
    for (const tp_circle_graph *graph = circle->graphs; graph < circle->graphs + circle->graph_count; graph++)
        for (size_t i = 0; i < graph->tensors.count; i++)
            if (tp_circle_is_quantized(graph->tensors.items[i]))
                return tp_fail_input(
                    err, "the model is already quantized: tensor '%s' is %s; start from the float model",
                    graph->tensors.items[i]->name, tp_circle_type_name(graph->tensors.items[i]->type));
    return 0;
}

static int read_float_model(edge_job *j, tp_circle **circle)
{
    TP_TRY(tp_circle_read(j->arena, j->source, circle, j->err));
    TP_TRY(refuse_quantized(*circle, j->err));
    for (size_t i = (*circle)->graph_count; i-- > 0;) {
        TP_TRY(tp_edit_begin(&j->edit, *circle, i, j->context, &j->changes, j->err));
        TP_TRY(tp_edit_widen_halves(&j->edit, j->err));
    }
    return 0;
}

static void free_net(void *arena)
{
    tp_arena_free(arena);
}

static int read_model(edge_job *j, const tp_circle *opened)
{
    const tp_format *format = tp_format_for_extension(tp_path_extension(j->out));
    j->source = opened->source;
    j->to_circle = format ? format == &tp_format_circle : opened->is_circle;
    TP_TRY(tp_arena_defer(j->arena, free_net, &j->net_arena, j->err));
    TP_TRY(blame_model(j, read_float_model(j, &j->exact)));
    return blame_model(j, read_float_model(j, &j->circle));
}

static int build_net(edge_job *j, const tp_circle *circle)
{
    tp_arena_free(&j->net_arena);
    return tp_net_build(&j->net_arena, circle, j->context, &j->net, j->err);
}

static bool corrects_biases(const edge_job *j)
{
    return j->scheme.action == TP_EDGE_LITERT && !j->options->no_bias_correction && !j->samples.is_random;
}

/* Runs the samples through `circle`. A dry run makes do with the first. */
static int calibrate(edge_job *j, const tp_circle *circle, tp_calibration *calibration)
{
    const tp_calibration_options *options = &j->options->calibration;
    const tp_range_rule *rule = options->rule ? options->rule : tp_edge_default_rule(j->options->type);
    TP_TRY(build_net(j, circle));
    TP_TRY(tp_net_open_samples(j->arena, options, j->exact, j->writer->outputs, j->context, &j->samples,
                               j->err));
    tp_samples samples = j->samples;
    samples.count = j->context->dry_run ? 1 : samples.count;
    return tp_net_calibrate(&j->net_arena, j->net, &samples, rule, corrects_biases(j), j->context,
                            calibration, j->err);
}

static int record_ranges(edge_job *j)
{
    tp_calibration calibration;
    TP_TRY(calibrate(j, j->circle, &calibration));
    return tp_edit_set_ranges(&j->edit, &calibration, j->err);
}

static int run_calibration(edge_job *j, const char *model)
{
    const tp_circle *opened;
    const tp_format *format = tp_format_for_extension(tp_path_extension(j->out));
    if (format && !tp_target_writes(&tp_target_tflite, format))
        return tp_fail(j->err, TP_ERR_ARGUMENT, "%s: the output is a graph, so name it .circle or .tflite",
                       j->out);
    if (j->options->calibration.rule)
        TP_TRY(tp_range_rule_check(j->options->calibration.rule, j->err));
    TP_TRY(tp_circle_open(j->arena, model, j->context, &opened, j->writer, j->err));
    TP_TRY(read_model(j, opened));
    TP_TRY(record_ranges(j));
    TP_TRY(tp_circle_write(j->writer, j->circle, j->to_circle, j->out, j->err));
    return tp_writer_commit(j->writer, j->err);
}

int tp_edge_calibrate(const char *model, const char *out, const tp_calibration_options *options,
                      const tp_context *context, uint64_t *sample_count, tp_error *err)
{
    tp_arena arena = {0};
    tp_writer writer;
    tp_quantize_options all = {.calibration = options ? *options : (tp_calibration_options){0}};
    edge_job j = {.arena = &arena,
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

/* The stages that need no samples treat every subgraph, but the config is for the main one. */
static int edit_weights(edge_job *j)
{
    for (size_t i = j->circle->graph_count; i-- > 0;) {
        const tp_precision *layers = i == 0 ? j->config.layers : NULL;
        TP_TRY(tp_edit_begin(&j->edit, j->circle, i, j->context, &j->changes, j->err));
        if (j->scheme.action == TP_EDGE_WEIGHTS_ONLY)
            TP_TRY(tp_weights_quantize_all(&j->edit, layers, j->config.usual, !j->to_circle, j->err));
        else
            TP_TRY(tp_weights_round_all(&j->edit, layers, j->config.usual, j->err));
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

static int quantize_weights(edge_job *j)
{
    if (j->scheme.action == TP_EDGE_ROUND_WEIGHTS && has_ranges(j->circle->graphs))
        tp_warn(j->context, "%s: this stage comes before calibration, and erases the recorded ranges",
                j->source->name);
    TP_TRY(blame_model(j, edit_weights(j)));
    if (j->scheme.action == TP_EDGE_WEIGHTS_ONLY && j->changes.count == 0)
        tp_warn(j->context, "%s: no convolution or dense layer has constant weights, so nothing changes",
                j->source->name);
    return 0;
}

static int finish_graph(edge_job *j, int status)
{
    TP_TRY(blame_model(j, status));
    if (j->circle->graph_count > 1)
        tp_warn(j->context, "%s: only the first of its %zu subgraphs is quantized", j->source->name,
                j->circle->graph_count);
    if (!j->options->save_min_max)
        tp_edit_drop_ranges(&j->edit);
    return tp_edit_finish(&j->edit, j->err);
}

static int quantize_with_ranges(edge_job *j)
{
    return finish_graph(j, tp_one_quantize(&j->edit, &j->config, j->options->tf_style_maxpool, j->err));
}

/* ONE's rules cannot keep a layer float, so what they would ruin is refused. */
static int check_ranges_for_one(const edge_job *j, const tp_calibration *calibration)
{
    TP_TRY(tp_masks_refuse(&j->edit, calibration, j->err));
    const tp_join *joins = tp_joins_trace(&j->edit, calibration->ranges, &j->config);
    if (!joins)
        return tp_fail_memory(j->err);
    const tp_circle_operators *layers = &j->edit.graph->operators;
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

static int quantize_for_one(edge_job *j)
{
    tp_calibration calibration;
    TP_TRY(blame_model(j, edit_weights(j)));
    TP_TRY(calibrate(j, j->circle, &calibration));
    TP_TRY(blame_model(j, check_ranges_for_one(j, &calibration)));
    TP_TRY(tp_edit_set_ranges(&j->edit, &calibration, j->err));
    TP_TRY(quantize_with_ranges(j));
    return build_net(j, j->exact);
}

static int edit_for_litert(edge_job *j, tp_edit *edit, const tp_calibration *calibration)
{
    for (size_t i = 0; i < edit->graph->tensors.count; i++)
        edit->graph->tensors.items[i]->quantization = (tp_circle_quantization){0};
    if (j->options->save_min_max)
        TP_TRY(tp_edit_set_ranges(edit, calibration, j->err));
    tp_edge_config config = j->config;
    config.layers = tp_arena_copy(j->arena, config.layers, j->net->node_count * sizeof *config.layers);
    return config.layers ? tp_litert_quantize(edit, calibration, &config, j->err) : tp_fail_memory(j->err);
}

/* Quantizes a copy of the model in silence, for a trial. */
static int draft(edge_job *j, const tp_calibration *calibration, tp_circle_operators *layers)
{
    tp_context silent = *j->context;
    tp_edit_changes changes = {0};
    tp_circle *circle;
    tp_edit edit;
    silent.log = NULL;
    TP_TRY(tp_circle_read(j->arena, j->source, &circle, j->err));
    TP_TRY(tp_edit_begin(&edit, circle, 0, &silent, &changes, j->err));
    TP_TRY(tp_edit_widen_halves(&edit, j->err));
    *layers = edit.graph->operators;
    return blame_model(j, edit_for_litert(j, &edit, calibration));
}

/* Through a deep model the weights' mean errors pile up, and taking them out of the biases pays. In a small
 * one it harms about as often as it helps, so there it has to prove itself. */
static int judge_bias_correction(edge_job *j, tp_calibration *calibration)
{
    if (!corrects_biases(j) || !tp_output_error_is_cheap(j->net) || j->context->dry_run)
        return 0;
    tp_calibration without = *calibration;
    without.means = NULL;
    tp_circle_operators plain, corrected;
    bool helps;
    TP_TRY(draft(j, &without, &plain));
    TP_TRY(draft(j, calibration, &corrected));
    TP_TRY(tp_output_error_compare(j->arena, j->net, &j->samples, &plain, &corrected, j->context, &helps,
                                   j->err));
    if (!helps)
        *calibration = without;
    return 0;
}

static int quantize_for_litert(edge_job *j)
{
    tp_calibration calibration;
    TP_TRY(calibrate(j, j->exact, &calibration));
    TP_TRY(judge_bias_correction(j, &calibration));
    return finish_graph(j, edit_for_litert(j, &j->edit, &calibration));
}

static int quantize_in_one_go(edge_job *j)
{
    tp_circle_operators layers = j->edit.graph->operators; /* in the order of the float model's */
    TP_TRY(j->scheme.action == TP_EDGE_ONE ? quantize_for_one(j) : quantize_for_litert(j));
    if (!j->context->dry_run && (j->report || j->options->measure_layers))
        TP_TRY(tp_measure_layers(j->arena, j->net, &j->samples, &layers, j->report, j->context, &j->layers,
                                 j->err));
    tp_arena_free(&j->net_arena);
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
    if (scheme.action == TP_EDGE_WEIGHTS_ONLY)
        return " weights";
    return scheme.action == TP_EDGE_LITERT && scheme.type == TP_TYPE_I16 ? "x8" : "";
}

static int begin(tp_quantize_job *job, tp_error *err)
{
    const tp_quantize_options *options = job->options;
    edge_job *j = job->state;
    *j = (edge_job){
        .arena = job->arena, .options = options, .context = job->context, .writer = &job->writer, .err = err};
    TP_TRY(tp_edge_choose_scheme(options, &j->scheme, err));
    if (options->calibration.rule)
        TP_TRY(tp_range_rule_check(options->calibration.rule, err));
    const char *label =
        tp_arena_printf(job->arena, "%s%s", tp_circle_type_name(j->scheme.type), label_suffix(j->scheme));
    return label ? tp_quantize_add_output(job, options->type, label, err) : tp_fail_memory(err);
}

static int prepare(edge_job *j, const tp_circle *opened)
{
    const tp_quantize_options *options = j->options;
    TP_TRY(read_model(j, opened));
    if (j->scheme.action == TP_EDGE_ONE && !j->to_circle)
        return tp_fail(j->err, TP_ERR_ARGUMENT,
                       "%s: %s follows ONE's rules, which LiteRT does not; ask for int8 or int16x8, "
                       "or write a .circle file",
                       j->out, tp_circle_type_name(j->scheme.type));
    bool calibrates = j->scheme.action == TP_EDGE_LITERT || j->scheme.action == TP_EDGE_ONE;
    if (calibrates && !options->calibration.data)
        TP_TRY(blame_model(
            j, tp_mismatch(j->context, j->err,
                           "%s needs samples to find the range of each activation, and random ones give "
                           "wrong answers; give real inputs with --input_data, or ask for int8 "
                           "--weights-only, which needs none",
                           options->type)));
    TP_TRY(tp_edge_config_load(j->arena, options, j->scheme, j->circle, &j->config, j->err));
    const char *inputs[] = {options->config, options->calibration.data};
    for (size_t i = 0; i < TP_COUNT_OF(inputs); i++)
        if (inputs[i] && tp_path_exists(inputs[i]))
            TP_TRY(tp_outputs_protect(j->writer->outputs, inputs[i], j->err));
    return 0;
}

static int edit_graph(edge_job *j)
{
    switch (j->scheme.action) {
    case TP_EDGE_LITERT:
    case TP_EDGE_ONE:
        return quantize_in_one_go(j);
    case TP_EDGE_WITH_RANGES:
        return quantize_with_ranges(j);
    default:
        return quantize_weights(j);
    }
}

static int plan(tp_quantize_job *job, tp_error *err)
{
    edge_job *j = job->state;
    tp_quantize_output *output = &job->outputs.items[0];
    j->out = output->path;
    j->report = job->page;
    TP_TRY(prepare(j, tp_circle_of(job->source)));
    TP_TRY(edit_graph(j));

    uint64_t others = tp_outputs_bytes(j->writer->outputs);
    TP_TRY(tp_circle_write(j->writer, j->circle, j->to_circle, j->out, err));
    output->written.file_count = 1;
    output->written.source_bytes = j->source->size;
    output->written.bytes = tp_outputs_bytes(j->writer->outputs) - others;
    return 0;
}

static int summarize(tp_quantize_job *job, size_t output, tp_error *err)
{
    edge_job *j = job->state;
    (void)output;
    for (size_t i = 0; i < j->layers.count; i++)
        TP_TRY(tp_quantize_result_add_layer(job->result, &j->layers.items[i], err));
    return tp_measure_changes(job->arena, &j->changes, job->page, job->context, job->result, err);
}

const tp_quantize_target tp_target_tflite = {
    .name = "tflite",
    .model_noun = "a circle or TFLite model",
    .types = "int8, int16x8, uint8 or int16",
    .formats = {&tp_format_tflite, &tp_format_circle},
    .is_graph = true,
    .state_size = sizeof(edge_job),
    .knows_type = tp_edge_knows_type,
    .begin = begin,
    .plan = plan,
    .summarize = summarize,
};
