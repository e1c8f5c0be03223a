/* What the parts of the GGUF target share. */
#ifndef TP_QUANTIZE_GGUF_JOB_H
#define TP_QUANTIZE_GGUF_JOB_H

#include "format/gguf/gguf.h"
#include "quantize/feedback/feedback.h"
#include "quantize/gguf/calibrated.h"
#include "quantize/gguf/imatrix.h"
#include "quantize/gguf/overrides.h"
#include "quantize/gguf/preset.h"
#include "report/report.h"

#define TP_KEPT_QUANTIZED "kept, as it is quantized already and --allow-requantize is not given"

/* What becomes of one tensor. */
typedef struct tp_choice {
    tp_type type;
    const char *note;
    tp_meter meter;
    tp_feedback_report rounding;
} tp_choice;

/* One output. */
typedef struct tp_variant {
    const tp_preset *preset; /* NULL for a mix that is chosen by measurement */
    const char *label;
    tp_choice *choices; /* one for each weight of the network */
    tp_model *model;
    tp_gguf_split split;
} tp_variant;

typedef struct tp_gguf_job {
    tp_arena *arena;
    const tp_quantize_options *options;
    const tp_context *context;
    tp_overrides overrides;
    TP_VECTOR(tp_variant) variants;
    const tp_model *source;
    bool was_packed;  /* for a server, so its block types hold the codes that it had */
    bool was_rounded; /* and some of its floats were such codes, which no block type can hold */
    const tp_model *projector_source; /* NULL without options->mmproj */
    tp_variant projector;             /* has a choice for each tensor of that, and no preset */
    tp_network network;
    tp_calibrated calibrated;
    tp_imatrix imatrix;
    tp_feedback feedback;
    tp_report *page; /* NULL without options->html */
    bool is_rehearsal;
} tp_gguf_job;

/* Fills the variant's choices from its preset and the overrides. With no preset, the tensors that are free to
 * take any type are left at TP_TYPE_NONE. */
int tp_variant_choose(const tp_gguf_job *job, tp_variant *variant, tp_error *err);

/* Makes the variant's lazy model and its split from its choices. */
int tp_variant_build(const tp_gguf_job *job, tp_variant *variant, tp_error *err);

/* Gives each tensor of a variant that is built a row on the job's page, which streaming then fills. */
int tp_variant_watch(const tp_gguf_job *job, tp_variant *variant, tp_error *err);

/* What streaming made of `source`, but for the note. */
tp_quantized_tensor tp_choice_result(const tp_choice *choice, const tp_tensor *source);

/* Adds the variant's tensors, as they were written, to `result`. */
int tp_variant_report(const tp_gguf_job *job, const tp_variant *variant, tp_quantize_result *result,
                      tp_error *err);

/* Fills the free choices so that the variant meets the job's target, and builds it. */
int tp_variant_fit_target(tp_gguf_job *job, tp_variant *variant, tp_error *err);

/* The same steps for the vision projector. */
int tp_projector_check_options(const tp_quantize_options *options, const tp_context *context, tp_error *err);
int tp_projector_build(tp_gguf_job *job, tp_error *err);
int tp_projector_report(const tp_gguf_job *job, tp_quantize_result *result, tp_error *err);

#endif
