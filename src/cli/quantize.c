#include "tensorpress/quantize.h"

#include "base/text.h"
#include "cli/scale.h"
#include "cli/summary.h"
#include "tensor/type.h"

static int read_type(const cli_call *call, const char *name, tp_type *type, tp_error *err)
{
    const char *word = cli_value(call, name);
    return word ? tp_type_parse(word, type, err) : 0;
}

/* Every --prune-layers counts, so they are joined into one list. */
static int read_layers(const cli_call *call, const char **layers, tp_error *err)
{
    tp_names lists;
    TP_TRY(cli_values(call, "prune-layers", &lists, err));
    for (size_t i = 0; i < lists.count; i++) {
        *layers = i ? tp_arena_printf(call->arena, "%s,%s", *layers, lists.items[i]) : lists.items[i];
        if (!*layers)
            return tp_fail_memory(err);
    }
    return 0;
}

static int read_options(const cli_call *call, tp_quantize_options *options, tp_error *err)
{
    *options = (tp_quantize_options){.imatrix = cli_value(call, "imatrix"),
                                     .leave_output = cli_flag(call, "leave-output-tensor"),
                                     .pure = cli_flag(call, "pure"),
                                     .allow_requantize = cli_flag(call, "allow-requantize"),
                                     .keep_split = cli_flag(call, "keep-split"),
                                     .pre = cli_value(call, "pre"),
                                     .key = cli_value(call, "key"),
                                     .html = cli_value(call, "html")};
    TP_TRY(cli_size(call, "target-size", &options->target_size, err));
    TP_TRY(cli_real(call, "target-bpw", &options->target_bpw, err));
    if (cli_flag(call, "target-bpw") && options->target_bpw <= 0)
        return cli_fail_usage(err, "--target-bpw must be above 0");
    TP_TRY(cli_size(call, "max-shard-size", &options->max_shard_size, err));
    TP_TRY(read_type(call, "output-tensor-type", &options->output_type, err));
    TP_TRY(read_type(call, "token-embedding-type", &options->embedding_type, err));
    TP_TRY(cli_list(call, "include-weights", &options->include_weights, err));
    TP_TRY(cli_list(call, "exclude-weights", &options->exclude_weights, err));
    TP_TRY(cli_list(call, "tensor-type", &options->tensor_types, err));
    TP_TRY(cli_list(call, "tensor-type-file", &options->tensor_type_files, err));
    TP_TRY(cli_list(call, "override-kv", &options->override_kv, err));
    return read_layers(call, &options->prune_layers, err);
}

/* Whether the word, up to any comma, names a preset, even one that will be refused. */
static bool is_type(tp_arena *arena, const char *word)
{
    tp_error ignored;
    const char *first = tp_arena_copy(arena, word, strcspn(word, ",")), *name;
    return first && tp_quantize_preset_name(first, &name, &ignored) != TP_ERR_ARGUMENT;
}

static bool is_number(const char *word)
{
    int64_t number;
    return tp_parse_i64(tp_string_of(word), &number);
}

/* MODEL [OUT] TYPE [THREADS], where a target stands in for TYPE. */
static int read_operands(cli_call *call, tp_quantize_options *options, const char **out, tp_error *err)
{
    bool has_target = options->target_size || options->target_bpw > 0;
    TP_TRY(cli_expect_operands(call, has_target ? 1 : 2, 4, "MODEL [OUT] TYPE [THREADS]", err));
    const char *const *next = call->operands.items + 1, *const *end =
                                                            call->operands.items + call->operands.count;
    for (const char *const *word = next; has_target && word < end; word++)
        if (!is_number(*word) && is_type(call->arena, *word))
            return cli_fail_usage(err, "a target takes the place of TYPE; leave out '%s'", *word);
    if (!has_target && end - next == 1 && strpbrk(*next, "./"))
        return cli_fail_usage(err, "expected a TYPE such as Q4_K_M after '%s', or --target-size", *next);

    if (has_target
            ? next < end && !is_number(*next)
            : end - next == 3 || (end - next == 2 && !(is_type(call->arena, *next) && is_number(next[1]))))
        *out = *next++;
    if (!has_target)
        options->type = *next++;
    if (next < end)
        TP_TRY(cli_read_threads(call, *next++, err));
    return next < end ? cli_fail_usage(err, "unexpected '%s' after THREADS", *next) : 0;
}

