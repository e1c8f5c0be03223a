#include "cli/summary.h"

#include <math.h>
#include <stdio.h>

#include "api/quantize.h"
#include "base/checked.h"
#include "base/map.h"
#include "cli/print.h"
#include "cli/terminal.h"
#include "metric/error.h"
#include "tensor/tensor.h"

enum {
    FLOAT_NODES_SHOWN = 20,
    WORST_SHOWN = 5,
    NOTES_SHOWN = 8
};

typedef struct summary {
    tp_arena *arena;
    const tp_quantize_result *result;
    size_t index;
    const tp_quantized_model *model;
} summary;

typedef struct totals {
    size_t tensors;
    uint64_t values;
    uint64_t measured_values; /* a part measures only the tensors that it makes */
    uint64_t bytes;
    double squared_errors;  /* relative ones, so that tensors of any scale count by their size */
    uint64_t output_values; /* the same two for the errors of outputs */
    double squared_output_errors;
} totals;

static const tp_quantized_tensor *tensor_at(const summary *s, size_t index)
{
    return tp_quantize_result_tensor(s->result, s->index, index);
}

static double error_of(const tp_quantized_tensor *tensor)
{
    return tensor ? tp_relative_error((tp_error_sums){tensor->signal, tensor->noise}) : 0;
}

static double output_error_of(const tp_quantized_tensor *tensor)
{
    return tp_relative_error((tp_error_sums){tensor->output_signal, tensor->output_noise});
}

/* What a tensor is ranked by. Feedback adds to the error of the weights, so that says little. */
static double harm_of(const tp_quantized_tensor *tensor)
{
    return tensor && tensor->output_signal > 0 ? output_error_of(tensor) : error_of(tensor);
}

static void add_output_cell(cli_table *table, double error)
{
    if (error > 0)
        cli_cell(table, "in outputs %.2f%%", 100 * error);
    else
        cli_cell(table, "%s", "");
}

static void add_to(totals *sum, const tp_quantized_tensor *tensor)
{
    sum->tensors++;
    sum->values += tensor->value_count;
    sum->measured_values += tensor->signal > 0 ? tensor->value_count : 0;
    sum->bytes += tensor->bytes;
    sum->squared_errors += error_of(tensor) * error_of(tensor) * (double)tensor->value_count;
    sum->output_values += tensor->output_signal > 0 ? tensor->value_count : 0;
    sum->squared_output_errors +=
        output_error_of(tensor) * output_error_of(tensor) * (double)tensor->value_count;
}

static int print_plan(const summary *s, tp_error *err)
{
    static const char *const headings[] = {"tensor", "shape", "from", "to", "size", ""};
    cli_table table = {.arena = s->arena, .alignment = "llllrl"};
    for (size_t i = 0; i < TP_COUNT_OF(headings); i++)
        cli_cell(&table, "%s", headings[i]);
    for (size_t i = 0; i < s->model->tensor_count; i++) {
        const tp_quantized_tensor *tensor = tensor_at(s, i);
        tp_shape shape = {.rank = (unsigned)tp_min(tensor->rank, TP_MAX_RANK)};
        memcpy(shape.dims, tensor->shape, shape.rank * sizeof *shape.dims);
        cli_cell(&table, "%s", tensor->name);
        cli_cell(&table, "%s", tp_shape_text(&shape).text);
        cli_cell(&table, "%s", tp_type_name(tensor->source_type));
        cli_cell(&table, "%s", tp_type_name(tensor->type));
        cli_cell(&table, "%s", tp_size_text(tensor->bytes).text);
        cli_cell(&table, "%s", tensor->note ? tensor->note : "");
    }
    TP_TRY(cli_print_table(&table, err));
    cli_print_blank_line();
    return 0;
}

static void print_headline(const summary *s, const tp_context *context)
{
    const tp_quantized_model *model = s->model;
    totals all = {0};
    for (size_t i = 0; i < model->tensor_count; i++)
        add_to(&all, tensor_at(s, i));
    char files[48] = "", time[64] = "dry run, nothing written";
    if (model->file_count > 1)
        (void)snprintf(files, sizeof files, " in %zu files", model->file_count);
    if (!context->dry_run && context->part_count)
        (void)snprintf(time, sizeof time, "part %u of %u in %.2f s", context->part, context->part_count,
                       cli_elapsed());
    else if (!context->dry_run)
        (void)snprintf(time, sizeof time, "%.2f s", cli_elapsed());
    cli_print("%s: %s, %s -> %s%s, %.2f bits per weight, %s", model->path, model->label,
              tp_size_text(model->source_bytes).text, tp_size_text(model->bytes).text, files,
              all.values ? 8.0 * (double)all.bytes / (double)all.values : 0.0, time);
}

static int print_types(const summary *s, tp_error *err)
{
    totals by_type[TP_TYPE_COUNT] = {0};
    for (size_t i = 0; i < s->model->tensor_count; i++)
        add_to(&by_type[tensor_at(s, i)->type], tensor_at(s, i));
    cli_table table = {.arena = s->arena, .alignment = "lrrll", .indent = "  "};
    for (tp_type type = TP_TYPE_NONE; type < TP_TYPE_COUNT; type++) {
        const totals *sum = &by_type[type];
        if (sum->tensors == 0)
            continue;
        cli_cell(&table, "%s", tp_type_name(type));
        cli_cell(&table, "%zu tensor%s", sum->tensors, sum->tensors == 1 ? " " : "s");
        cli_cell(&table, "%s", tp_size_text(sum->bytes).text);
        if (sum->squared_errors > 0)
            cli_cell(&table, "error %.2f%%", 100 * sqrt(sum->squared_errors / (double)sum->measured_values));
        else
            cli_cell(&table, "%s", "");
        add_output_cell(&table, sqrt(sum->squared_output_errors / (double)tp_max(sum->output_values, 1)));
    }
    return cli_print_table(&table, err);
}

