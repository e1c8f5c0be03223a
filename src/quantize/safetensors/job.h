/* What the parts of the safetensors target share. */
#ifndef TP_QUANTIZE_SAFETENSORS_JOB_H
#define TP_QUANTIZE_SAFETENSORS_JOB_H

#include "model/checkpoint.h"
#include "model/packed/families.h"
#include "quantize/feedback/band.h"
#include "quantize/gguf/calibrated.h"
#include "quantize/safetensors/scheme.h"

typedef enum tp_layer_kind {
    TP_LAYER_OTHER, /* a norm, a bias or the like, of which no config speaks */
    TP_LAYER_FLOAT, /* may be a linear layer, and stays as it is */
    TP_LAYER_QUANTIZED
} tp_layer_kind;

/* One tensor of the source, or for MLX a stack of experts. */
typedef struct tp_layer {
    const tp_tensor *tensor;
    const char *module; /* its name without ".weight" */
    tp_layer_kind kind;
    bool is_table; /* an embedding, whose rows are looked up */
    bool is_in_tower;
    const char *note;
    bool holds_experts; /* all of a block, which stay as they are stored; `module` is then theirs */

    /* Where it was cut from */
    size_t source;      /* among the job's `sources` */
    uint64_t expert;    /* the first matrix there that it takes rows of */
    bool is_transposed; /* its inputs are that one's rows */

    tp_input_statistics *statistics; /* for each of its matrices, or NULL */

    float unit; /* as in tp_code */
    uint64_t bytes;
    bool lacks_covariance;
    tp_meter meter;
    tp_feedback_report rounding;
} tp_layer;

typedef struct tp_serving_job {
    tp_arena *arena;
    const tp_quantize_options *options;
    const tp_context *context;
    const tp_scheme *scheme;
    tp_checkpoint checkpoint;
    tp_type float_type; /* that the model runs in */
    unsigned group;

    tp_model *sources;         /* the checkpoint's values, with MXFP4 as a type */
    const tp_model *matrices;  /* the same with a row for each output, in the first order of `layers` */
    const tp_mixture *mixture; /* may be NULL */
    bool has_conv1d;

    TP_VECTOR(tp_layer) layers;
    tp_names float_patterns; /* for modules that the checkpoint lacks, or that loaders rename */
    tp_map float_experts;    /* the modules of the layers that hold experts */
    bool has_exclusions;
    bool has_towers; /* their pattern is then the first */

    tp_calibrated calibrated;
    tp_imatrix imatrix;
    tp_feedback feedback;
} tp_serving_job;

/* matrices.c: sets `matrices`, and lists the layers. */
int tp_serving_arrange_matrices(tp_serving_job *job, tp_error *err);

/* Gives layers that stay float the shapes and names that the source has for them, where loaders want that. */
int tp_serving_restore_floats(tp_serving_job *job, tp_error *err);

/* layers.c: decides which layers stay float. */
int tp_serving_choose_layers(tp_serving_job *job, tp_error *err);

/* Has a tensor with all experts of a block stay float, under the name of the servers' module for them. */
int tp_serving_keep_experts(tp_serving_job *job, tp_layer *layer, tp_error *err);

/* fusion.c: a server joins some layers into one. These have them stay float together, and share a `unit`. */
int tp_serving_fuse_floats(tp_serving_job *job, tp_error *err);
int tp_serving_fuse_units(tp_serving_job *job, tp_error *err);

/* Whether another layer's rows follow this one's there. */
bool tp_serving_leads_fusion(const tp_layer *layer);

/* Where "experts.N." starts in a module's name, or NULL. */
const char *tp_expert_of_name(const char *module, uint64_t *expert, const char **rest);

/* shapes.c: sets `group`, and refuses what a loader could not take. */
int tp_serving_fit_shapes(tp_serving_job *job, tp_error *err);

/* loaders.c: sees to it that transformers does not load wrong weights. */
int tp_serving_check_loaders(tp_serving_job *job, tp_error *err);

/* stacks.c: puts the layers of experts together, as MLX has them. */
int tp_serving_stack_experts(tp_serving_job *job, tp_error *err);

/* statistics.c: sets the layers' `statistics` and `feedback`, from --imatrix or by calibrating. */
int tp_serving_find_statistics(tp_quantize_job *driver, tp_error *err);

/* encode.c: adds a quantized layer's tensors to `model`. */
int tp_serving_encode(const tp_serving_job *job, tp_layer *layer, tp_model *model, tp_error *err);

/* config.c: the members that config.json gains. */
int tp_serving_describe(const tp_serving_job *job, const tp_json **members, tp_error *err);

/* Merged weights keep their types, as loaders expect of the layers that stay float. */
static inline tp_checkpoint tp_serving_source(const tp_quantize_job *job)
{
    const tp_quantize_options *options = job->options;
    return (tp_checkpoint){job->arena,
                           job->context,
                           job->source,
                           .pre = options->pre,
                           .recipe = options->recipe,
                           .loras = options->loras,
                           .base = options->base,
                           .keeps_types = true};
}

static inline uint64_t tp_layer_outputs(const tp_layer *layer)
{
    return layer->tensor->shape.dims[layer->tensor->shape.rank - 2];
}

static inline const tp_tensor *tp_layer_source(const tp_serving_job *job, const tp_layer *layer)
{
    return job->sources->tensors.items[layer->source];
}

static inline tp_string tp_serving_model_type(const tp_serving_job *job)
{
    return tp_json_string(tp_json_get(job->checkpoint.config, "model_type"));
}

/* A key of config.json, which a model with towers may keep with its language model's. */
static inline const tp_json *tp_serving_setting(const tp_serving_job *job, const char *key)
{
    const tp_json *config = job->checkpoint.config, *value = tp_json_get(config, key);
    return value ? value : tp_json_get(tp_json_get(config, "text_config"), key);
}

#endif
