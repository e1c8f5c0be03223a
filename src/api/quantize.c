#include "api/quantize.h"

#include <math.h>

#include "api/calibrate.h"
#include "api/convert.h"
#include "api/scale.h"
#include "quantize/driver.h"
#include "quantize/tflite/config.h"
#include "report/result.h"

int tp_parse_edge_types(tp_arena *arena, const char *text, void *types, tp_error *err)
{
    TP_VECTOR(tp_type) list = {0};
    char *rest = tp_arena_strdup(arena, text);
    if (!rest)
        return tp_fail_memory(err);
    while (rest) {
        tp_type type;
        TP_TRY(tp_type_parse(strsep(&rest, ","), &type, err));
        TP_TRY(TP_PUSH(arena, &list, err, type));
    }
    *(tp_edge_types *)types = (tp_edge_types){list.items, list.count};
    return 0;
}

/* Every --prune-layers counts, so they are joined into one list. */
static int add_layers(tp_arena *arena, const char *text, void *field, tp_error *err)
{
    const char **layers = field;
    *layers = *layers ? tp_arena_printf(arena, "%s,%s", *layers, text) : text;
    return *layers ? 0 : tp_fail_memory(err);
}

/* A target of 0 would pass for none. */
static int parse_bits(tp_arena *arena, const char *text, void *bits, tp_error *err)
{
    (void)arena;
    if (tp_parse_double(tp_string_of(text), bits) && *(double *)bits > 0)
        return 0;
    return tp_fail(err, TP_ERR_ARGUMENT, "--target-bpw must be a number above 0, not '%s'", text);
}

static int parse_min_snr(tp_arena *arena, const char *text, void *field, tp_error *err)
{
    (void)arena;
    double *figure = field;
    *figure = -INFINITY;
    if (tp_same_name(text, "off") || (tp_parse_double(tp_string_of(text), figure) && *figure < INFINITY))
        return 0;
    return tp_fail(err, TP_ERR_ARGUMENT, "--min-snr takes a number of decibels or 'off', not '%s'", text);
}

#define FIELD(member) .field = TP_MEMBER(tp_quantize_call, options.member)

