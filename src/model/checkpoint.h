/* A source as real values. convert, quantize and compare all read a model through this stage:
 *
 *   stored   what the files hold, with any adapters merged: model/lora/lora.h
 *   values   what they mean, under the same names: tp_checkpoint_read_values()
 *   GGUF     those values in an architecture's names and layouts: model/to_gguf.h */
#ifndef TP_MODEL_CHECKPOINT_H
#define TP_MODEL_CHECKPOINT_H

#include "model/config.h"
#include "model/key_edits.h"

/* The job sets the fields down to the options. Every model that the stage makes is lazy, and in `arena`. */
typedef struct tp_checkpoint {
    tp_arena *arena;
    const tp_context *context;
    tp_model *stored; /* as tp_model_load() gave it */

    const char *pre;          /* llama.cpp's name for the pre-tokenizer; NULL: as the tokenizer's files say */
    const char *recipe;       /* a file or a built-in name, for the architecture; NULL: by the model type */
    bool writes_projector;    /* for a GGUF, the vision tower is wanted too */
    bool keeps_graph_codes;   /* the integers of an ONNX or TFLite graph stay beside their scales */
    bool keeps_codes;         /* packed weights that fit a block type of ggml get that type */
    const tp_key_edit *edits; /* that the job will make to the GGUF */
    size_t edit_count;

    const char *const *loras; /* adapters to merge; ends with NULL, and may be NULL */
    const char *base;         /* of `stored`, if that is an adapter; NULL: as its config says */
    bool keeps_types;         /* merged weights are rounded to the types that they had, and not left in F32 */

    tp_model *values;          /* `stored` itself if no step had work to do */
    bool merged;               /* `stored` now has its adapters in it */
    bool requantizes;          /* some of its floats were integers, so quantizing them rounds a second time */
    tp_config_changes changes; /* what config.json says that no longer holds */
    const tp_json *config;     /* config.json, or NULL if there is none */
    const char *config_path;   /* NULL likewise */

    bool has_projector;  /* there is a vision tower, and a recipe for it */
    tp_model *projector; /* under GGUF's names, if it was wanted */
} tp_checkpoint;

/* Sets `config` and `config_path`. A job that needs no config is not stopped by a damaged one. */
int tp_checkpoint_read_config(tp_checkpoint *checkpoint, tp_error *err);

/* Makes `config` say what is in `changes`. */
int tp_checkpoint_revise_config(tp_checkpoint *checkpoint, tp_error *err);

/* Sets `values`. Integer weights that no step knows stay as they are. */
int tp_checkpoint_read_values(tp_checkpoint *checkpoint, tp_error *err);

/* The same for a job that needs every weight as a real number, and refuses those. */
int tp_checkpoint_require_values(tp_checkpoint *checkpoint, tp_error *err);

#endif
