/* Imitates a quantized layer with the float interpreter, by rounding its inputs, constants and outputs. */
#ifndef TP_QUANTIZE_TFLITE_FAKE_QUANTIZE_H
#define TP_QUANTIZE_TFLITE_FAKE_QUANTIZE_H

#include "run/interpreter/net.h"

typedef struct tp_fake_quant {
    const tp_circle_operator *op; /* what the node became */
    const tp_tensor **constants;  /* for each input; NULL where the float model's value serves */
    size_t floats;                /* of the rounded inputs */
} tp_fake_quant;

int tp_fake_quant_plan(tp_arena *arena, const tp_net_node *node, const tp_circle_operator *op,
                       tp_fake_quant *layer, tp_error *err);

/* Runs `call`, whose inputs then point to their rounded copies in `room`. */
int tp_fake_quant_run(const tp_fake_quant *layer, tp_net_call *call, float *room, tp_worker *worker,
                      tp_error *err);

#endif