/* One line for all tensors that have the same note. */
static int print_notes(const summary *s, tp_error *err)
{
    typedef struct note_group {
        const tp_quantized_tensor *first;
        size_t others;
    } note_group;
    TP_VECTOR(note_group) groups = {0};
    tp_map seen = {0};
    for (size_t i = 0, at; i < s->model->tensor_count; i++) {
        const tp_quantized_tensor *tensor = tensor_at(s, i);
        if (!tensor->note)
            continue;
        if (tp_map_find(&seen, tp_string_of(tensor->note), &at) && at < groups.count) {
            groups.items[at].others++;
        } else {
            TP_TRY(tp_map_put(s->arena, &seen, tp_string_of(tensor->note), groups.count, err));
            TP_TRY(TP_PUSH(s->arena, &groups, err, (note_group){tensor, 0}));
        }
    }
    for (size_t i = 0; i < tp_min(groups.count, NOTES_SHOWN); i++) {
        const note_group *group = &groups.items[i];
        if (group->others)
            cli_print("  %s and %zu more: %s", group->first->name, group->others, group->first->note);
        else
            cli_print("  %s: %s", group->first->name, group->first->note);
    }
    if (groups.count > NOTES_SHOWN)
        cli_print("  and %zu more notes, which --dry-run lists", groups.count - NOTES_SHOWN);
    return 0;
}

static int print_worst(const summary *s, tp_error *err)
{
    const tp_quantized_tensor *worst[WORST_SHOWN] = {0};
    for (size_t i = 0; i < s->model->tensor_count; i++) {
        const tp_quantized_tensor *tensor = tensor_at(s, i);
        for (size_t place = 0; place < WORST_SHOWN; place++)
            if (harm_of(tensor) > harm_of(worst[place])) {
                const tp_quantized_tensor *displaced = worst[place];
                worst[place] = tensor;
                tensor = displaced;
            }
    }
    cli_table table = {.arena = s->arena, .alignment = "llrl", .indent = "    "};
    for (size_t i = 0; i < WORST_SHOWN && worst[i]; i++) {
        cli_cell(&table, "%s", worst[i]->name);
        cli_cell(&table, "%s", tp_type_name(worst[i]->type));
        cli_cell(&table, "%.2f%%", 100 * error_of(worst[i]));
        add_output_cell(&table, output_error_of(worst[i]));
    }
    if (worst[0])
        cli_print("  largest errors (relative RMS%s):", s->model->weighted ? ", weighted by importance" : "");
    return cli_print_table(&table, err);
}

static int print_layers(const summary *s, tp_error *err)
{
    cli_table table = {.arena = s->arena, .alignment = "rlll", .indent = "    "};
    for (size_t i = 0; i < s->model->layer_count; i++) {
        const tp_quantized_layer *layer = tp_quantize_result_layer(s->result, s->index, i);
        cli_cell(&table, "%s", tp_decibel_text(layer->snr).text);
        cli_cell(&table, "%s", tp_type_name(layer->type));
        cli_cell(&table, "%s", layer->operation);
        cli_cell(&table, "%s", layer->name);
    }
    if (s->model->layer_count)
        cli_print("  signal-to-noise ratio (SNR) of each layer, worst first:");
    return cli_print_table(&table, err);
}

static void print_float_nodes(const summary *s)
{
    size_t count = s->model->float_node_count;
    if (count)
        cli_print("  %zu node%s float, since the outputs lose too much otherwise (see --min-snr):", count,
                  count == 1 ? " stays" : "s stay");
    for (size_t i = 0; i < count && i < FLOAT_NODES_SHOWN; i++)
        cli_print("    %s", tp_quantize_result_float_node(s->result, s->index, i));
    if (count > FLOAT_NODES_SHOWN)
        cli_print("    and %zu more, which --json lists", count - FLOAT_NODES_SHOWN);
}

static int print_measured(const summary *s, tp_error *err)
{
    const tp_measured_outputs *measured = &s->model->measured;
    if (measured->count == 0)
        return 0;
    cli_table table = {.arena = s->arena, .alignment = "lrl", .indent = "    "};
    for (const tp_measured_output *output = measured->items; output < measured->items + measured->count;
         output++) {
        cli_cell(&table, "%s", output->name);
        cli_cell(&table, "%s", tp_decibel_text(output->snr_db).text);
        cli_cell(&table, isnan(output->top1) ? "%.0s" : "top-1 agreement %s",
                 cli_share_text(output->top1).text);
    }
    if (measured->problem)
        cli_print("  %s", measured->problem);
    cli_print("  SNR of the outputs, on %s sample%s:", cli_count_text(measured->sample_count).text,
              tp_plural(measured->sample_count));
    return cli_print_table(&table, err);
}

static int print_model(const cli_line *line, const summary *s, tp_error *err)
{
    if (s->index > 0)
        cli_print_blank_line();
    if (line->call->context.dry_run)
        TP_TRY(print_plan(s, err));
    print_headline(s, &line->call->context);
    TP_TRY(print_types(s, err));
    if (!line->call->context.dry_run)
        TP_TRY(print_notes(s, err));
    TP_TRY(print_worst(s, err));
    print_float_nodes(s);
    TP_TRY(print_layers(s, err));
    return print_measured(s, err);
}

int cli_print_summary(cli_line *line, tp_error *err)
{
    const tp_quantize_result *result = ((tp_quantize_call *)line->call)->result;
    for (size_t i = 0; !line->quiet && i < tp_quantize_result_count(result); i++)
        TP_TRY(
            print_model(line, &(summary){line->arena, result, i, tp_quantize_result_model(result, i)}, err));
    return 0;
}
