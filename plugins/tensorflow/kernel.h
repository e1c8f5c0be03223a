/* One call of a kernel: its tensors and its failure. After a failure, every request gives NULL. */
#ifndef KP_KERNEL_H
#define KP_KERNEL_H

#include "tensorflow.h"

enum {
    KP_MOST_TENSORS = 5, /* inputs and outputs of an operator */
    KP_ANY_RANK = -1,
    KP_SUM = 0,
    KP_MEAN = 1,
};

/* A node's attributes; 0 where its operator has none. */
typedef struct kp_attributes {
    int64_t num_buckets;
    int64_t combiner;
} kp_attributes;

typedef struct kp_call {
    const kp_attributes *attributes;
    TF_OpKernelContext *context;
    TF_Status *status;
    TF_Tensor *held[KP_MOST_TENSORS];
    size_t held_count;
} kp_call;

typedef struct kp_string {
    const uint8_t *data;
    size_t size;
} kp_string;

/* Runs `kernel`, releases its tensors and hands its failure to TensorFlow. */
void kp_run(void (*kernel)(kp_call *), const kp_attributes *attributes, TF_OpKernelContext *context);

bool kp_failed(const kp_call *call);
void kp_fail(kp_call *call, TF_Code code, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* For a resource handle, the value of its variable. `name` is for messages. */
const TF_Tensor *kp_input(kp_call *call, int index, const char *name, int rank);

/* The output's values, which are not initialised. An empty output may give NULL too, so ask kp_failed(). */
void *kp_output(kp_call *call, int index, TF_DataType type, const int64_t *dims, int rank);

/* `strings` is the data of a string tensor. */
kp_string kp_string_at(const void *strings, int64_t index);

/* lookups.c */
void kp_sparse_embedding(kp_call *call);
void kp_hashed_embedding(kp_call *call);
void kp_bag_embedding(kp_call *call);

/* softmax.c */
void kp_softmax(kp_call *call);

#endif
