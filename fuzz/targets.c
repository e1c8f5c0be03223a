/* Each target runs, through the public API, the jobs that a user would run on such a file. The input's size
 * picks among the variants of a job, so that one run stays short. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/path.h"
#include "fuzz.h"
#include "tensorpress/compare.h"
#include "tensorpress/convert.h"
#include "tensorpress/edge.h"
#include "tensorpress/optimize.h"
#include "tensorpress/package.h"
#include "tensorpress/quantize.h"
#include "tensorpress/quantize_dir.h"
#include "tensorpress/statistics.h"

#define PICK(choices, input) (choices)[(input).size % TP_COUNT_OF(choices)]

static bool inspect(const char *path)
{
    tp_model *model;
    const char *details;
    if (!fuzz_succeeded(tp_model_open(&model, path, NULL, &fuzz_context, &fuzz_error)))
        return false;
    tp_statistics *statistics = calloc(tp_model_tensor_count(model) + 1, sizeof *statistics);
    fuzz_succeeded(tp_model_details(model, &details, &fuzz_error));
    fuzz_succeeded(tp_model_statistics(model, &fuzz_context, statistics, &fuzz_error));
    free(statistics);
    tp_model_free(model);
    return true;
}

static void require_readable(int status, const char *output)
{
    fuzz_require(!fuzz_succeeded(status) || inspect(output), fuzz_error.message);
}

static void compare(const char *a, const char *b)
{
    tp_comparison *comparison;
    if (fuzz_succeeded(tp_compare(a, b, NULL, &fuzz_context, &comparison, &fuzz_error)))
        tp_comparison_free(comparison);
}

/* False if there is no such model to go on with. */
static bool convert(const char *path, tp_string input)
{
    static const char *const outputs[] = {"out/m.safetensors", "out/m.pt", "out/m.ckpt", "out/m.npz",
                                          "out/m/"};
    static const tp_type types[] = {TP_TYPE_NONE, TP_TYPE_BF16, TP_TYPE_F32};
    if (!inspect(path))
        return false;
    tp_convert_options options = {.type = PICK(types, input)};
    if (fuzz_succeeded(tp_convert(path, PICK(outputs, input), &options, &fuzz_context, NULL, &fuzz_error)))
        compare(path, PICK(outputs, input));
    return true;
}

static void quantize(const char *path, const char *imatrix, tp_string input)
{
    static const char *const types[] = {"Q4_K_M", "F16", "Q8_0", "COPY", "IQ4_XS", "Q3_K_S", NULL};
    tp_quantize_options options = {.type = PICK(types, input), .imatrix = imatrix, .allow_requantize = true};
    options.target_bpw = options.type ? 0 : 9;
    require_readable(tp_quantize(path, "out/q.gguf", &options, &fuzz_context, NULL, &fuzz_error),
                     "out/q.gguf");
}

static void checkpoint(tp_string input)
{
    convert("in", input);
}

static void gguf(tp_string input)
{
    if (convert("in", input))
        quantize("in", NULL, input);
}

static void ggml(tp_string input)
{
    tp_quantize_dir_options options = {.models_path = ".", .to_gguf = input.size % 2};
    if (convert("in/ggml-model-f16.bin", input))
        fuzz_succeeded(tp_quantize_dir((const char *[]){"in"}, 1, &options, &fuzz_context, &fuzz_error));
}

static void imatrix(tp_string input)
{
    quantize("sound/m.gguf", "in/imatrix", input);
}

/* Brings in sound files where the input has none of that name. */
static void complete_hugging_face(void)
{
    mkdir("in", 0777);
    (void)!link("sound/hf/config.json", "in/config.json");
    (void)!link("sound/hf/model.safetensors", "in/model.safetensors");
}

static void huggingface(tp_string input)
{
    complete_hugging_face();
    (void)!link("sound/hf/tokenizer.json", "in/tokenizer.json");
    quantize("in", NULL, input);
}

static void tokenizer(tp_string input)
{
    (void)input;
    complete_hugging_face();
    tp_quantize_options options = {.type = "F16"};
    require_readable(tp_quantize("in", "out/q.gguf", &options, &fuzz_context, NULL, &fuzz_error),
                     "out/q.gguf");
}

static void recipe(tp_string input)
{
    (void)input;
    tp_convert_options options = {.recipe = "in/recipe.json"};
    if (!fuzz_succeeded(
            tp_convert("in/in.safetensors", "out/b.safetensors", &options, &fuzz_context, NULL, &fuzz_error)))
        return;
    options.reverse = true;
    fuzz_succeeded(
        tp_convert("out/b.safetensors", "out/a.safetensors", &options, &fuzz_context, NULL, &fuzz_error));
}

