/* The command line of MindFormers' TeleChat converter, as a call of `convert` with a built-in recipe. */
#include "cli/convert.h"

#include "base/path.h"
#include "base/text.h"

enum {
    SIZE_COUNT = 3
};

typedef struct telechat_call {
    tp_convert_call convert;
    const char *mindspore_path;
    unsigned model;
    unsigned sizes[SIZE_COUNT];
} telechat_call;

static const char *const recipes[] = {"telechat_52b", "telechat_12b", "telechat_7b"};

static bool claims(const cli_line *line)
{
    return cli_is_given(line, "torch_path") || cli_is_given(line, "mindspore_path") ||
           cli_is_given(line, "model_name");
}

/* A size that is not given stays with the recipe, which looks in config.json and then at the shapes. */
static int set_sizes(telechat_call *c, tp_error *err)
{
    static const char *const names[SIZE_COUNT] = {"mp", "num_heads", "hidden_size"};
    tp_arena *arena = c->convert.call.arena;
    tp_names settings = {0};
    for (size_t i = 0; i < SIZE_COUNT; i++) {
        if (!c->sizes[i])
            continue;
        const char *setting = tp_arena_printf(arena, "%s=%u", names[i], c->sizes[i]);
        TP_TRY(setting ? TP_PUSH(arena, &settings, err, setting) : tp_fail_memory(err));
    }
    c->convert.options.settings = settings.items;
    c->convert.options.setting_count = settings.count;
    return 0;
}

static const char *output_path(tp_arena *arena, const char *given, const char *model_name)
{
    if (given && tp_ends_with_nocase(given, ".ckpt"))
        return given;
    const char *name = tp_arena_printf(arena, "mindspore_%s.ckpt", model_name);
    return name ? tp_path_join(arena, given && *given ? given : "convert_torch_to_ms_output", name) : NULL;
}

static int run(tp_call *call, tp_error *err)
{
    telechat_call *c = (telechat_call *)call;
    tp_convert_options *options = &c->convert.options;
    if (!c->convert.model || !*c->convert.model)
        return cli_fail_usage(err, "--torch_path must name the folder with the pytorch_model*.bin files");
    bool is_52b = c->model == 0;
    if (is_52b)
        TP_TRY(set_sizes(c, err));
    options->recipe = recipes[c->model];
    options->type = options->type ? options->type : TP_TYPE_F32;
    c->convert.out = output_path(call->arena, c->mindspore_path, options->recipe);
    return c->convert.out ? tp_job_convert.run(call, err) : tp_fail_memory(err);
}

#define FIELD(member) .field = TP_MEMBER(telechat_call, member)

static const tp_option options[] = {
    {"torch_path", TP_OPTION_TEXT, FIELD(convert.model), "DIR",
     "the folder with the pytorch_model*.bin files"},
    {"mindspore_path", TP_OPTION_TEXT, FIELD(mindspore_path), "PATH",
     "a .ckpt file or a folder (default: ./convert_torch_to_ms_output)"},
    {"model_name", TP_OPTION_CHOICE, FIELD(model), "telechat_52b|telechat_12b|telechat_7b",
     "the first by default"},
    {"mp", TP_OPTION_INTEGER, FIELD(sizes[0]), "N",
     "52B: the tensor-parallel degree to arrange the weights for (default: 4)", .least = 1,
     .most = INT32_MAX},
    {"num_heads", TP_OPTION_INTEGER, FIELD(sizes[1]), "N", "52B: attention heads (default: from config.json)",
     .least = 1, .most = INT32_MAX},
    {"hidden_size", TP_OPTION_INTEGER, FIELD(sizes[2]), "N",
     "52B: the model's width (default: from config.json, or the shapes)", .least = 1, .most = INT32_MAX},
    {"dtype", TP_OPTION_TYPE, FIELD(convert.options.type), "TYPE", "the output's type (default: f32)"},
    {"crc", TP_OPTION_FLAG, FIELD(convert.save.crc), NULL, "append MindSpore's checksum"},
    {0},
};

static const tp_job job = {"convert", sizeof(telechat_call), options, .writes = true, .run = run};

const cli_command cli_command_telechat = {
    .name = "convert",
    .job = &job,
    .summary = "TeleChat to MindSpore, with the flags of MindFormers' script",
    .usage = "--torch_path DIR [--mindspore_path PATH] [--model_name NAME] [--mp N] [options]",
    .operands = "only options beside --torch_path",
    .examples = "tensorpress convert --torch_path TeleChat-52B --mindspore_path out --mp 8",
    .abbreviates = true,
    .claims = claims,
    .watch = cli_watch_conversion,
    .print = cli_print_conversion,
};
