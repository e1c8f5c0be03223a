#include "api/evaluate.h"

#include "cli/print.h"
#include "metric/error.h"

static void add_language_cells(cli_table *table, const tp_evaluated_model *model, bool is_candidate)
{
    if (is_candidate) {
        cli_cell(table, "%.5f +- %.5f", model->kl, model->kl_error);
        cli_cell(table, "%.4f", model->kl_99);
        cli_cell(table, "%.1f%%", 100 * model->top1);
    }
    for (int i = 0; i < 3 && !is_candidate; i++)
        cli_cell(table, "%s", "");
    cli_cell(table, "%.3f +- %.3f", model->perplexity, model->perplexity_error);
}

static void add_embedding_cells(cli_table *table, const tp_evaluated_model *model, bool is_candidate)
{
    cli_cell(table, "%.5f", is_candidate ? model->cosine : 1);
    cli_cell(table, "%.5f", is_candidate ? model->worst_cosine : 1);
}

static int print_table(cli_line *line, const tp_evaluation *result, tp_error *err)
{
    static const char *const language[] = {"model", "size",  "bits",       "KL divergence",
                                           "99%",   "top-1", "perplexity", NULL};
    static const char *const embedding[] = {"model", "size", "bits", "cosine", "worst", NULL};
    bool writes = result->kind == TP_EVALUATION_LANGUAGE;
    cli_table table = {.arena = line->arena, .alignment = writes ? "lrrrrrr" : "lrrrr"};
    for (const char *const *heading = writes ? language : embedding; *heading; heading++)
        cli_cell(&table, "%s", *heading);
    for (size_t i = 0; i <= result->candidate_count; i++) {
        const tp_evaluated_model *model = i ? result->candidates[i - 1] : result->original;
        cli_cell(&table, "%s", model->path);
        cli_cell(&table, "%s", tp_size_text(model->bytes).text);
        cli_cell(&table, "%.2f", model->bits_per_weight);
        if (writes)
            add_language_cells(&table, model, i > 0);
        else
            add_embedding_cells(&table, model, i > 0);
    }
    return cli_print_table(&table, err);
}

/* A row for each output, and one for a model that has no figures. */
static void add_graph_rows(cli_table *table, const tp_evaluated_model *model)
{
    for (size_t i = 0; i == 0 || i < model->outputs.count; i++) {
        const tp_measured_output *output = model->outputs.count ? &model->outputs.items[i] : NULL;
        cli_cell(table, "%s", i ? "" : model->path);
        cli_cell(table, "%s", i ? "" : tp_size_text(model->bytes).text);
        if (i)
            cli_cell(table, "%s", "");
        else
            cli_cell(table, model->latency < 0.01 ? "%.3f ms" : "%.1f ms", 1000 * model->latency);
        cli_cell(table, "%s", output ? output->name : "");
        cli_cell(table, "%s", output ? tp_decibel_text(output->snr_db).text : "");
        cli_cell(table, "%s", output ? cli_share_text(output->top1).text : "");
    }
}

static void print_graph_verdict(const tp_evaluated_model *model, double min_snr)
{
    if (!isnan(model->widened_snr_db))
        cli_print("%s: %s where its float16 nodes are computed in float32, as on this CPU", model->path,
                  tp_decibel_text(model->widened_snr_db).text);
    if (model->outputs.problem)
        cli_print("%s fails: %s", model->path, model->outputs.problem);
    else if (!model->passed)
        cli_print("%s misses --min-snr %g", model->path, min_snr);
}

static int print_graphs(cli_line *line, const tp_evaluate_call *c, tp_error *err)
{
    static const char *const headings[] = {"model", "size", "latency", "output", "SNR", "top-1", NULL};
    const tp_evaluation *result = c->result;
    bool dry_run = c->call.context.dry_run;
    cli_table table = {.arena = line->arena, .alignment = "lrrlrr"};
    for (const char *const *heading = headings; *heading; heading++)
        cli_cell(&table, "%s", *heading);
    for (size_t i = 0; i <= result->candidate_count; i++)
        add_graph_rows(&table, i ? result->candidates[i - 1] : result->original);
    if (!dry_run) {
        TP_TRY(cli_print_table(&table, err));
        cli_print_blank_line();
    }
    cli_print("%s %s sample%s in %s", dry_run ? "would run" : "ran", cli_count_text(result->scored).text,
              tp_plural(result->scored), result->engine);
    for (size_t i = 0; i < result->candidate_count; i++)
        print_graph_verdict(result->candidates[i], c->options.min_snr);
    return 0;
}

static int print(cli_line *line, tp_error *err)
{
    const tp_evaluate_call *c = (tp_evaluate_call *)line->call;
    const tp_evaluation *result = c->result;
    bool dry_run = c->call.context.dry_run, writes = result->kind == TP_EVALUATION_LANGUAGE;
    if (line->quiet)
        return 0;
    if (result->kind == TP_EVALUATION_GRAPH)
        return print_graphs(line, c, err);
    if (!dry_run) {
        TP_TRY(print_table(line, result, err));
        cli_print_blank_line();
    }
    cli_print("%s %s %s, in %s tokens of %s", dry_run ? "would score" : "scored",
              cli_count_text(result->scored).text, writes ? "tokens" : "passages",
              cli_count_text(result->tokens).text,
              result->own_text ? "the original's own text" : "your text");
    cli_print("llama.cpp: %s", result->engine);
    cli_print("backend: %s", result->backend);
    for (size_t i = 0; i < result->candidate_count; i++)
        if (!result->candidates[i]->passed)
            cli_print("%s misses --%s %g", result->candidates[i]->path, writes ? "max-kl" : "min-cosine",
                      writes ? c->options.max_kl : c->options.min_cosine);
    return 0;
}

const cli_command cli_command_evaluate = {
    .name = "evaluate",
    .job = &tp_job_evaluate,
    .summary = "run models, and measure how far their outputs lie from an original's",
    .usage = "ORIGINAL CANDIDATE... [--text PATH]... [--tokens N] [--max-kl X] [--json] [--html FILE]\n"
             "ORIGINAL CANDIDATE... --input_data PATH [--min-snr DB] [--json] [--html FILE]",
    .operands = "an ORIGINAL and at least one CANDIDATE",
    .description =
        "Language models get their KL divergence, top-1 agreement and perplexity, and embedding models\n"
        "their cosine. They run in llama.cpp, on a text that must not be their calibration's.\n"
        "ONNX, TFLite and circle graphs run on samples, and get each output's signal-to-noise ratio.\n"
        "The exit status is 1 if a candidate misses the threshold, and 2 after an error.",
    .examples = "tensorpress evaluate hf:HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf other.gguf --html "
                "report.html\n"
                "tensorpress evaluate model-BF16.gguf model-Q4_K_M.gguf --text wiki.txt --max-kl 0.05\n"
                "tensorpress evaluate model.onnx model-int8.onnx --input_data samples.npy --min-snr 20",
    .failure_status = 2,
    .print = print,
};
