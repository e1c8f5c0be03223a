/* The changes that a model may need before Triton can serve it. */
#ifndef TP_PACKAGE_ADAPT_H
#define TP_PACKAGE_ADAPT_H

#include "package/interface.h"

typedef struct tp_label_file {
    tp_string output;
    tp_string text;
} tp_label_file;

typedef struct tp_adaptation {
    tp_onnx *onnx;
    tp_remarks *remarks;
    bool edited;
    TP_VECTOR(tp_label_file) labels;
    tp_map vouched; /* the names that were given a shape */
} tp_adaptation;

/* Turns each ZipMap's sequence of maps back into its matrix, and its keys into labels. */
int tp_adapt_zipmaps(tp_adaptation *adaptation, tp_error *err);

/* Reads "NAME=DIMS" into the port's name and shape. */
int tp_parse_shape_option(tp_arena *arena, const char *text, tp_onnx_port *port, tp_error *err);

/* Writes such a shape into the model. A name that the model lacks is an error only if it is `required`. */
int tp_adapt_shape(tp_adaptation *adaptation, const char *text, bool required, tp_error *err);

#endif
