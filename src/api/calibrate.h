#ifndef TP_API_CALIBRATE_H
#define TP_API_CALIBRATE_H

#include "api/job.h"
#include "tensorpress/calibrate.h"

typedef struct tp_calibrate_call {
    tp_call call;
    const char *model, *out;
    tp_calibrate_options options;
    tp_calibrate_summary summary;
} tp_calibrate_call;

extern const tp_job tp_job_calibrate;

/* Rows for a `call` whose `options` has these fields. `only` is their `targets`. */
/* clang-format off */
#define TP_CALIBRATION_TEXT_OPTIONS(call, only) \
    {"text", TP_OPTION_LIST, .field = TP_MEMBER(call, options.texts), "PATH", \
     "text, JSON Lines or a folder of them, to calibrate on (repeatable)", .targets = (only)}, \
    {"only-text", TP_OPTION_FLAG, .field = TP_MEMBER(call, options.only_text), NULL, \
     "add none of the model's own text to that", .targets = (only)}, \
    {"tokens", TP_OPTION_INTEGER, .field = TP_MEMBER(call, options.tokens), "N", \
     "tokens in all (default: 16384 to 131072, by the model's width)", .targets = (only), .least = 1, \
     .most = TP_MOST_TOKENS}
#define TP_SAVE_TEXT_OPTION(call, only) \
    {"save-text", TP_OPTION_TEXT, .field = TP_MEMBER(call, options.save_text), "FILE.jsonl", \
     "keep the model's own text, for --text next time", .targets = (only)}
#define TP_GPU_LAYERS_OPTION(call, only) \
    {"gpu-layers", TP_OPTION_INTEGER, .field = TP_MEMBER(call, options.gpu_layers), "N", \
     "layers that llama.cpp puts on the GPU (default: 0)", .targets = (only), .most = INT32_MAX}
#define TP_ENGINE_OPTIONS(call) \
    {"memory", TP_OPTION_SIZE, .field = TP_MEMBER(call, options.memory), "SIZE", \
     "the most memory beside the mapped weights (default: what fits)"}, \
    TP_GPU_LAYERS_OPTION(call, NULL), \
    {"pre", TP_OPTION_TEXT, .field = TP_MEMBER(call, options.pre), "NAME", \
     "llama.cpp's name for the pre-tokenizer (default: from tokenizer.json)"}, \
    {"recipe", TP_OPTION_TEXT, .field = TP_MEMBER(call, options.recipe), "FILE", \
     "your own mapping of a Hugging Face architecture"}
/* clang-format on */

#endif