static const tp_option rows[] = {
    {"model", TP_OPTION_TEXT, .field = TP_MEMBER(tp_quantize_call, model), "MODEL",
     "a file, a folder or an hf: name", .is_operand = true, .is_required = true},
    {"out", TP_OPTION_TEXT, .field = TP_MEMBER(tp_quantize_call, out), "OUT",
     "a file or a folder (default: beside the model)", .is_operand = true},
    {"type", TP_OPTION_TEXT, FIELD(type), "TYPE", "such as Q4_K_M or int8", .is_operand = true},

    {"to", TP_OPTION_CHOICE, FIELD(layout), "compressed-tensors|gptq|awq|mlx",
     "the layout of quantized safetensors (default: the first)", .targets = "serving", .is_common = true,
     .least = TP_LAYOUT_COMPRESSED_TENSORS},
    {"imatrix", TP_OPTION_TEXT, FIELD(imatrix), "FILE", "statistics from `calibrate` or llama-imatrix",
     .targets = "gguf serving", .is_common = true},
    {"calibrate", TP_OPTION_FLAG, FIELD(calibrate), NULL, "run the model first, to round with its statistics",
     .targets = "gguf serving", .is_common = true},
    TP_CALIBRATION_TEXT_OPTIONS(tp_quantize_call, "gguf serving"),
    TP_SAVE_TEXT_OPTION(tp_quantize_call, "gguf serving"),
    TP_GPU_LAYERS_OPTION(tp_quantize_call, "gguf serving"),
    {"target-size", TP_OPTION_SIZE, FIELD(target_size), "SIZE",
     "in place of TYPE: the best mix of types that fits, such as 4.5GB", .targets = "gguf",
     .is_common = true},
    {"target-bpw", TP_OPTION_REAL, FIELD(target_bpw), "BITS", "the same for a number of bits per weight",
     .targets = "gguf", .parse = parse_bits},
    {"memory", TP_OPTION_SIZE, FIELD(memory), "SIZE", "the most memory for a job with covariances",
     .targets = "gguf serving onnx"},
    {"include-weights", TP_OPTION_LIST, FIELD(include_weights), "TEXT",
     "use only the matrix's entries whose names hold TEXT (repeatable)", .targets = "gguf"},
    {"exclude-weights", TP_OPTION_LIST, FIELD(exclude_weights), "TEXT",
     "leave out its entries whose names hold TEXT (repeatable)", .targets = "gguf"},
    {"output-tensor-type", TP_OPTION_TYPE, FIELD(output_type), "T", "the type of output.weight",
     .targets = "gguf"},
    {"token-embedding-type", TP_OPTION_TYPE, FIELD(embedding_type), "T", "the type of token_embd.weight",
     .targets = "gguf"},
    {"tensor-type", TP_OPTION_LIST, FIELD(tensor_types), "REGEX=T",
     "the type of the tensors that match (repeatable; the first match wins)", .targets = "gguf"},
    {"tensor-type-file", TP_OPTION_LIST, FIELD(tensor_type_files), "FILE", "a file of more REGEX=T words",
     .targets = "gguf"},
    {"leave-output-tensor", TP_OPTION_FLAG, FIELD(leave_output), NULL, "keep output.weight as it is",
     .targets = "gguf"},
    {"pure", TP_OPTION_FLAG, FIELD(pure), NULL, "use the preset's base type for every matrix",
     .targets = "gguf"},
    {"rescale", TP_OPTION_FLAG, FIELD(rescale), NULL,
     "even out columns first; LoRA adapters then no longer fit", .targets = "gguf"},
    {"allow-requantize", TP_OPTION_FLAG, FIELD(allow_requantize), NULL,
     "also quantize tensors that are quantized already", .targets = "gguf serving"},
    {"override-kv", TP_OPTION_LIST, FIELD(override_kv), "KEY=T:V",
     "set a key; T is int, float, bool or str (repeatable)", .targets = "gguf"},
    {"prune-layers", TP_OPTION_LIST, FIELD(prune_layers), "N,...", "drop these layers and renumber the rest",
     .targets = "gguf", .parse = add_layers},
    {"keep-split", TP_OPTION_FLAG, FIELD(keep_split), NULL, "write one file for each file of a split GGUF",
     .targets = "gguf"},
    {"max-buffer-size", TP_OPTION_INTEGER, .field = TP_MEMBER(tp_quantize_call, max_buffer_size), "MIB",
     "as in llama-quantize; it changes nothing, since no tensor is ever held whole", .targets = "gguf",
     .least = 1, .most = INT32_MAX},
    {"max-shard-size", TP_OPTION_SIZE, FIELD(max_shard_size), "SIZE",
     "split the output into files of at most this size", .targets = "gguf serving", .is_common = true},
    TP_LORA_OPTIONS(tp_quantize_call, "gguf serving"),
    TP_PART_OPTIONS("gguf serving"),
    TP_STREAM_OPTION("gguf serving"),
    {"mmproj", TP_OPTION_TEXT, FIELD(mmproj), "FILE",
     "also write the vision tower, as a projector for llama.cpp", .targets = "gguf", .is_common = true},
    {"mmproj-type", TP_OPTION_TYPE, FIELD(mmproj_type), "T",
     "its type: F32, F16, BF16 or Q8_0 (default: F16, or a wider TYPE)", .targets = "gguf"},
    {"recipe", TP_OPTION_TEXT, FIELD(recipe), "FILE",
     "a recipe for the model's architecture (default: the built-in one for its model_type)",
     .targets = "gguf serving"},
    {"pre", TP_OPTION_TEXT, FIELD(pre), "NAME",
     "llama.cpp's name for the pre-tokenizer (default: from tokenizer.json)", .targets = "gguf serving"},
    {"key", TP_OPTION_TEXT, FIELD(key), "KEY", "where the weights are in a training checkpoint",
     .targets = "gguf"},

    TP_SAMPLE_OPTIONS(tp_quantize_call, "onnx tflite", "0, and 1 for ONE's types",
                      "100, and 99 for ONE's types"),
    {"min-snr", TP_OPTION_REAL, FIELD(min_snr), "DB",
     "with samples: keep the noisiest nodes in float until the outputs reach this SNR, or 'off'",
     .targets = "onnx tflite", .is_common = true, .given = TP_MEMBER(tp_quantize_call, options.has_min_snr),
     .parse = parse_min_snr},
    {"dynamic", TP_OPTION_FLAG, FIELD(dynamic), NULL,
     "int8 with samples: still quantize activations as the model runs", .targets = "onnx"},
    {"full-range", TP_OPTION_FLAG, FIELD(full_range), NULL,
     "static int8: weights to 127, not 64; wrong on x86 CPUs without VNNI", .targets = "onnx"},
    TP_ONNX_OPTIONS(FIELD),
    {"granularity", TP_OPTION_CHOICE, FIELD(granularity), "layer|channel",
     "what has a scale of its own among weights (default: channel; layer for uint8)", .targets = "tflite",
     .least = TP_PER_LAYER},
    {"no-bias-correction", TP_OPTION_FLAG, FIELD(no_bias_correction), NULL,
     "do not take the rounded weights' mean error out of the biases", .targets = "onnx tflite"},
    TP_TFLITE_OPTIONS(FIELD, "float32; TYPE for ONE's types"),
    {0},
};

/* The table knows which options a target takes, so it is here that those of another one are refused. */
static int check_fit(const void *call, const tp_quantize_target *target, tp_error *err)
{
    for (const tp_option *option = rows; option->name; option++)
        if (!tp_option_fits_target(option, target->name) && tp_option_is_set(option, call))
            return tp_fail(err, TP_ERR_ARGUMENT,
                           "--%s does not go with %s; 'quantize --help %s' lists what does", option->name,
                           target->model_noun, target->name);
    return 0;
}

static int drive(const tp_quantize_call *c, tp_quantize_result **result, tp_error *err)
{
    tp_quantize_request request = {c->model, c->out, &c->options, &c->call.context, check_fit, c};
    return tp_quantize_drive(&request, result, err);
}

int tp_quantize(const char *model, const char *out, const tp_quantize_options *options,
                const tp_context *context, tp_quantize_result **result, tp_error *err)
{
    tp_quantize_call c = {.call.context = *tp_context_or_default(context), .model = model, .out = out};
    if (options)
        c.options = *options;
    c.samples.data = c.options.calibration.data;
    return drive(&c, result, err);
}

static void release(void *call)
{
    tp_quantize_result_free(((tp_quantize_call *)call)->result);
}

static int run(tp_call *call, tp_error *err)
{
    tp_quantize_call *c = (tp_quantize_call *)call;
    c->options.calibration = tp_sample_settings_apply(&c->samples, tp_edge_default_rule(c->options.type));
    c->options.measure_layers = !call->is_quiet;
    TP_TRY(drive(c, &c->result, err));
    if (call->json)
        tp_json_put_quantize_result(call->json, c->result);
    return 0;
}

const tp_job tp_job_quantize = {"quantize", sizeof(tp_quantize_call), rows, .writes = true,
                                .run = run, .release = release};
