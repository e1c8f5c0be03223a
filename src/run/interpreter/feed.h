/* Samples for the float interpreter. */
#ifndef TP_RUN_INTERPRETER_FEED_H
#define TP_RUN_INTERPRETER_FEED_H

#include "run/interpreter/net.h"
#include "run/samples.h"

/* tp_samples_open() for the inputs of a model's main graph. */
int tp_net_open_samples(tp_arena *arena, const tp_calibration_options *options, const tp_circle *circle,
                        tp_outputs *outputs, const tp_context *context, tp_samples *samples, tp_error *err);

/* Starts a session in the worker's memory, with these arrays in its inputs, whose shapes they have. */
int tp_net_feed(const tp_net *net, const tp_array *inputs, tp_worker *worker, tp_net_session *session,
                tp_error *err);

/* The same with one of the samples. */
int tp_samples_load(const tp_samples *samples, uint64_t sample, const tp_net *net, tp_worker *worker,
                    tp_net_session *session, tp_error *err);

/* A tensor as an input or an output, of the type that it is stored in. */
tp_port tp_net_port(const tp_circle *circle, const tp_circle_tensor *tensor);

#endif
