#include "tensorpress/quantize_dir.h"

#include "cli/print.h"

static void print_result(void *user, const tp_quantize_dir_result *result)
{
    const cli_call *call = user;
    if (call->quiet)
        return;
    if (call->context.dry_run)
        cli_print("%s: would write %s (%zu file%s)", result->name, result->output, result->parts,
                  tp_plural(result->parts));
    else
        cli_print("%s: wrote %s (%zu file%s, %s)", result->name, result->output, result->parts,
                  tp_plural(result->parts), tp_size_text(result->output_bytes).text);
    if (result->removed_files)
        cli_print("%s: %s %zu f16 file%s", result->name, call->context.dry_run ? "would remove" : "removed",
                  result->removed_files, tp_plural(result->removed_files));
}

static int run(cli_call *call, tp_error *err)
{
    static const char *const formats[] = {"gguf", NULL};
    const char *to = cli_value(call, "to");
    int format;
    TP_TRY(cli_expect_operands(call, 1, SIZE_MAX, "the NAME of at least one model's folder", err));
    TP_TRY(to ? cli_choose("format", to, formats, &format, err) : 0);
    tp_quantize_dir_options options = {
        .models_path = cli_value(call, "models-path"),
        .type = cli_value(call, "type"),
        .to_gguf = to != NULL,
        .remove_f16 = cli_flag(call, "remove-16"),
        .quantizer = cli_value(call, "quantize-script-path"),
        .finished = print_result,
        .user = call,
    };
    return tp_quantize_dir(call->operands.items, call->operands.count, &options, &call->context, err);
}

static const cli_option options[] = {
    {"models-path", 'm', "DIR", "the folder that holds the models' folders (./models)"},
    {"type", 0, "TYPE", "the type to quantize to (Q4_0)"},
    {"to", 0, "gguf", "join a ggml, ggmf or ggjt model's parts into one GGUF"},
    {"remove-16", 'r', NULL, "delete a model's f16 files once its outputs are synced and read back"},
    {"quantize-script-path", 'q', "PATH", "run this program on each part, as PATH IN OUT TYPE_NUMBER"},
    {0},
};

const cli_command cli_command_quantize_dir = {
    .name = "quantize-dir",
    .summary = "quantize the models in several folders, each beside its source",
    .usage = "NAME... [-m DIR] [-r] [-q PATH] [--type TYPE] [--to gguf]",
    .description =
        "ggml-model-f16.bin and its parts .1, .2, ... become ggml-model-q4_0.bin and so on, in the same\n"
        "format. An f16 GGUF or a Hugging Face model becomes ggml-model-q4_0.gguf.",
    .examples = "tensorpress quantize-dir 7B 13B\n"
                "tensorpress quantize-dir 65B -m /data/models --to gguf --type Q4_K_M --remove-16",
    .options = options,
    .writes = true,
    .run = run,
};
