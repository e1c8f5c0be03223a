/* Slots of the tables that circle and TFLite share, and what only this folder needs. */
#ifndef TP_FORMAT_TFLITE_SCHEMA_H
#define TP_FORMAT_TFLITE_SCHEMA_H

#include "format/tflite/tflite.h"

extern const tp_fb_schema tp_circle_schema;
extern const tp_fb_schema tp_tflite_schema;

#define CIRCLE_IDENTIFIER "CIR0"
#define TFLITE_IDENTIFIER "TFL3"

/* clang-format off */
enum { MODEL_VERSION, MODEL_CODES, MODEL_SUBGRAPHS, MODEL_DESCRIPTION, MODEL_BUFFERS, MODEL_METADATA_BUFFERS,
       MODEL_METADATA, MODEL_SIGNATURES, MODEL_SLOTS };
enum { SUBGRAPH_TENSORS, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_OPERATORS, SUBGRAPH_NAME,
       SUBGRAPH_DIALECT /* differs between the formats */, SUBGRAPH_SLOTS };
enum { TENSOR_SHAPE, TENSOR_TYPE, TENSOR_BUFFER, TENSOR_NAME, TENSOR_QUANTIZATION, TENSOR_IS_VARIABLE,
       TENSOR_SPARSITY, TENSOR_SIGNATURE, TENSOR_HAS_RANK, TENSOR_VARIANTS,
       TENSOR_DIALECT /* circle's compression, TFLite's external buffer */, TENSOR_SLOTS };
enum { QUANT_MIN, QUANT_MAX, QUANT_SCALE, QUANT_ZERO_POINT, QUANT_DETAILS_TYPE, QUANT_DETAILS, QUANT_AXIS,
       QUANT_SLOTS };
enum { OPERATOR_CODE, OPERATOR_INPUTS, OPERATOR_OUTPUTS, OPERATOR_OPTIONS_TYPE, OPERATOR_OPTIONS,
       OPERATOR_INTERMEDIATES = 8, OPERATOR_LARGE_OFFSET, OPERATOR_LARGE_SIZE, OPERATOR_SLOTS };
enum { CODE_SHORT, CODE_CUSTOM, CODE_VERSION, CODE_LONG, CODE_SLOTS };
enum { BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE, BUFFER_SLOTS };
enum { ENTRY_NAME, ENTRY_INDEX, ENTRY_SLOTS }; /* of metadata, and of a signature's tensors */
enum { SIGNATURE_INPUTS, SIGNATURE_OUTPUTS, SIGNATURE_KEY, SIGNATURE_SUBGRAPH = 4, SIGNATURE_SLOTS };
/* clang-format on */

enum {
    DETAILS_CUSTOM = 1, /* the only kind of quantization details that both formats share */
};

/* TP_TYPE_NONE for a type that we have no name for. */
tp_type tp_circle_type_from_code(int code, bool is_circle);
/* False if the format lacks the type. */
bool tp_circle_type_code(tp_type type, bool is_circle, int *code);

/* Raw bytes of the file, as a tensor. */
int tp_circle_bytes(tp_arena *arena, const tp_source *source, const char *name, uint64_t offset,
                    uint64_t size, const tp_tensor **bytes, tp_error *err);

/* Fails, listing the reasons, unless the target format can say what the model means. */
int tp_circle_check_target(const tp_circle *circle, bool to_circle, tp_error *err);

/* The zip archive that TFLite's metadata tools append, with label files and the like. */
int tp_circle_find_archive(tp_circle *circle, tp_error *err);
/* Its directory, for an archive that now starts at `start`. */
int tp_circle_move_archive(tp_arena *arena, const tp_circle_archive *archive, uint64_t start,
                           const char **directory, tp_error *err);

int tp_circle_describe(const tp_model *model, tp_json_writer *json, tp_error *err);

/* Bytes that follow the flatbuffer's tables, and the table that says where. */
typedef struct tp_circle_payload {
    const tp_tensor *bytes;
    tp_fb_table *owner;
    bool is_buffer; /* else an operator's custom options */
    uint64_t position;
} tp_circle_payload;

typedef struct tp_circle_tree {
    const tp_fb_table *root;
    TP_VECTOR(tp_circle_payload) payloads;
} tp_circle_tree;

/* The model as tables, in which only the payloads' places are left to fill. */
int tp_circle_build_tree(tp_arena *arena, const tp_circle *circle, bool to_circle, tp_circle_tree *tree,
                         tp_error *err);

#endif
