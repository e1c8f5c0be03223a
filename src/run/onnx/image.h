/* An ONNX model as the bytes that an engine loads. */
#ifndef TP_RUN_ONNX_IMAGE_H
#define TP_RUN_ONNX_IMAGE_H

#include "codec/message.h"

#define TP_ONNX_IMAGE_DATA "weights"

typedef struct tp_onnx_image {
    char *model;
    size_t model_size;
    char *data; /* the external data, which the model calls TP_ONNX_IMAGE_DATA */
    size_t data_size;
} tp_onnx_image;

/* Changes `root`, which must be the caller's own copy. */
int tp_onnx_image_make(tp_arena *arena, tp_message *root, const tp_context *context, tp_onnx_image *image,
                       tp_error *err);

/* The message as it stands, with its references to external data. */
int tp_onnx_encode(tp_arena *arena, const tp_message *root, const tp_context *context, char **bytes,
                   tp_error *err);

#endif
