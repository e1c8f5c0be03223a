/* Samples of a graph's inputs. Opening checks all of them against those, and reads none. */
#ifndef TP_RUN_SAMPLES_H
#define TP_RUN_SAMPLES_H

#include "base/output.h"
#include "run/array.h"
#include "tensor/model.h"
#include "tensorpress/edge.h"

typedef struct tp_samples tp_samples;

struct tp_samples {
    const char *name; /* for messages */
    tp_ports inputs;
    uint64_t count;
    uint64_t bytes; /* of a sample whose dynamic sizes are 1, as a measure of progress */
    bool is_random;
    int (*read)(const tp_samples *samples, uint64_t sample, tp_arena *arena, tp_array *inputs,
                tp_worker *worker, tp_error *err);
    const void *state;
    const tp_context *context;
};

/* Keeps the files from being replaced by one of `outputs`. Without options->data the samples are random. */
int tp_samples_open(tp_arena *arena, const tp_calibration_options *options, const tp_ports *inputs,
                    tp_outputs *outputs, const tp_context *context, tp_samples *samples, tp_error *err);

/* An array for each input, of its type, in an arena that the caller frees before the next. Where an input is
 * dynamic, samples may differ in shape. Any thread may call it. */
int tp_samples_read(const tp_samples *samples, uint64_t sample, tp_arena *arena, const tp_array **inputs,
                    tp_worker *worker, tp_error *err);

/* Fills an array with numbers that depend only on `seed`: floats in [-5, 5), integers from 0 to `most`. */
int tp_array_random(tp_arena *arena, tp_type type, const tp_shape *shape, uint64_t seed, unsigned most,
                    tp_array *array, tp_error *err);

/* The rest is between the readers. Those that open set `count`, `read` and `state`. */

int tp_samples_open_hdf5(const tp_model *file, tp_samples *samples, tp_error *err);
int tp_samples_open_stacks(const tp_model *file, tp_samples *samples, tp_error *err);
int tp_samples_open_list(tp_arena *arena, tp_outputs *outputs, tp_samples *samples, tp_error *err);
int tp_samples_open_folder(tp_arena *arena, tp_outputs *outputs, tp_samples *samples, tp_error *err);

/* The array of a numpy file that is meant for an input. */
int tp_samples_find_array(const tp_model *file, const tp_ports *inputs, size_t input, const tp_tensor **array,
                          tp_error *err);

/* Fails unless a tensor is one sample of the input. */
int tp_samples_check_tensor(const tp_tensor *tensor, const tp_port *input, tp_error *err);

/* The shape of so many plain bytes. A dynamic batch is 1, and one more dynamic size follows from them. */
int tp_samples_shape_of_bytes(const tp_port *input, uint64_t bytes, tp_shape *shape, tp_error *err);

/* Stored values from `first` on, taken as they are for an array of this type and shape. */
int tp_samples_read_tensor(tp_arena *arena, const tp_tensor *tensor, uint64_t first, tp_type type,
                           const tp_shape *shape, tp_array *array, tp_worker *worker, tp_error *err);

#endif
