/* The two forms of `quantize` for circle and TFLite: in one step, and stage by stage as ONE does it. */
#include "cli/edge.h"

#include <math.h>

#include "base/checked.h"
#include "base/path.h"
#include "cli/print.h"
#include "cli/summary.h"
#include "format/tflite/tflite.h"

static const char *const granularities[] = {"layer", "channel", NULL};

static int read_granularity(const char *word, tp_granularity *granularity, tp_error *err)
{
    int index;
    TP_TRY(cli_choose("granularity", word, granularities, &index, err));
    *granularity = index ? TP_PER_CHANNEL : TP_PER_LAYER;
    return 0;
}

static int read_types(const cli_call *call, const char *name, tp_edge_types *types, tp_error *err)
{
    TP_VECTOR(tp_type) list = {0};
    for (const char *rest = cli_value(call, name); rest;
         rest = strchr(rest, ',') ? strchr(rest, ',') + 1 : NULL) {
        const char *word = tp_arena_copy(call->arena, rest, strcspn(rest, ","));
        tp_type type;
        TP_TRY(word ? tp_type_parse(word, &type, err) : tp_fail_memory(err));
        TP_TRY(TP_PUSH(call->arena, &list, err, type));
    }
    *types = (tp_edge_types){list.items, list.count};
    return 0;
}

static void add_layer(void *table, const tp_edge_layer *layer)
{
    if (isinf(layer->snr) && layer->snr > 0)
        cli_cell(table, "exact");
    else
        cli_cell(table, "%.1f dB", layer->snr);
    cli_cell(table, "%s", tp_type_name(layer->type));
    cli_cell(table, "%s", layer->operation);
    cli_cell(table, "%s", layer->name);
}

static int quantize(cli_call *call, const char *model, const char *out, tp_edge_options *options,
                    tp_error *err)
{
    cli_table layers = {.arena = call->arena, .alignment = "rlll", .indent = "    "};
    tp_quantize_result *result;
    options->config = cli_value(call, "config");
    options->html = cli_value(call, "html");
    options->tf_style_maxpool = cli_flag(call, "TF-style_maxpool");
    options->save_min_max = cli_flag(call, "save_min_max");
    options->show_layer = call->quiet ? NULL : add_layer;
    options->user = &layers;
    TP_TRY(read_types(call, "input_type", &options->input_types, err));
    TP_TRY(read_types(call, "output_type", &options->output_types, err));
    TP_TRY(tp_edge_quantize(model, out, options, &call->context, &result, err));
    TP_TRY(cli_print_summary(call, result, err));
    if (layers.cells.count)
        cli_print("  signal-to-noise ratio (SNR) of each layer, worst first:");
    return cli_print_table(&layers, err);
}

/* clang-format off */
#define SHARED_OPTIONS(edge_default) \
    {"config", 0, "FILE", "JSON that gives some layers another type or granularity"}, \
    {"input_type", 0, "T,...", "the type of the model's float inputs (default: " edge_default ")"}, \
    {"output_type", 0, "T,...", "the same for its outputs"}, \
    {"TF-style_maxpool", 0, NULL, "in ONE's types, a max pool's output takes its input's scale"}, \
    {"save_min_max", 0, NULL, "keep the recorded ranges in the output"}, \
    {"html", 0, "FILE", "write a page that shows each tensor's error"}
/* clang-format on */

static const struct {
    const char *option;
    tp_edge_action action;
} stages[] = {
    {"quantize_dequantize_weights", TP_EDGE_ROUND_WEIGHTS},
    {"quantize_with_minmax", TP_EDGE_WITH_RANGES},
    {"quantize_weights", TP_EDGE_WEIGHTS_ONLY},
};

/* The action of ONE's that the call asks for and we lack, or NULL. */
static const char *missing_action(const cli_call *call)
{
    static const char *const actions[] = {"requantize", "force_quantparam", "copy_quantparam",
                                          "fake_quantize", "quantize_onnx_fq_model"};
    for (size_t i = 0; i < TP_COUNT_OF(actions); i++)
        if (cli_flag(call, actions[i]))
            return actions[i];
    return NULL;
}

