#include "api/release.h"

#include "cli/print.h"

static int print(cli_line *line, tp_error *err)
{
    static const char *const headings[] = {"file", "size", "bits", "KL divergence", "top-1"};
    const tp_release_call *c = (tp_release_call *)line->call;
    bool dry_run = c->call.context.dry_run;
    cli_table table = {.arena = line->arena, .alignment = dry_run ? "lr" : "lrrrr"};
    if (line->quiet)
        return 0;
    for (size_t i = 0; table.alignment[i]; i++)
        cli_cell(&table, "%s", headings[i]);
    for (size_t i = 0; i < c->result->model_count; i++) {
        const tp_released_model *model = &c->result->models[i];
        cli_cell(&table, "%s", model->name);
        cli_cell(&table, "%s", tp_size_text(model->bytes).text);
        if (dry_run)
            continue;
        cli_cell(&table, "%.2f", model->bits_per_weight);
        cli_cell(&table, "%.5f +- %.5f", model->kl, model->kl_error);
        cli_cell(&table, "%.1f%%", 100 * model->top1);
    }
    TP_TRY(cli_print_table(&table, err));
    cli_print_blank_line();
    if (dry_run)
        cli_print("would write %s, with about %s of disk", c->folder,
                  tp_size_text(c->result->disk_bytes).text);
    else
        cli_print("%s is ready for 'hf upload'; read its README.md first", c->folder);
    return 0;
}

const cli_command cli_command_release = {
    .name = "release",
    .job = &tp_job_release,
    .summary = "make a folder of measured GGUF files, with a card, to upload",
    .usage = "MODEL DIR [--types TYPE,...] [--lora ADAPTER]... [--text PATH]... [--tokens N] [options]",
    .operands = "MODEL and DIR",
    .description =
        "It calibrates once, quantizes to each type and evaluates each, in llama.cpp. DIR also gets a "
        "model card,\n"
        "a plot, a Modelfile, checksums and the importance matrix. Run it again to go on after an "
        "interruption.\n"
        "It uploads nothing.",
    .examples = "tensorpress release hf:HuggingFaceTB/SmolLM2-135M-Instruct SmolLM2-GGUF\n"
                "tensorpress release base/ tuned-GGUF --lora tuned/ --types Q4_K_M,Q8_0",
    .print = print,
};
