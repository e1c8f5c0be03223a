/* Samsung ONE's circle and TFLite, which differ in a few codes only: an editable graph with lazy weights.
 *
 * Every object keeps the table that it was read from. The writer lays the members below over that table, so
 * whatever has no member here passes through unchanged. */
#ifndef TP_FORMAT_TFLITE_TFLITE_H
#define TP_FORMAT_TFLITE_TFLITE_H

#include "codec/flatbuffer.h"
#include "format/format.h"
#include "format/tflite/operators.h"
#include "format/tflite/sparse.h"

extern const tp_format tp_format_circle;
extern const tp_format tp_format_tflite;

typedef struct tp_circle_floats {
    const float *items; /* NULL if the vector is absent */
    size_t count;
} tp_circle_floats;

/* value = (stored - zero_point) * scale, with one pair for the tensor or one for each index of `axis`. */
typedef struct tp_circle_quantization {
    bool present;
    tp_circle_floats min, max, scale;
    const int64_t *zero_points;
    size_t zero_point_count;
    int32_t axis;
} tp_circle_quantization;

typedef struct tp_circle_tensor {
    const tp_fb_table *table;
    const char *name;
    size_t index;     /* in its subgraph */
    tp_type type;     /* TP_TYPE_NONE for one that we have no name for */
    tp_shape shape;   /* a dynamic dimension is 1 */
    uint32_t dynamic; /* a bit for each dynamic dimension */
    tp_circle_quantization quantization;
    const tp_tensor *data; /* NULL unless it is a constant */
    bool has_new_data;     /* `data` is to be written, and not the buffer that the table names */
    const void *identity;  /* constants of one type and size that share it are written to one buffer */
    const tp_sparsity
        *sparsity;  /* where the file that was read had the values; `data` is dense all the same */
    bool is_sparse; /* they are to be written so */
} tp_circle_tensor;

typedef TP_VECTOR(tp_circle_tensor *) tp_circle_tensors;

typedef struct tp_circle_operator {
    const tp_fb_table *table;
    int32_t code;
    int32_t version;
    const char *custom_name;  /* NULL unless the code is TP_OP_CUSTOM */
    tp_circle_tensors inputs; /* an omitted one is NULL */
    tp_circle_tensors outputs;
    tp_circle_tensors intermediates;
    unsigned options_type;
    const tp_fb_table *options; /* may be NULL */
} tp_circle_operator;

typedef TP_VECTOR(tp_circle_operator *) tp_circle_operators;

typedef struct tp_circle_graph {
    const tp_fb_table *table;
    tp_circle_tensors tensors;
    tp_circle_tensors tensors_as_read;
    tp_circle_tensors inputs; /* signatures follow an entry that is replaced, and so with outputs */
    tp_circle_tensors outputs;
    tp_circle_operators operators; /* in the order of execution */
} tp_circle_graph;

typedef struct tp_circle_archive {
    const tp_tensor *members; /* NULL if there is no archive */
    tp_string directory;      /* with the end record */
    uint64_t start;           /* where the directory's offsets believe the members to start */
} tp_circle_archive;

typedef struct tp_circle {
    tp_arena *arena;
    const tp_source *source;
    bool is_circle;
    bool is_for_litert;        /* as read, or as it is to be written */
    bool is_edited;            /* to be set by whoever changes the graph */
    bool has_outside_payloads; /* as files past 2 GB must */
    const tp_fb_table *table;
    tp_circle_graph *graphs; /* the first is the main one */
    size_t graph_count;
    const tp_tensor **buffers; /* raw bytes; NULL for an empty one */
    size_t buffer_count;
    tp_circle_archive archive;
} tp_circle;

/* The graph of an opened model, or NULL if it is of another format. */
const tp_circle *tp_circle_of(const tp_model *model);

/* Reads a graph of one's own, to edit. The caller puts the file's name before an error. */
int tp_circle_read(tp_arena *arena, const tp_source *source, tp_circle **circle, tp_error *err);

int tp_circle_write(tp_writer *writer, const tp_circle *circle, bool to_circle, const char *path,
                    tp_error *err);

/* Raises the model's `min_runtime_version`, if it has one, to what its quantized operators need. */
int tp_circle_update_runtime_version(tp_circle *circle, tp_error *err);

/* "CONV_2D", a custom operator's own name, or "OPERATOR_300". */
tp_label tp_circle_operator_name(const tp_circle_operator *op);

/* "uint8", "float32": as ONE and LiteRT spell it. */
const char *tp_circle_type_name(tp_type type);

/* NULL if it is omitted or beyond the list. */
static inline tp_circle_tensor *tp_circle_input(const tp_circle_operator *op, size_t index)
{
    return index < op->inputs.count ? op->inputs.items[index] : NULL;
}

/* Gives a constant values that no other has. */
static inline void tp_circle_set_data(tp_circle_tensor *tensor, const tp_tensor *data)
{
    tensor->identity = tensor->data = data;
    tensor->has_new_data = true;
}

/* Integers that stand for real numbers. */
bool tp_circle_is_quantized(const tp_circle_tensor *tensor);

/* Its data is only the first state of a recurrent layer. */
bool tp_circle_is_variable(const tp_circle_tensor *tensor);

/* What the first signature of the main graph calls one of that graph's inputs, or NULL. */
const char *tp_circle_signature_name(const tp_circle *circle, const tp_circle_tensor *input);

/* How options tables spell a type that both formats have. */
int tp_circle_shared_type_code(tp_type type);

/* Four-bit values, one to a byte. `packed` is their raw bytes, or a tensor of a four-bit type. */
int tp_circle_unpack(tp_arena *arena, const tp_circle_tensor *tensor, const tp_tensor *packed,
                     const tp_tensor **unpacked, tp_error *err);

/* The real values of a constant; one that is not quantized stays as it is. */
int tp_circle_dequantize(tp_arena *arena, const tp_circle_tensor *tensor, const tp_tensor **values,
                         tp_error *err);

#endif
