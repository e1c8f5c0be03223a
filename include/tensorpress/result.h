/* What a quantizer did, or in a dry run would do, for any format. */
#ifndef TENSORPRESS_RESULT_H
#define TENSORPRESS_RESULT_H

#include "tensorpress/core.h"
#include "tensorpress/outputs.h"
#include "tensorpress/type.h"

typedef struct tp_quantize_result tp_quantize_result;

typedef struct tp_quantized_tensor {
    const char *name;
    tp_type source_type;
    tp_type type;
    unsigned rank;
    const uint64_t *shape;
    uint64_t value_count;
    uint64_t bytes;
    double signal;    /* the sum of squared values; 0 if it was not measured */
    double noise;     /* the sum of squared errors */
    const char *note; /* why it did not get the type that was asked for, or the rounding; or NULL */

    /* The same sums for the matrix's outputs, over the calibration's inputs. Only rounding with a covariance
     * measures them. */
    double output_signal, output_noise;
} tp_quantized_tensor;

/* An operator of a graph. */
typedef struct tp_quantized_layer {
    const char *name; /* of its first output, as a config names it */
    const char *operation;
    tp_type type;
    double snr; /* in decibels, of this layer alone given exact inputs; infinite if nothing differs */
} tp_quantized_layer;

/* One model that was written. */
typedef struct tp_quantized_model {
    const char *path;  /* its first file */
    const char *label; /* what it was quantized to, such as "Q4_K_M" */
    size_t file_count;
    uint64_t source_bytes;
    uint64_t bytes; /* of all its files */
    bool weighted;  /* signal and noise are weighted by the importance of each value */
    size_t tensor_count;
    size_t layer_count;           /* of those that were measured; they come noisiest first */
    size_t float_node_count;      /* of the nodes that stay float for the sake of the outputs' SNR */
    tp_measured_outputs measured; /* of a graph that was run on samples */
} tp_quantized_model;

TP_API size_t tp_quantize_result_count(const tp_quantize_result *result);

/* NULL past the end. */
TP_API const tp_quantized_model *tp_quantize_result_model(const tp_quantize_result *result, size_t model);
TP_API const tp_quantized_tensor *tp_quantize_result_tensor(const tp_quantize_result *result, size_t model,
                                                            size_t tensor);
TP_API const tp_quantized_layer *tp_quantize_result_layer(const tp_quantize_result *result, size_t model,
                                                          size_t layer);
TP_API const char *tp_quantize_result_float_node(const tp_quantize_result *result, size_t model, size_t node);

TP_API void tp_quantize_result_free(tp_quantize_result *result);

#endif
