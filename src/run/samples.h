/* Calibration samples. Opening checks all of them against the model's inputs, and reads none. */
#ifndef TP_RUN_SAMPLES_H
#define TP_RUN_SAMPLES_H

#include "run/interpreter/net.h"
#include "tensorpress/edge.h"

typedef struct tp_samples tp_samples;

struct tp_samples {
    const char *name; /* for messages */
    const tp_circle_tensors *inputs;
    uint64_t count;
    bool is_random;
    /* Any thread may call it. */
    int (*read)(const tp_samples *samples, uint64_t sample, size_t input, float *dst, tp_worker *worker,
                tp_error *err);
    const void *state;
    tp_outputs *outputs; /* which must not replace a sample's file */
};

/* Keeps the files from being replaced by one of `outputs`. */
int tp_samples_open(tp_arena *arena, const tp_calibration_options *options, const tp_circle *circle,
                    tp_outputs *outputs, const tp_context *context, tp_samples *samples, tp_error *err);

/* Starts a session in the worker's memory, with one sample in its inputs. */
int tp_samples_load(const tp_samples *samples, uint64_t sample, const tp_net *net, tp_worker *worker,
                    tp_net_session *session, tp_error *err);

/* The rest is shared by the readers. */

uint64_t tp_samples_values(const tp_circle_tensor *input);
uint64_t tp_samples_bytes(const tp_circle_tensor *input);

int tp_samples_open_list(tp_arena *arena, tp_samples *samples, tp_error *err);
int tp_samples_open_folder(tp_arena *arena, tp_samples *samples, tp_error *err);

#endif
