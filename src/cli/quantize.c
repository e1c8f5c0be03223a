#include "api/quantize.h"

#include "cli/summary.h"
#include "quantize/driver.h"

static bool is_number(const char *word)
{
    int64_t number;
    return tp_parse_i64(tp_string_of(word), &number);
}

static int read_threads(const char *word, tp_context *context, tp_error *err)
{
    int64_t threads;
    if (!tp_parse_i64(tp_string_of(word), &threads) || threads > TP_MAX_THREADS)
        return cli_fail_usage(err, "THREADS is a whole number up to %d, not '%s'", TP_MAX_THREADS, word);
    context->threads = threads < 1 ? 0 : (unsigned)threads;
    return 0;
}

/* A TYPE may be a number too, so of two words the second is THREADS only if the first is a TYPE. */
static bool ends_in_threads(const char *const *words, size_t count, bool has_type)
{
    if (!has_type)
        return count == 2 || (count == 1 && is_number(words[0]));
    return count == 3 || (count == 2 && tp_quantize_is_type(words[0]) && is_number(words[1]));
}

/* MODEL [OUT] TYPE [THREADS], where a target size stands in for TYPE. */
static int take_operands(cli_line *line, tp_error *err)
{
    tp_quantize_call *c = (tp_quantize_call *)line->call;
    bool has_type = !c->options.target_size && c->options.target_bpw == 0;
    for (size_t i = 1; !has_type && i < line->operands.count; i++)
        if (!is_number(line->operands.items[i]) && tp_quantize_is_type(line->operands.items[i]))
            return cli_fail_usage(err, "a target takes the place of TYPE; leave out '%s'",
                                  line->operands.items[i]);
    TP_TRY(cli_expect_operands(line, 1 + has_type, 3 + has_type, err));
    c->model = line->operands.items[0];

    const char *const *words = line->operands.items + 1;
    size_t count = line->operands.count - 1;
    if (ends_in_threads(words, count, has_type))
        TP_TRY(read_threads(words[--count], &c->call.context, err));
    if (has_type)
        c->options.type = words[--count];
    c->out = count ? words[0] : NULL;
    return 0;
}

#define K_TYPES "Q2_K Q2_K_S Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K"
#define IQ_TYPES "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ2_M IQ3_XXS IQ3_XS IQ3_S IQ3_M IQ4_XS IQ4_NL"
#define WIDE_TYPES "Q2_K_L Q3_K_XL Q4_K_L Q5_K_L Q6_K_L"
#define OTHER_TYPES "Q1_0 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 MXFP4 MXFP4_MOE NVFP4 TQ1_0 TQ2_0 F16 BF16 F32 COPY"
#define COMPRESSED_SCHEMES "FP8_DYNAMIC FP8_BLOCK W8A8 W8A16 W4A16 W4A16_ASYM NVFP4A16 MXFP4A16"
#define MLX_SCHEMES "W2A16 W3A16 W5A16 W6A16"

static const cli_topic topics[] = {
    {"gguf",
     "MODEL is a Hugging Face model, a GGUF or a legacy ggml file. Without OUT, the output is\n"
     "ggml-model-TYPE.gguf beside it. TYPE is one of these, or llama-quantize's number for it:\n"
     "  " K_TYPES "\n  " WIDE_TYPES " (the embedding and output in Q8_0)\n  " IQ_TYPES "\n  " OTHER_TYPES,
     "tensorpress quantize model-f16.gguf out/ Q4_K_M,Q5_K_M,Q8_0 --imatrix imatrix.gguf\n"
     "tensorpress quantize model-f16.gguf small.gguf --target-size 4.5GB --imatrix imatrix.gguf"},
    {"serving",
     "MODEL is a Hugging Face model, and OUT a folder for vLLM, SGLang, transformers or MLX.\n"
     "TYPE is a SCHEME of the layout that --to names:\n"
     "  compressed-tensors  " COMPRESSED_SCHEMES "\n"
     "  gptq                W4A16 W8A16\n"
     "  awq                 W4A16\n"
     "  mlx                 " MLX_SCHEMES " W4A16 W8A16",
     "tensorpress quantize hf:HuggingFaceTB/SmolLM2-135M-Instruct out/ FP8_DYNAMIC\n"
     "tensorpress quantize model/ out/ W4A16 --to gptq --calibrate"},
    {"onnx",
     "int8 quantizes matrix products, with their activations, and embedding tables; with\n"
     "--input_data it is static, and takes convolutions too. int4 packs the products' weights for\n"
     "ONNX Runtime, and makes the tables int8. fp16 converts all but fragile operators. With samples,\n"
     "every type is checked by its outputs. Without OUT, the output is NAME-TYPE.onnx.",
     "tensorpress quantize hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx minilm.onnx int8\n"
     "tensorpress quantize gpt2.onnx small.onnx int4 --block-size 64 --exclude lm_head\n"
     "tensorpress quantize resnet.onnx small.onnx int8 --input_data images.npy --min-snr 25"},
    {"tflite",
     "For TFLite and circle models. int8 and int16x8 follow LiteRT's rules, and uint8 and int16\n"
     "those of Samsung ONE. With --weights-only, TYPE is int4, int8 or int16. That and fp16 need\n"
     "no samples; given some, they too end with the SNR of the outputs.",
     "tensorpress quantize m.tflite m.int8.tflite int8 --input_data samples.npy --html layers.html\n"
     "tensorpress quantize m.circle m.q.circle uint8 --granularity channel --input_data data.h5"},
    {0},
};

const cli_command cli_command_quantize = {
    .name = "quantize",
    .job = &tp_job_quantize,
    .summary = "quantize to GGUF or safetensors, or an ONNX, TFLite or circle model",
    .usage = "MODEL [OUT] TYPE [THREADS]\n"
             "MODEL OUTDIR TYPE,TYPE,...\n"
             "MODEL [OUT] --target-size SIZE | --target-bpw BITS",
    .operands = "MODEL [OUT] TYPE [THREADS]",
    .description = "MODEL                    TYPE                                  All types and options\n"
                   "Hugging Face, or GGUF    Q4_K_M, Q5_K_M, Q8_0, IQ4_XS, ...     --help gguf\n"
                   "Hugging Face, to serve   FP8_DYNAMIC, W4A16, ...               --help serving\n"
                   "ONNX                     int8, int4, fp16                      --help onnx\n"
                   "TFLite, circle           int8, int16x8, fp16, uint8, int16     --help tflite\n"
                   "circle, stage by stage   as in ONE's circle-quantizer          --help one",
    .examples = "tensorpress quantize hf:HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf Q4_K_M\n"
                "tensorpress quantize model-f16.gguf small.gguf --target-size 4.5GB --imatrix imatrix.gguf\n"
                "tensorpress quantize model.onnx small.onnx int4\n"
                "tensorpress quantize m.tflite m.int8.tflite int8 --input_data samples.npy",
    .topics = topics,
    .words = K_TYPES " " WIDE_TYPES " " IQ_TYPES " " OTHER_TYPES " " COMPRESSED_SCHEMES " " MLX_SCHEMES
                     " int8 int4 fp16 int16x8 uint8 int16",
    .take_operands = take_operands,
    .print = cli_print_summary,
};