static bool names_stage(const cli_call *call)
{
    for (size_t i = 0; i < TP_COUNT_OF(stages); i++)
        if (cli_flag(call, stages[i].option))
            return true;
    return missing_action(call) != NULL;
}

static int choose_stage(const cli_call *call, tp_edge_action *action, tp_error *err)
{
    const char *chosen = NULL;
    if (missing_action(call))
        return cli_fail_usage(err, "--%s is not supported; that action needs ONE's circle-quantizer",
                              missing_action(call));
    for (size_t i = 0; i < TP_COUNT_OF(stages); i++) {
        const char *from = cli_value(call, stages[i].option);
        if (from && chosen)
            return cli_fail_usage(err, "--%s and --%s are two stages; run one at a time", chosen,
                                  stages[i].option);
        if (from && tp_type_from_name(from) != TP_TYPE_F32)
            return cli_fail_usage(err, "--%s takes float32, a type and a granularity, not '%s' first",
                                  stages[i].option, from);
        chosen = from ? stages[i].option : chosen;
        *action = from ? stages[i].action : *action;
    }
    return 0;
}

/* A stage's option takes three words, of which the parser gives it one. The other two are among the operands,
 * wherever the option stood. */
static int run_stage(cli_call *call, tp_error *err)
{
    tp_edge_options options = {0};
    TP_TRY(choose_stage(call, &options.action, err));
    TP_TRY(cli_expect_operands(call, 4, 4, "float32 DTYPE GRANULARITY after the stage, and IN and OUT", err));
    const char *const *words = call->operands.items;
    size_t at = 0;
    for (size_t i = 3; i-- > 0;)
        if (tp_type_from_name(words[i]) || tp_same_name(words[i + 1], "layer") ||
            tp_same_name(words[i + 1], "channel"))
            at = i;
    TP_TRY(tp_type_parse(words[at], &options.type, err));
    TP_TRY(read_granularity(words[at + 1], &options.granularity, err));
    return quantize(call, words[at == 0 ? 2 : 0], words[at == 2 ? 1 : 3], &options, err);
}

static const cli_option stage_options[] = {
    {"quantize_dequantize_weights", 0, "float32",
     "stage 1: round the weights to uint8 or int16, but keep them float"},
    {"quantize_with_minmax", 0, "float32", "stage 3: make a uint8 or int16 model of a calibrated one"},
    {"quantize_weights", 0, "float32", "int4, int8 or int16 weights, and the rest float"},
    SHARED_OPTIONS("DTYPE"),
    CLI_ONE_IDLE_OPTIONS,
    {"requantize", 0, NULL, "not supported"},
    {"force_quantparam", 0, NULL, "not supported"},
    {"copy_quantparam", 0, NULL, "not supported"},
    {"fake_quantize", 0, NULL, "not supported"},
    {"quantize_onnx_fq_model", 0, NULL, "not supported"},
    {0},
};

const cli_command cli_command_quantize_stage = {
    .name = "quantize",
    .summary = "run one stage of ONE's circle-quantizer",
    .usage = "--quantize_dequantize_weights float32 uint8|int16 layer|channel IN OUT\n"
             "--quantize_with_minmax float32 uint8|int16 layer|channel IN OUT\n"
             "--quantize_weights float32 int4|int8|int16 channel IN OUT",
    .description =
        "Stage 2 is `tensorpress calibrate`. Give stages 1 and 3 the same type, granularity and config.",
    .examples =
        "tensorpress quantize --quantize_dequantize_weights float32 uint8 channel m.circle m.1.circle\n"
        "tensorpress quantize --quantize_with_minmax float32 uint8 channel m.2.circle m.q.circle",
    .options = stage_options,
    .writes = true,
    .claims = names_stage,
    .run = run_stage,
};

/* By its name if it cannot be recognised, so that the error is about the file and not about the options. */
static bool names_edge_model(const cli_call *call)
{
    if (call->operands.count == 0 || names_stage(call))
        return false;
    const char *path = call->operands.items[0];
    const tp_source *source;
    const tp_format *format;
    tp_error ignored;
    if (tp_source_open(call->arena, path, &source, &ignored) < 0 ||
        tp_format_detect(source, &format, &ignored) < 0)
        format = tp_format_for_extension(tp_path_extension(path));
    return format == &tp_format_circle || format == &tp_format_tflite;
}

