/* The parts of tp_quantize_dir(). */
#ifndef TP_QUANTIZE_DIR_DIR_H
#define TP_QUANTIZE_DIR_DIR_H

#include "format/format.h"

#define BATCH_STEM "ggml-model-"

typedef enum batch_source_kind {
    BATCH_LEGACY,
    BATCH_GGUF,
    BATCH_CHECKPOINT, /* a Hugging Face folder */
} batch_source_kind;

typedef struct batch_source {
    batch_source_kind kind;
    const char *path; /* to open */
    tp_names files;   /* the parts in order; none for a checkpoint */
} batch_source;

/* Finds what there is to quantize in a folder, and checks that all of its parts are there and agree. */
int batch_find_source(tp_arena *arena, const char *folder, batch_source *source, tp_error *err);

/* Runs `program IN OUT type` for each of `outputs` with the source's file of the same index. The
 * outputs appear together, once every run has succeeded. */
int batch_run_quantizer(tp_writer *writer, const char *program, const char *type, const batch_source *source,
                        const tp_names *outputs, tp_error *err);

/* Reads `outputs` back from the disk, and fails unless they hold every tensor of the source, with values
 * that are close to its own. */
int batch_read_back(tp_arena *arena, const batch_source *source, const tp_names *outputs,
                    const tp_context *context, tp_error *err);

#endif
