#include <math.h>

#include "kernel.h"

enum {
    MOST_AXES = 255 /* TensorFlow's limit */
};

/* Subtracting the largest logit keeps the exponentials finite. */
static void softmax_row(const float *logits, int64_t count, float *out)
{
    float largest = logits[0];
    double sum = 0;
    for (int64_t i = 1; i < count; i++)
        largest = logits[i] > largest ? logits[i] : largest;
    for (int64_t i = 0; i < count; i++) {
        out[i] = expf(logits[i] - largest);
        sum += out[i];
    }
    float scale = (float)(1 / sum);
    for (int64_t i = 0; i < count; i++)
        out[i] *= scale;
}

void kp_softmax(kp_call *call)
{
    const TF_Tensor *logits = kp_input(call, 0, "logits", KP_ANY_RANK);
    int rank = logits ? TF_NumDims(logits) : 0;
    int64_t dims[MOST_AXES];
    if (rank < 1 || rank > MOST_AXES) {
        kp_fail(call, TF_INVALID_ARGUMENT, "logits must have at least one axis");
        return;
    }
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = TF_Dim(logits, axis);
    const float *in = TF_TensorData(logits);
    float *out = kp_output(call, 0, TF_FLOAT, dims, rank);
    int64_t count = kp_failed(call) ? 0 : TF_TensorElementCount(logits);
    for (int64_t at = 0; at < count; at += dims[rank - 1])
        softmax_row(in + at, dims[rank - 1], out + at);
}