static int run(cli_call *call, tp_error *err)
{
    tp_quantize_options options;
    tp_quantize_result *result;
    const char *out = NULL;
    TP_TRY(read_options(call, &options, err));
    TP_TRY(cli_read_scale_options(call, err));
    TP_TRY(read_operands(call, &options, &out, err));
    TP_TRY(tp_quantize(call->operands.items[0], out, &options, &call->context, &result, err));
    return cli_print_summary(call, result, err);
}

static const cli_option options[] = {
    {"target-size", 0, "SIZE", "in place of TYPE: the best mix of types that fits, such as 4.5GB"},
    {"target-bpw", 0, "BITS", "the same for a number of bits per weight"},
    {"imatrix", 0, "FILE", "an importance matrix from llama-imatrix"},
    {"include-weights", 0, "TEXT", "use only its entries whose names hold TEXT (repeatable)"},
    {"exclude-weights", 0, "TEXT", "leave out its entries whose names hold TEXT (repeatable)"},
    {"output-tensor-type", 0, "T", "the type of output.weight"},
    {"token-embedding-type", 0, "T", "the type of token_embd.weight"},
    {"tensor-type", 0, "REGEX=T", "the type of the tensors that match (repeatable; the first match wins)"},
    {"tensor-type-file", 0, "FILE", "a file of more REGEX=T words"},
    {"leave-output-tensor", 0, NULL, "keep output.weight as it is"},
    {"pure", 0, NULL, "use the preset's base type for every matrix"},
    {"allow-requantize", 0, NULL, "also quantize tensors that are quantized already"},
    {"override-kv", 0, "KEY=T:V", "set a key; T is int, float, bool or str (repeatable)"},
    {"prune-layers", 0, "N,...", "drop these layers and renumber the rest"},
    {"keep-split", 0, NULL, "write one file for each file of a split GGUF"},
    {"max-shard-size", 0, "SIZE", "split the output into files of at most this size"},
    CLI_PART_OPTIONS,
    CLI_STREAM_OPTION,
    {"pre", 0, "NAME", "llama.cpp's name for the pre-tokenizer (default: from tokenizer.json)"},
    {"key", 0, "KEY", "where the weights are in a training checkpoint"},
    {"html", 0, "FILE", "write a page that shows each tensor's error"},
    {0},
};

#define K_TYPES "Q2_K Q2_K_S Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K IQ4_XS IQ4_NL"
#define OTHER_TYPES "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 MXFP4 MXFP4_MOE TQ1_0 TQ2_0 F16 BF16 F32 COPY"

const cli_command cli_command_quantize = {
    .name = "quantize",
    .summary = "quantize to GGUF, or an ONNX, TFLite or circle model",
    .usage = "MODEL [OUT] TYPE [THREADS]\n"
             "MODEL OUTDIR TYPE,TYPE,...\n"
             "MODEL [OUT] --target-size SIZE | --target-bpw BITS",
    .description =
        "MODEL is a Hugging Face model, a GGUF or a legacy ggml file. Without OUT, the output is\n"
        "ggml-model-TYPE.gguf beside it. TYPE is one of these, or llama-quantize's number for it:\n"
        "  " K_TYPES "\n  " OTHER_TYPES,
    .examples = "tensorpress quantize hf:HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf Q4_K_M\n"
                "tensorpress quantize model-f16.gguf out/ Q4_K_M,Q5_K_M,Q8_0 --imatrix imatrix.gguf\n"
                "tensorpress quantize model-f16.gguf small.gguf --target-size 4.5GB --imatrix imatrix.gguf",
    .words = K_TYPES " " OTHER_TYPES,
    .options = options,
    .writes = true,
    .run = run,
};
