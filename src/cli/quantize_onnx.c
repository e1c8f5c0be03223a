#include "cli/quantize_onnx.h"

#include <limits.h>

#include "base/checked.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/summary.h"
#include "format/folder.h"
#include "remote/hub/hub.h"
#include "tensorpress/model.h"

static bool is_onnx_file(const char *path)
{
    const char *format = tp_format_of_file(path);
    return format ? strcmp(format, "onnx") == 0 : tp_ends_with_nocase(path, ".onnx");
}

static bool claims(const cli_call *call)
{
    const char *const *words = call->operands.items;
    size_t count = call->operands.count;
    if (count == 0)
        return false;
    if (count > 2 && tp_ends_with_nocase(words[1], ".onnx"))
        return true;
    if (tp_starts_with(words[0], TP_HUB_PREFIX)) {
        tp_type type = tp_type_from_name(words[count - 1]); /* GGUF has neither of these */
        return tp_ends_with_nocase(words[0], ".onnx") || type == TP_TYPE_I8 || type == TP_TYPE_I4;
    }
    if (!tp_path_is_folder(words[0]))
        return is_onnx_file(words[0]);
    tp_names paths;
    tp_error ignored;
    return tp_folder_find_model(call->arena, NULL, words[0], &paths, &ignored) == 0 &&
           is_onnx_file(paths.items[0]);
}

int cli_read_onnx_options(const cli_call *call, const char *type, tp_quantize_onnx_options *options,
                          tp_error *err)
{
    static const cli_option shared[] = {CLI_ONNX_OPTIONS};
    for (size_t i = 0; !type && i < TP_COUNT_OF(shared); i++)
        if (cli_flag(call, shared[i].name))
            return cli_fail_usage(err, "--%s goes with --quantize TYPE", shared[i].name);
    uint64_t block_size = 0;
    TP_TRY(cli_integer(call, "block-size", 1, UINT_MAX, &block_size, err));
    *options = (tp_quantize_onnx_options){.type = type,
                                          .weights_only = cli_flag(call, "weights-only"),
                                          .block_size = (unsigned)block_size,
                                          .asymmetric = cli_flag(call, "asymmetric"),
                                          .float_inputs = cli_flag(call, "float-inputs"),
                                          .html = cli_value(call, "html")};
    TP_TRY(cli_list(call, "include", &options->include, err));
    return cli_list(call, "exclude", &options->exclude, err);
}

static int run(cli_call *call, tp_error *err)
{
    tp_quantize_onnx_options options;
    tp_quantize_result *result;
    const char *const *words = call->operands.items;
    size_t count = call->operands.count;
    if (count > 2 && tp_is_digit(words[count - 1][0]) && tp_type_from_name(words[count - 2]))
        TP_TRY(cli_read_threads(call, words[--call->operands.count], err));
    TP_TRY(cli_expect_operands(call, 2, 3, "MODEL [OUT] TYPE", err));
    count = call->operands.count;
    TP_TRY(cli_read_onnx_options(call, words[count - 1], &options, err));
    if (strpbrk(options.type, "./"))
        return cli_fail_usage(err, "expected int8, int4 or fp16 after '%s'", options.type);
    TP_TRY(tp_quantize_onnx(words[0], count == 3 ? words[1] : NULL, &options, &call->context, &result, err));
    return cli_print_summary(call, result, err);
}

static const cli_option options[] = {
    CLI_ONNX_OPTIONS,
    {"html", 0, "FILE", "write a page that shows each tensor's error"},
    {0},
};

const cli_command cli_command_quantize_onnx = {
    .name = "quantize",
    .summary = "quantize an ONNX model",
    .usage = "MODEL.onnx [OUT.onnx] int8|int4|fp16",
    .description =
        "int8 quantizes matrix products, with their activations, and embedding tables. int4 packs the\n"
        "products' weights for ONNX Runtime, and makes the tables int8. fp16 converts all but fragile\n"
        "operators. Inputs and outputs keep their types. Without OUT, the output is NAME-TYPE.onnx.",
    .examples = "tensorpress quantize hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx minilm.onnx int8\n"
                "tensorpress quantize gpt2.onnx small.onnx int4 --block-size 64 --exclude lm_head\n"
                "tensorpress quantize resnet.onnx small.onnx int8 --weights-only",
    .options = options,
    .writes = true,
    .claims = claims,
    .run = run,
};
