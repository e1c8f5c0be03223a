/* The edits that quantizers make to one graph. */
#ifndef TP_QUANTIZE_TFLITE_EDIT_H
#define TP_QUANTIZE_TFLITE_EDIT_H

#include "base/map.h"
#include "format/tflite/dataflow.h"
#include "format/tflite/operator_rules.h"
#include "quantize/tflite/grid.h"
#include "run/activations.h"

#define TP_EDIT_LAYER_STAYS_FLOAT "stays float32, as its layer does"

/* A constant that got new values, or that keeps its own. */
typedef struct tp_edit_change {
    const tp_tensor *before;
    const tp_circle_tensor *after;
    const char *note; /* why it keeps them; may be NULL */
} tp_edit_change;

/* One way in which a constant was rounded, and the last tensor that was given the result. */
typedef struct tp_edit_rounding {
    const tp_tensor *values;
    const tp_circle_tensor *from;
    tp_circle_tensor *to;
} tp_edit_rounding;

/* What the edits of a model's graphs share. Readers that want a constant rounded alike get one buffer. */
typedef struct tp_edit_changes {
    bool shares_tensors; /* and one tensor; ONE gives each reader its own */
    TP_VECTOR(tp_edit_change) list;
    tp_map listed;
    TP_VECTOR(tp_edit_rounding) roundings;
    tp_map rounded;
} tp_edit_changes;

typedef struct tp_edit {
    tp_arena *arena;
    const tp_context *context;
    tp_circle_graph *graph;
    tp_edit_changes *changes;
    size_t first_new;      /* tensors from this index on were added by the edit */
    tp_circle_link *links; /* by tensor index, as of the last tp_edit_relink() */
    size_t link_count;
} tp_edit;

int tp_edit_begin(tp_edit *edit, tp_circle *circle, size_t graph, const tp_context *context,
                  tp_edit_changes *changes, tp_error *err);

/* Drops the tensors that nothing uses, and appends its index to each new tensor whose name is taken. */
int tp_edit_finish(tp_edit *edit, tp_error *err);

int tp_edit_relink(tp_edit *edit, tp_error *err);

/* Adds a tensor like `model`, with `suffix` after its name. */
int tp_edit_copy(tp_edit *edit, const tp_circle_tensor *model, const char *suffix, tp_circle_tensor **copy,
                 tp_error *err);

/* Appends to the graph an operator of one input and one output. */
int tp_edit_append_operator(tp_edit *edit, int code, int version, tp_circle_tensor *from,
                            tp_circle_tensor *to, tp_error *err);

/* Appends to the graph the QUANTIZE or DEQUANTIZE that makes `to` of `from`. `to` has its type already. */
int tp_edit_append_conversion(tp_edit *edit, tp_circle_tensor *from, tp_circle_tensor *to, tp_error *err);

/* Sets one number of an operator's options, which become of `options_type` if it has none. */
int tp_edit_set_option(tp_edit *edit, tp_circle_operator *op, unsigned options_type, unsigned slot,
                       tp_fb_field value, tp_error *err);

/* Makes an activation one of `type`. */
int tp_edit_set_grid(tp_edit *edit, tp_circle_tensor *tensor, tp_type type, tp_affine_grid grid,
                     tp_error *err);

/* The calibration is of this graph, or of a copy of it. */
int tp_edit_set_ranges(tp_edit *edit, const tp_calibration *calibration, tp_error *err);

/* Removes the ranges of all tensors. */
void tp_edit_drop_ranges(tp_edit *edit);

/* Of a tensor that has one. */
tp_affine_grid tp_edit_grid_of(const tp_circle_tensor *tensor);
bool tp_edit_same_grid(tp_affine_grid a, tp_affine_grid b);

/* Gives input `index` new values and grids. A constant that others read too is copied first. */
int tp_edit_replace_input(tp_edit *edit, tp_circle_operator *op, size_t index, const tp_tensor *values,
                          tp_type type, tp_affine_grids grids, tp_error *err);

/* The same with its own values, rounded to the grids. */
int tp_edit_encode_input(tp_edit *edit, tp_circle_operator *op, size_t index, tp_type type,
                         tp_affine_grids grids, tp_encoding encoding, tp_error *err);

/* The same for one grid, which is copied. */
int tp_edit_encode_whole(tp_edit *edit, tp_circle_operator *op, size_t index, tp_type type,
                         tp_affine_grid grid, tp_encoding encoding, tp_error *err);

/* Says of a constant that was changed last why its error is not measured. */
void tp_edit_note(tp_edit *edit, const tp_circle_tensor *tensor, const char *note);

/* Lists a change, unless one with the same bytes is listed. */
int tp_edit_list_once(tp_edit *edit, tp_edit_change change, tp_error *err);

#endif
