/* Calibrating as a step of a job. */
#ifndef TP_RUN_LLAMA_CALIBRATE_H
#define TP_RUN_LLAMA_CALIBRATE_H

#include "format/format.h"
#include "run/llama/corpus.h"
#include "tensorpress/calibrate.h"

typedef struct tp_llama_calibration {
    const tp_calibrate_options *options;
    tp_corpus corpus;
    tp_calibrate_summary summary;
} tp_llama_calibration;

/* All that can be refused before a model is opened, which may mean a download. */
int tp_llama_calibration_begin(tp_arena *arena, const tp_calibrate_options *options,
                               tp_llama_calibration *calibration, tp_error *err);

/* Adds the statistics file at `path` to the writer's outputs, and fills it. The engine and its memory are
 * gone on return. `gguf` is what tp_checkpoint_to_gguf() made of `source`. The model's own text goes to
 * `text_outputs`, if it is to be saved. */
int tp_llama_calibration_run(tp_llama_calibration *calibration, const tp_model *source, const tp_model *gguf,
                             tp_writer *writer, const char *path, tp_outputs *text_outputs, tp_error *err);

#endif
