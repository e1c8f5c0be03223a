/* The statistics file: what running a language model showed of the inputs of its matrices.
 *
 * It is an importance matrix in llama-imatrix's GGUF form, with more keys and tensors. For a weight NAME
 * with K inputs and E experts (1 if it is dense), outermost dimension first:
 *
 *   NAME.in_sum2  F32 [E, K]            the sum of each input's square over the tokens
 *   NAME.counts   F32 [E, 1]            those tokens
 *   NAME.corr     I16 [E, K (K-1) / 2]  32767 H[i][j] / sqrt(H[i][i] H[j][j]) for j < i, row after row
 *   NAME.diag     F32 [E, K]            H's diagonal times the tokens, where that is not NAME.in_sum2
 *   NAME.kl       F32 [1]               the sensitivity
 *
 * H is the mean of x x^T over the tokens, here called the covariance. Where attention's values are made, the
 * first token of a sequence is in that sum once for each token of it; version 1 has no such repeats, and so
 * no NAME.diag. Weights with one input, such as q, k and v, have one NAME.corr and NAME.diag under the first
 * one's name. Rounding to 16 bits moves the eigenvalues of the correlation matrix by about 2e-5 sqrt(K), so
 * damp by more than that before factoring it. */
#ifndef TP_RUN_STATISTICS_FILE_H
#define TP_RUN_STATISTICS_FILE_H

#include "format/format.h"

#define TP_SUMS_SUFFIX ".in_sum2"
#define TP_COUNTS_SUFFIX ".counts"

/* In a model whose ffn_down has other inputs than the original's, and in the statistics of such a model. */
#define TP_RESCALED_KEY "tensorpress.rescaled"

enum {
    TP_STATISTICS_VERSION = 2
};

/* One distinct input. Weights that share it get the same pointer. */
typedef struct tp_covariance {
    const char *name; /* of the first weight that reads it */
    uint64_t length;  /* K */
    uint64_t experts;
    const tp_tensor *sums, *counts, *correlations;
} tp_covariance;

typedef struct tp_statistics_file {
    const tp_model *model;
    TP_VECTOR(const tp_covariance *) covariances; /* none in a plain importance matrix */
    tp_map by_weight;
} tp_statistics_file;

/* Indexes an importance matrix in GGUF form, ours or llama-imatrix's, and reads no payload. */
int tp_statistics_file_open(tp_arena *arena, const tp_model *file, tp_statistics_file *statistics,
                            tp_error *err);

/* Fails if the file says that it was measured on other weights than those of `gguf`. A quantized or lightly
 * tuned copy of the same model passes, but not a rescaled one. */
int tp_statistics_file_check_model(const tp_statistics_file *statistics, const tp_model *gguf, tp_error *err);

/* The part of a statistics file that llama-imatrix would have written, as a lazy model. */
int tp_statistics_file_imatrix(tp_arena *arena, const tp_model *file, tp_model **imatrix, tp_error *err);

/* NULL if the file has none for this weight. */
const tp_covariance *tp_statistics_file_covariance(const tp_statistics_file *statistics, const char *weight);

/* If a change D to the weight is like noise, the model's KL divergence grows by about `*sensitivity` times
 * the mean of |D x|^2 over the tokens, which is the sum of d H d^T over the rows d of D. For experts, the
 * mean is over the pairs of a token and an expert that it uses. 0 if it was not measured. */
int tp_statistics_file_sensitivity(const tp_statistics_file *statistics, const char *weight,
                                   float *sensitivity, tp_error *err);

/* Any thread may call these. */
int tp_covariance_tokens(const tp_covariance *covariance, uint64_t expert, float *tokens, tp_worker *worker,
                         tp_error *err);

/* Fills both triangles of H, whose rows are `stride` floats apart. Zeros for an expert without tokens. */
int tp_covariance_read(const tp_covariance *covariance, uint64_t expert, float *matrix, size_t stride,
                       tp_worker *worker, tp_error *err);

/* Writing. The plan fixes every offset, so inputs are written one at a time and in any order. */

typedef struct tp_statistics_input {
    tp_names weights; /* all that read it */
    uint64_t length;
    uint64_t experts;
    bool has_covariance;
    bool repeats_first_token; /* in its covariance, of which there is one */
} tp_statistics_input;

typedef struct tp_statistics_plan {
    const tp_model *gguf; /* the model that is measured */
    const tp_statistics_input *inputs;
    size_t input_count;
    tp_names datasets; /* names without folders */
    uint32_t chunk_count, chunk_size;
    bool has_sensitivities;
} tp_statistics_plan;

/* One expert's sums over its tokens. */
typedef struct tp_input_sums {
    double tokens;
    const double *squares;          /* [K] */
    const float *const *products;   /* row i of the sum of x x^T, of which j < i is read; or NULL */
    const double *repeated_squares; /* [K], of any repeats: `products` has those, and `squares` has not */
} tp_input_sums;

typedef struct tp_statistics_writer tp_statistics_writer;

/* Adds the file to writer->outputs, for the caller to commit. Borrows the plan's inputs. */
int tp_statistics_writer_new(tp_writer *writer, const char *path, const tp_statistics_plan *plan,
                             tp_statistics_writer **statistics, tp_error *err);

int tp_statistics_write_input(tp_statistics_writer *statistics, const tp_statistics_input *input,
                              uint64_t expert, const tp_input_sums *sums, tp_error *err);
int tp_statistics_write_sensitivity(tp_statistics_writer *statistics, const char *weight, float sensitivity,
                                    tp_error *err);

#endif
