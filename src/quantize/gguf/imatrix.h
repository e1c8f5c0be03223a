/* Importance matrices, as llama-imatrix writes them: for each weight matrix, the mean square of each of its
 * inputs over a calibration text. One form is a GGUF with the tensors NAME.in_sum2 and NAME.counts. The older
 * one has no magic number:
 *
 *   i32 entry count
 *   each entry:  i32 length, name, i32 calls, i32 count, f32 sums
 *   optional:    i32 chunks, i32 length, the text's name */
#ifndef TP_QUANTIZE_GGUF_IMATRIX_H
#define TP_QUANTIZE_GGUF_IMATRIX_H

#include "quantize/gguf/network.h"
#include "run/statistics_file.h"

typedef struct tp_imatrix {
    const char *path;
    tp_model *entries;             /* lazy F32 means, named after their weights */
    tp_statistics_file statistics; /* what `calibrate` adds to those; empty for the older form */
    tp_string dataset;
    uint64_t chunk_count;
    bool is_selection; /* entries were asked for by name, so gaps are meant */
} tp_imatrix;

/* Keeps the entries whose names hold a word of `include` and none of `exclude`. Both may be NULL. */
int tp_imatrix_load(tp_arena *arena, const char *path, const char *const *include, const char *const *exclude,
                    const tp_context *context, tp_imatrix *imatrix, tp_error *err);

/* Stands for a matrix that is yet to be measured on `gguf`: all inputs count the same. */
int tp_imatrix_assume(tp_arena *arena, const char *name, const tp_model *gguf, const char *const *include,
                      const char *const *exclude, tp_imatrix *imatrix, tp_error *err);

/* Gives each weight its entry. Fails if the matrix is damaged, or was made from another model. */
int tp_imatrix_attach(const tp_imatrix *imatrix, tp_network *network, const tp_context *context,
                      tp_error *err);

/* Sets the keys that tell which matrix a file was made with. */
int tp_imatrix_record(const tp_imatrix *imatrix, tp_metadata *metadata, tp_error *err);

#endif
