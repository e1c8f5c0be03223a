/* The layouts of quantized safetensors, and the schemes that each of them holds. */
#ifndef TP_QUANTIZE_SAFETENSORS_SCHEME_H
#define TP_QUANTIZE_SAFETENSORS_SCHEME_H

#include "base/error.h"
#include "kernel/groups.h"
#include "tensorpress/quantize.h"

typedef enum tp_code_packing {
    TP_PACK_NONE,
    TP_PACK_ROWS,        /* each row is a stream of bits, the lowest first */
    TP_PACK_COLUMNS,     /* each column is, in 32-bit words */
    TP_PACK_INTERLEAVED, /* the same, but a word holds rows 0, 2, 4, 6, 1, 3, 5, 7 */
} tp_code_packing;

/* How a matrix with a row for each of the layer's outputs is stored, as MODULE.`name`. */
typedef struct tp_stored_part {
    const char *name; /* NULL if it is not */
    tp_type type;     /* TP_TYPE_NONE: the model's float type */
    tp_code_packing packing;
    bool transposed; /* after packing */
    uint8_t less;    /* is taken from each zero point */
} tp_stored_part;

enum {
    TP_PART_CODES,
    TP_PART_SCALES,
    TP_PART_OFFSETS, /* zero points if they are packed, or else biases */
    TP_PART_COUNT
};

typedef struct tp_storage {
    tp_stored_part parts[TP_PART_COUNT];
    const char *format;                             /* compressed-tensors' name for it */
    const char *shape, *global_scale, *group_index; /* the names of further tensors, or NULL */
} tp_storage;

enum {
    TP_WHOLE_ROW = 0,
    TP_SQUARE_BLOCK = 128 /* values along each side */
};

/* What transformers makes of a scheme in the experts of a mixture. */
typedef enum tp_in_experts {
    TP_EXPERTS_LOAD,
    TP_EXPERTS_FAIL,
    TP_EXPERTS_LOAD_WRONGLY
} tp_in_experts;

typedef struct tp_scheme {
    tp_serving_layout layout;
    const char *name;
    tp_code_kind kind;
    unsigned bits;
    const tp_storage *storage;
    unsigned group; /* values of a row that share a scale, or TP_WHOLE_ROW */
    bool has_fixed_group;
    bool is_square;     /* TP_SQUARE_BLOCK rows share it too */
    bool rounds_inputs; /* the server does, to the same type, as it runs */
    tp_in_experts in_experts;
} tp_scheme;

const char *tp_layout_name(tp_serving_layout layout);

bool tp_is_scheme(const char *name);

/* With no layout, that of compressed-tensors. The error lists the layout's schemes. */
int tp_scheme_find(tp_serving_layout layout, const char *name, const tp_scheme **scheme, tp_error *err);

#endif