static void check_repository(const char *repository)
{
    tp_package_result *result;
    if (fuzz_succeeded(tp_package_check(repository, &fuzz_context, &result, &fuzz_error)))
        tp_package_result_free(result);
}

static void onnx(tp_string input)
{
    static const tp_quantize_options modes[] = {
        {.type = "int8"}, {.type = "int8", .weights_only = true}, {.type = "int4"}, {.type = "fp16"}};
    tp_package_options options = {.repository = "out/repository", .warmup = true, .no_zip = input.size % 3};
    tp_package_result *result;
    if (!convert("in/m.onnx", input))
        return;
    if (fuzz_succeeded(tp_package("in/m.onnx", &options, &fuzz_context, &result, &fuzz_error)))
        tp_package_result_free(result);
    check_repository("out/repository");
    if (fuzz_succeeded(
            tp_quantize("in/m.onnx", "out/q.onnx", &PICK(modes, input), &fuzz_context, NULL, &fuzz_error)))
        compare("in/m.onnx", "out/q.onnx");
}

static void triton(tp_string input)
{
    (void)input;
    tp_package_options options = {.repository = "in", .model_version = 2, .no_zip = true};
    tp_package_result *result;
    mkdir("in/m/1", 0777);
    (void)!link("sound/m.onnx", "in/m/1/model.onnx");
    check_repository("in");
    if (fuzz_succeeded(tp_package("sound/m.onnx", &options, &fuzz_context, &result, &fuzz_error)))
        tp_package_result_free(result);
}

static void circle(tp_string input)
{
    static const tp_quantize_options actions[] = {{.type = "uint8"},
                                                  {.type = "int16"},
                                                  {.type = "int8"},
                                                  {.type = "int16x8"},
                                                  {.type = "int4", .weights_only = true},
                                                  {.type = "uint8", .stage = TP_STAGE_WITH_RANGES},
                                                  {.type = "uint8", .stage = TP_STAGE_ROUND_WEIGHTS}};
    if (!convert("in/m", input))
        return;
    fuzz_succeeded(tp_convert("in/m", "out/m.tflite", NULL, &fuzz_context, NULL, &fuzz_error));
    tp_quantize_options options = PICK(actions, input);
    options.config = tp_path_exists("in/config.json") ? "in/config.json" : NULL;
    options.calibration.data = tp_path_exists("in/samples") ? "in/samples" : NULL;
    tp_context insisting = fuzz_context;
    insisting.allow_mismatch = true; /* so that a graph without samples runs on random ones */
    require_readable(tp_quantize("in/m", "out/q", &options, &insisting, NULL, &fuzz_error), "out/q");
}

static void savedmodel(tp_string input)
{
    static const char *const passes[] = {"lookup_embedding_hash", "softmax", "layout_matmul"};
    static const tp_optimize_options modes[] = {{.target = TP_TARGET_STOCK},
                                                {.target = TP_TARGET_KUNPENG},
                                                {TP_TARGET_KUNPENG, passes, TP_COUNT_OF(passes)},
                                                {.target = TP_TARGET_STOCK}};
    if (convert("in", input))
        require_readable(
            tp_optimize("in", "out/saved", &PICK(modes, input), &fuzz_context, NULL, &fuzz_error),
            "out/saved");
}

const fuzz_target fuzz_targets[] = {
    {"codecs", NULL, NULL, fuzz_codecs},
    {"safetensors", "model.safetensors", fuzz_parse_model, checkpoint},
    {"torch", "model.pt", fuzz_parse_model, checkpoint},
    {"mindspore", "model.ckpt", fuzz_parse_model, checkpoint},
    {"numpy", "model.npz", fuzz_parse_model, checkpoint},
    {"gguf", "model.gguf", fuzz_parse_model, gguf},
    {"ggml", "ggml-model-f16.bin", fuzz_parse_model, ggml},
    {"imatrix", "imatrix", fuzz_parse_imatrix, imatrix},
    {"huggingface", "config.json", fuzz_parse_config, huggingface},
    {"tokenizer", "tokenizer.json", fuzz_parse_tokenizer, tokenizer},
    {"recipe", "recipe.json", fuzz_parse_recipe, recipe},
    {"onnx", "m.onnx", fuzz_parse_model, onnx},
    {"triton", "m/config.pbtxt", fuzz_parse_triton, triton},
    {"circle", "m", fuzz_parse_model, circle},
    {"savedmodel", "saved_model.pb", fuzz_parse_model, savedmodel},
    {0},
};
