#include "api/quantize_dir.h"

#include "cli/print.h"

static void print_result(void *user, const tp_quantize_dir_result *result)
{
    const cli_line *line = user;
    if (line->quiet)
        return;
    if (line->call->context.dry_run)
        cli_print("%s: would write %s (%zu file%s)", result->name, result->output, result->parts,
                  tp_plural(result->parts));
    else
        cli_print("%s: wrote %s (%zu file%s, %s)", result->name, result->output, result->parts,
                  tp_plural(result->parts), tp_size_text(result->output_bytes).text);
    if (result->removed_files)
        cli_print("%s: %s %zu f16 file%s", result->name,
                  line->call->context.dry_run ? "would remove" : "removed", result->removed_files,
                  tp_plural(result->removed_files));
}

static int watch(cli_line *line, tp_error *err)
{
    tp_quantize_dir_call *c = (tp_quantize_dir_call *)line->call;
    (void)err;
    c->options.finished = print_result;
    c->options.user = line;
    return 0;
}

const cli_command cli_command_quantize_dir = {
    .name = "quantize-dir",
    .job = &tp_job_quantize_dir,
    .summary = "quantize the models in several folders, each beside its source",
    .usage = "NAME... [-m DIR] [-r] [-q PATH] [--type TYPE] [--to gguf]",
    .operands = "the NAME of at least one model's folder",
    .description =
        "ggml-model-f16.bin and its parts .1, .2, ... become ggml-model-q4_0.bin and so on, in the same\n"
        "format. An f16 GGUF or a Hugging Face model becomes ggml-model-q4_0.gguf.",
    .examples = "tensorpress quantize-dir 7B 13B\n"
                "tensorpress quantize-dir 65B -m /data/models --to gguf --type Q4_K_M --remove-16",
    .watch = watch,
};
