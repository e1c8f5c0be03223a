/* Running a language model to learn what its matrices see. This needs llama.cpp. */
#ifndef TENSORPRESS_CALIBRATE_H
#define TENSORPRESS_CALIBRATE_H

#include "tensorpress/core.h"

#define TP_MOST_TOKENS (1 << 24) /* which a count in F32 still holds exactly */

typedef struct tp_calibrate_options {
    /* Text files, JSON Lines and folders of them; ends with NULL. With none, the model writes its own. */
    const char *const *texts;
    bool only_text;        /* add none of the model's own text to `texts` */
    uint64_t tokens;       /* in all; 0: enough for the model's widest matrix */
    bool diagonal;         /* an importance matrix alone, without covariances; implies `only_text` */
    const char *save_text; /* where to keep the model's own text, as JSON Lines; may be NULL */
    uint64_t memory;       /* the most bytes, beside the mapped weights; 0: what the machine has room for */
    unsigned gpu_layers;
    const char *pre;    /* llama.cpp's name for the pre-tokenizer of a Hugging Face model */
    const char *recipe; /* as in tp_quantize_options */
} tp_calibrate_options;

/* What was done, or in a dry run would be. This struct never grows. */
typedef struct tp_calibrate_summary {
    uint64_t text_tokens, own_tokens;
    size_t matrices;
    size_t covariances;
    size_t sensitivities;
    size_t experts;          /* counted once for each distinct input */
    size_t borrowed_experts; /* those that saw too few tokens, and were filled up from their layer */
    size_t passes;
    uint64_t bytes;           /* of the file */
    uint64_t memory;          /* that was planned for */
    double estimated_seconds; /* beforehand */
    char engine[64];          /* llama.cpp's build */
    char backend[448];
} tp_calibrate_summary;

/* `model` is a GGUF or a Hugging Face model, named as for tp_model_open(). `out` gets the statistics file,
 * for tp_quantize_options.imatrix. `options` and `summary` may be NULL. */
TP_API int tp_calibrate(const char *model, const char *out, const tp_calibrate_options *options,
                        const tp_context *context, tp_calibrate_summary *summary, tp_error *err);

#endif