static int read_scheme(const cli_call *call, tp_edge_options *options, tp_error *err)
{
    static const char *const names[] = {"int8", "int16x8", "uint8", "int16", "int4", NULL};
    static const tp_type types[] = {TP_TYPE_I8, TP_TYPE_I16, TP_TYPE_U8, TP_TYPE_I16, TP_TYPE_I4};
    int index;
    TP_TRY(cli_choose("type", call->operands.items[call->operands.count - 1], names, &index, err));
    options->type = types[index];
    options->action = index < 2 ? TP_EDGE_LITERT : TP_EDGE_ONE;
    if (!cli_flag(call, "weights-only"))
        return options->type == TP_TYPE_I4 ? cli_fail_usage(err, "int4 goes with --weights-only") : 0;
    options->action = TP_EDGE_WEIGHTS_ONLY;
    if (index == 1 || cli_flag(call, "input_data") || cli_flag(call, "input_type") ||
        cli_flag(call, "output_type"))
        return cli_fail_usage(err,
                              "--weights-only leaves the activations float, so it does not go with int16x8, "
                              "--input_data, --input_type or --output_type");
    return 0;
}

/* NAME-TYPE.EXT beside the model, as for ONNX. */
static const char *output_of(const cli_call *call)
{
    const char *const *words = call->operands.items;
    if (call->operands.count == 3)
        return words[1];
    const char *extension = tp_path_extension(words[0]);
    size_t stem = strlen(words[0]) - (*extension ? strlen(extension) + 1 : 0);
    return tp_arena_printf(call->arena, "%.*s-%s%s", (int)stem, words[0], words[1], words[0] + stem);
}

static int run_in_one_step(cli_call *call, tp_error *err)
{
    tp_edge_options options = {.no_bias_correction = cli_flag(call, "no-bias-correction")};
    if (call->operands.count > 2 && tp_is_digit(call->operands.items[call->operands.count - 1][0]))
        TP_TRY(cli_read_threads(call, call->operands.items[--call->operands.count], err));
    TP_TRY(cli_expect_operands(call, 2, 3, "MODEL [OUT] TYPE", err));
    TP_TRY(read_scheme(call, &options, err));
    tp_range_rule rule = options.action == TP_EDGE_LITERT ? (tp_range_rule)TP_RANGE_RULE_LITERT
                                                          : (tp_range_rule)TP_RANGE_RULE_ONE;
    TP_TRY(cli_read_calibration(call, &rule, &options.calibration, err));
    if (cli_flag(call, "granularity"))
        TP_TRY(read_granularity(cli_value(call, "granularity"), &options.granularity, err));
    const char *out = output_of(call);
    return out ? quantize(call, call->operands.items[0], out, &options, err) : tp_fail_memory(err);
}

static const cli_option one_step_options[] = {
    CLI_CALIBRATION_OPTIONS("0, and 1 for ONE's types", "100, and 99 for ONE's types"),
    {"weights-only", 0, NULL, "quantize the weights alone, which needs no samples"},
    {"granularity", 0, "G",
     "a scale for each layer or each channel of weights (default: channel; layer for uint8)"},
    {"no-bias-correction", 0, NULL, "do not take the rounded weights' mean error out of LiteRT's biases"},
    SHARED_OPTIONS("float32; TYPE for ONE's types"),
    {0},
};

const cli_command cli_command_quantize_edge = {
    .name = "quantize",
    .summary = "quantize a TFLite or circle model in one step",
    .usage = "MODEL.tflite [OUT] int8|int16x8 --input_data PATH\n"
             "MODEL.circle [OUT] uint8|int16 --input_data PATH\n"
             "MODEL OUT int8 --weights-only",
    .description = "int8 and int16x8 follow LiteRT's rules, and uint8 and int16 those of Samsung ONE.",
    .examples =
        "tensorpress quantize m.tflite m.int8.tflite int8 --input_data samples.npy --html layers.html\n"
        "tensorpress quantize m.circle m.q.circle uint8 --granularity channel --input_data data.h5",
    .options = one_step_options,
    .writes = true,
    .claims = names_edge_model,
    .run = run_in_one_step,
};
