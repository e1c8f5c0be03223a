/* The weights and biases of convolutions and dense layers. */
#ifndef TP_QUANTIZE_TFLITE_WEIGHTS_H
#define TP_QUANTIZE_TFLITE_WEIGHTS_H

#include "quantize/tflite/config.h"
#include "quantize/tflite/edit.h"

/* Whether this is such a layer, with constant float weights of the right rank and no bias but a constant. */
bool tp_weights_are_constant(const tp_circle_operator *op);

/* Fails, saying why, for such a layer that has float weights but is not so. */
int tp_weights_check(const tp_circle_operator *op, tp_error *err);

/* Why such a layer's weights cannot be quantized, whatever its bias; or NULL. */
const char *tp_weights_problem(const tp_circle_operator *op);

/* Fails for weights that ONE's first stage has rounded. */
int tp_weights_check_fresh(const tp_circle_tensor *weights, tp_error *err);

/* Grids that cover the weights: asymmetric for U8, else symmetric. */
int tp_weights_fit(tp_edit *edit, const tp_circle_operator *op, tp_precision precision, double floor,
                   tp_affine_grids *grids, tp_error *err);

/* The grids that ONE's first stage left with the weights, or else new ones. */
int tp_weights_recall(tp_edit *edit, const tp_circle_operator *op, tp_precision precision,
                      tp_affine_grids *grids, tp_error *err);

/* Rounds the weights, and stores the ends of their grids as their ranges. */
int tp_weights_encode(tp_edit *edit, tp_circle_operator *op, tp_type type, tp_affine_grids grids,
                      tp_encoding encoding, tp_error *err);

/* Widens each grid whose bias would overflow an accumulator of `bits` bits. The data input has its grid. */
int tp_weights_make_room(tp_edit *edit, const tp_circle_operator *op, unsigned bits, tp_affine_grids grids,
                         tp_error *err);

/* Rounds the bias, if there is one, to the product of the input's and the weights' scales. */
int tp_weights_encode_bias(tp_edit *edit, tp_circle_operator *op, tp_type type, tp_error *err);

/* ONE's first stage. `layers` has an entry for each operator, or is NULL. */
int tp_weights_round_all(tp_edit *edit, const tp_precision *layers, tp_precision usual, tp_error *err);

/* Integer weights in a float model, by ONE's rules. */
int tp_weights_quantize_all(tp_edit *edit, const tp_precision *layers, tp_precision usual, tp_error *err);

#endif
