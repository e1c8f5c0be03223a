#include "cli/convert.h"

#include "cli/print.h"
#include "cli/terminal.h"
#include "tensor/tensor.h"

static void add_tensor_cells(cli_table *table, const tp_tensor *tensor)
{
    cli_cell(table, "%s", tensor ? tensor->name : "");
    cli_cell(table, "%s", tensor ? tp_type_name(tensor->type) : "");
    cli_cell(table, "%s", tensor ? tp_shape_text(&tensor->shape).text : "");
}

static void add_step(void *user, const tp_tensor *const *sources, size_t source_count,
                     const tp_tensor *const *targets, size_t target_count)
{
    cli_table *table = user;
    for (size_t row = 0; row < source_count || row < target_count; row++) {
        add_tensor_cells(table, row < source_count ? sources[row] : NULL);
        cli_cell(table, "%s", row ? " +" : target_count ? "->" : "dropped");
        add_tensor_cells(table, row < target_count ? targets[row] : NULL);
    }
}

static void print_summary(const cli_line *line, const char *destination, const tp_convert_summary *summary)
{
    cli_print("%s %s: %zu tensor%s, %s in %zu file%s (%s), from %zu tensor%s, %s (%s)",
              line->call->context.dry_run ? "would write" : "wrote", destination, summary->target_tensors,
              tp_plural(summary->target_tensors), tp_size_text(summary->file_bytes).text, summary->files,
              tp_plural(summary->files), summary->target_format, summary->source_tensors,
              tp_plural(summary->source_tensors), tp_size_text(summary->source_bytes).text,
              summary->source_format);
    if (!line->call->context.dry_run)
        cli_print("took %.2f s", cli_elapsed());
}

int cli_watch_conversion(cli_line *line, tp_error *err)
{
    static const char *const headings[] = {"source", "type", "shape", "", "target", "type", "shape"};
    tp_convert_call *c = (tp_convert_call *)line->call;
    if (!c->call.context.dry_run)
        return 0;
    cli_table *plan = TP_NEW(line->arena, cli_table);
    if (!plan)
        return tp_fail_memory(err);
    *plan = (cli_table){.arena = line->arena, .alignment = "lllllll"};
    for (size_t i = 0; i < strlen(plan->alignment); i++)
        cli_cell(plan, "%s", headings[i]);
    c->options.show_step = add_step;
    c->options.user = plan;
    return 0;
}

int cli_print_conversion(cli_line *line, tp_error *err)
{
    const tp_convert_call *c = (tp_convert_call *)line->call;
    if (c->options.user)
        TP_TRY(cli_print_table(c->options.user, err));
    if (!line->quiet)
        print_summary(line, c->out, &c->summary);
    return 0;
}

const cli_command cli_command_convert = {
    .name = "convert",
    .job = &tp_job_convert,
    .summary = "change a checkpoint's format, type or layout",
    .usage = "MODEL OUT [--to FORMAT] [--dtype TYPE] [--recipe NAME|FILE] [--lora ADAPTER]... [options]\n"
             "ADAPTER OUT.gguf|DIR/ [--base MODEL]",
    .operands = "MODEL and OUT",
    .description =
        "OUT ends in .safetensors, .pt, .pth, .bin (torch), .ckpt (MindSpore), .npz, .gguf, .h5, .onnx,\n"
        ".circle or .tflite, or is a folder, which also gets the config and tokenizer files.\n"
        "--to hf makes such a folder, which transformers loads, from a GGUF.\n"
        "Built-in recipes: telechat-7b, telechat-12b, telechat-52b, llama-mindformers[-fused],\n"
        "qwen2-mindformers[-fused|-mcore].",
    .examples =
        "tensorpress convert pytorch_model.bin model.safetensors\n"
        "tensorpress convert hf:openai-community/gpt2 gpt2-bf16/ --dtype bf16 --max-shard-size 100MB\n"
        "tensorpress convert model.gguf model/ --to hf\n"
        "tensorpress convert telechat/ out.ckpt --recipe telechat-52b --set mp=8 --dry-run",
    .watch = cli_watch_conversion,
    .print = cli_print_conversion,
};
