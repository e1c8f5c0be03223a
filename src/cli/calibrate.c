#include "api/calibrate.h"

#include "cli/print.h"
#include "cli/terminal.h"

static int print(cli_line *line, tp_error *err)
{
    const tp_calibrate_call *c = (tp_calibrate_call *)line->call;
    const tp_calibrate_summary *summary = &c->summary;
    bool dry_run = c->call.context.dry_run;
    (void)err;
    if (line->quiet)
        return 0;
    cli_print("%s %s: %s, for %zu matrices with %zu covariances and %zu sensitivities, from %s tokens",
              dry_run ? "would write" : "wrote", c->out, tp_size_text(summary->bytes).text, summary->matrices,
              summary->covariances, summary->sensitivities,
              cli_count_text(summary->text_tokens + summary->own_tokens).text);
    if (summary->borrowed_experts)
        cli_print("%zu of %zu inputs of experts saw too few tokens, and borrowed from their layer",
                  summary->borrowed_experts, summary->experts);
    if (!dry_run)
        cli_print("took %.1f s with llama.cpp (%s)", cli_elapsed(), summary->engine);
    return 0;
}

const cli_command cli_command_calibrate = {
    .name = "calibrate",
    .job = &tp_job_calibrate,
    .summary = "run a model, and record what its matrices see",
    .usage = "MODEL OUT.gguf [--text PATH]... [--only-text] [--tokens N] [--diagonal] [options]",
    .operands = "MODEL and OUT",
    .description =
        "OUT is a statistics file for `quantize --imatrix`: an importance matrix, and the covariance\n"
        "of each matrix's inputs. A language model writes its own text, to which --text is added.\n"
        "It runs in llama.cpp.",
    .examples = "tensorpress calibrate hf:HuggingFaceTB/SmolLM2-135M-Instruct smol.stats.gguf\n"
                "tensorpress calibrate model-BF16.gguf imatrix.gguf --diagonal --text wiki.txt",
    .print = print,
};
