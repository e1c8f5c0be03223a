#include "cli/convert.h"

#include "cli/print.h"
#include "cli/scale.h"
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

static void print_summary(const cli_call *call, const char *destination, const tp_convert_summary *summary)
{
    cli_print("%s %s: %zu tensor%s, %s in %zu file%s (%s), from %zu tensor%s, %s (%s)",
              call->context.dry_run ? "would write" : "wrote", destination, summary->target_tensors,
              tp_plural(summary->target_tensors), tp_size_text(summary->file_bytes).text, summary->files,
              tp_plural(summary->files), summary->target_format, summary->source_tensors,
              tp_plural(summary->source_tensors), tp_size_text(summary->source_bytes).text,
              summary->source_format);
    if (!call->context.dry_run)
        cli_print("took %.2f s", cli_elapsed());
}

int cli_convert(cli_call *call, const char *source, const char *destination, tp_convert_options options,
                tp_error *err)
{
    static const char *const headings[] = {"source", "type", "shape", "", "target", "type", "shape"};
    tp_open_options open = {.key = cli_value(call, "key")};
    tp_save_options save = {.format = cli_value(call, "to"), .crc = cli_flag(call, "crc")};
    cli_table plan = {.arena = call->arena, .alignment = "lllllll"};
    TP_TRY(cli_read_scale_options(call, err));
    TP_TRY(cli_size(call, "max-shard-size", &save.max_shard_size, err));
    if (cli_value(call, "dtype"))
        TP_TRY(tp_type_parse(cli_value(call, "dtype"), &options.type, err));
    for (size_t i = 0; call->context.dry_run && i < strlen(plan.alignment); i++)
        cli_cell(&plan, "%s", headings[i]);
    options.open = &open;
    options.save = &save;
    options.show_step = call->context.dry_run ? add_step : NULL;
    options.user = &plan;

    tp_convert_summary summary;
    TP_TRY(tp_convert(source, destination, &options, &call->context, &summary, err));
    TP_TRY(cli_print_table(&plan, err));
    if (!call->quiet)
        print_summary(call, destination, &summary);
    return 0;
}

static int run(cli_call *call, tp_error *err)
{
    tp_names settings;
    TP_TRY(cli_expect_operands(call, 2, 2, "MODEL and OUT", err));
    TP_TRY(cli_values(call, "set", &settings, err));
    tp_convert_options options = {.recipe = cli_value(call, "recipe"),
                                  .settings = settings.items,
                                  .setting_count = settings.count,
                                  .reverse = cli_flag(call, "reverse")};
    return cli_convert(call, call->operands.items[0], call->operands.items[1], options, err);
}

static const cli_option options[] = {
    {"to", 0, "FORMAT", "the output's format (default: by OUT's extension)"},
    {"dtype", 0, "TYPE", "f64, f32, f16, bf16, f8_e4m3[fnuz] or f8_e5m2[fnuz]; integers stay"},
    {"recipe", 0, "NAME|FILE", "rename and rearrange the tensors"},
    {"set", 0, "KEY=VALUE", "set a variable of the recipe; repeatable"},
    {"reverse", 0, NULL, "apply the recipe from side b to side a"},
    {"max-shard-size", 0, "SIZE", "split the output into shards, such as 5GB"},
    CLI_PART_OPTIONS,
    CLI_STREAM_OPTION,
    {"key", 0, "KEY", "where the weights are in a training checkpoint"},
    {"crc", 0, NULL, "append MindSpore's checksum"},
    {0},
};

const cli_command cli_command_convert = {
    .name = "convert",
    .summary = "change a checkpoint's format, type or layout",
    .usage = "MODEL OUT [--to FORMAT] [--dtype TYPE] [--recipe NAME|FILE] [options]",
    .description =
        "OUT ends in .safetensors, .pt, .pth, .bin (torch), .ckpt (MindSpore), .npz, .gguf, .h5, .onnx,\n"
        ".circle or .tflite, or is a folder, which also gets the config and tokenizer files.\n"
        "Built-in recipes: telechat-7b, telechat-12b, telechat-52b, llama-mindformers[-fused],\n"
        "qwen2-mindformers[-fused|-mcore].",
    .examples =
        "tensorpress convert pytorch_model.bin model.safetensors\n"
        "tensorpress convert hf:openai-community/gpt2 gpt2-bf16/ --dtype bf16 --max-shard-size 100MB\n"
        "tensorpress convert telechat/ out.ckpt --recipe telechat-52b --set mp=8 --dry-run",
    .options = options,
    .writes = true,
    .run = run,
};
