/* The command line of MindFormers' TeleChat converter, as a call of `convert` with a built-in recipe. */
#include "cli/convert.h"

#include "base/path.h"
#include "base/text.h"

static bool claims(const cli_call *call)
{
    return cli_flag(call, "torch_path") || cli_flag(call, "mindspore_path") || cli_flag(call, "model_name");
}

/* A size that is not given stays with the recipe, which looks in config.json and then at the shapes. */
static int add_setting(const cli_call *call, const char *name, bool applies, tp_names *settings,
                       tp_error *err)
{
    uint64_t value = 0;
    TP_TRY(cli_integer(call, name, 1, INT32_MAX, &value, err));
    if (!value || !applies)
        return 0;
    const char *setting = tp_arena_printf(call->arena, "%s=%s", name, cli_value(call, name));
    return setting ? TP_PUSH(call->arena, settings, err, setting) : tp_fail_memory(err);
}

static const char *output_path(const cli_call *call, const char *model_name)
{
    const char *given = cli_value(call, "mindspore_path");
    if (given && tp_ends_with_nocase(given, ".ckpt"))
        return given;
    const char *name = tp_arena_printf(call->arena, "mindspore_%s.ckpt", model_name);
    return name ? tp_path_join(call->arena, given && *given ? given : "convert_torch_to_ms_output", name)
                : NULL;
}

static int run(cli_call *call, tp_error *err)
{
    static const char *const models[] = {"telechat_52b", "telechat_12b", "telechat_7b", NULL};
    static const char *const sizes[] = {"mp", "num_heads", "hidden_size", NULL};
    const char *source = cli_value(call, "torch_path");
    TP_TRY(cli_expect_operands(call, 0, 0, "only options beside --torch_path", err));
    if (!source || !*source)
        return cli_fail_usage(err, "--torch_path must name the folder with the pytorch_model*.bin files");
    int model = 0;
    if (cli_value(call, "model_name"))
        TP_TRY(cli_choose("model name", cli_value(call, "model_name"), models, &model, err));

    tp_names settings = {0};
    for (const char *const *size = sizes; *size; size++)
        TP_TRY(add_setting(call, *size, model == 0, &settings, err));
    const char *destination = output_path(call, models[model]);
    tp_convert_options options = {.type = TP_TYPE_F32,
                                  .recipe = models[model],
                                  .settings = settings.items,
                                  .setting_count = settings.count};
    return destination ? cli_convert(call, source, destination, options, err) : tp_fail_memory(err);
}

static const cli_option options[] = {
    {"torch_path", 0, "DIR", "the folder with the pytorch_model*.bin files"},
    {"mindspore_path", 0, "PATH", "a .ckpt file or a folder (default: ./convert_torch_to_ms_output)"},
    {"model_name", 0, "NAME", "telechat_7b, telechat_12b or telechat_52b (the default)"},
    {"mp", 0, "N", "52B: the tensor-parallel degree to arrange the weights for (default: 4)"},
    {"num_heads", 0, "N", "52B: attention heads (default: from config.json)"},
    {"hidden_size", 0, "N", "52B: the model's width (default: from config.json, or the shapes)"},
    {"dtype", 0, "TYPE", "the output's type (default: f32)"},
    {"crc", 0, NULL, "append MindSpore's checksum"},
    {0},
};

const cli_command cli_command_convert_telechat = {
    .name = "convert",
    .summary = "TeleChat to MindSpore, with the flags of MindFormers' script",
    .usage = "--torch_path DIR [--mindspore_path PATH] [--model_name NAME] [--mp N] [options]",
    .examples = "tensorpress convert --torch_path TeleChat-52B --mindspore_path out --mp 8",
    .options = options,
    .writes = true,
    .abbreviates = true,
    .claims = claims,
    .run = run,
};
