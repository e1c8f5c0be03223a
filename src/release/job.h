/* What the parts of `release` share. It runs the other jobs one after another, and then writes about them. */
#ifndef TP_RELEASE_JOB_H
#define TP_RELEASE_JOB_H

#include "base/output.h"
#include "release/folder.h"
#include "run/llama/corpus.h"
#include "tensorpress/quantize.h"

#define TP_RELEASE_CARD "README.md"
#define TP_RELEASE_PLOT "kl-divergence.svg"
#define TP_RELEASE_MODELFILE "Modelfile"
#define TP_RELEASE_CHECKSUMS "SHA256SUMS"

/* In the working folder */
#define TP_RELEASE_ORIGINAL "original.gguf"
#define TP_RELEASE_STATISTICS "statistics.gguf"

typedef struct tp_release_job {
    tp_arena *arena;
    const char *model;
    const tp_release_options *options;
    const tp_context *context;
    tp_context quiet; /* for what would only repeat a note */

    tp_corpus texts, evaluation_texts;
    tp_model *gguf;      /* the original, lazy and with its adapters merged */
    const char *base;    /* where its weights are, which is not `model` if that is an adapter */
    bool converts;       /* llama.cpp cannot load it as it is stored */
    bool has_adapter;    /* `model` is one, or --lora gives some */
    tp_names licences;   /* the paths of those files */
    tp_outputs *watched; /* holds no output, but the inputs that every step reads anew */

    const char *name;
    const char *imatrix_name;
    const char *projector_name; /* NULL if there is no vision tower that we can write */
    const char *evaluation;     /* the fingerprint that the figures must have */
    tp_release_folder folder;

    /* What is missing */
    TP_VECTOR(tp_released_model) types; /* with their sizes as foreseen */
    bool lacks_original, lacks_statistics;
    uint64_t kept_bytes, working_bytes; /* of disk */
} tp_release_job;

/* plan.c: opens the model and the folder, refuses all that it can, and says how much disk the job needs. */
int tp_release_plan(tp_release_job *job, const char *folder, tp_error *err);

/* The options for quantizing the model as the user named it. */
tp_quantize_options tp_release_source_options(const tp_release_job *job);

static inline uint64_t tp_release_disk_bytes(const tp_release_job *job)
{
    return job->kept_bytes + job->working_bytes;
}

bool tp_release_lacks(const tp_release_job *job, const char *part);
bool tp_release_lacks_figures(const tp_release_job *job);

/* steps.c: makes what is missing, and measures it. The record's models are then in order of size. */
int tp_release_make(tp_release_job *job, tp_error *err);

/* advice.c: the model to take if in doubt. */
const tp_released_model *tp_release_usual_model(const tp_release_record *record);

/* Whether no smaller model is as close to the original. */
bool tp_release_is_worth_its_size(const tp_release_record *record, const tp_released_model *model);

/* What llama.cpp needs to run a model with a context of `*tokens`. An estimate that errs on the high side. */
uint64_t tp_release_running_bytes(const tp_release_job *job, const tp_released_model *model,
                                  uint64_t *tokens);

/* The documents: card.c, card_header.c, plot.c and modelfile.c. */
void tp_release_write_card(const tp_release_job *job, tp_buffer *text);
void tp_release_write_card_header(const tp_release_job *job, tp_buffer *text);
void tp_release_write_plot(const tp_release_record *record, tp_buffer *text);
int tp_release_write_modelfile(const tp_release_job *job, tp_buffer *text, tp_error *err);

/* origin.c: sets `name`. */
int tp_release_choose_name(tp_release_job *job, const tp_model *stored, tp_error *err);

/* Where on the hub the release comes from. */
typedef struct tp_release_origin {
    tp_string id;         /* empty if that is not known */
    const char *relation; /* "quantized" or "finetune", as the hub says it */
} tp_release_origin;

tp_release_origin tp_release_origin_of(const tp_release_job *job);

#endif
