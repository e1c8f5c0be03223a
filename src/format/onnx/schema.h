/* The numbers of onnx.proto. A field that is not named here passes through unread. */
#ifndef TP_FORMAT_ONNX_SCHEMA_H
#define TP_FORMAT_ONNX_SCHEMA_H

#include "codec/message.h"
#include "tensorpress/type.h"

enum {
    ONNX_MODEL_IR_VERSION = 1,
    ONNX_MODEL_PRODUCER_NAME = 2,
    ONNX_MODEL_PRODUCER_VERSION = 3,
    ONNX_MODEL_GRAPH = 7,
    ONNX_MODEL_OPSET = 8,
    ONNX_MODEL_METADATA = 14,
    ONNX_MODEL_TRAINING = 20,
    ONNX_MODEL_FUNCTION = 25,

    ONNX_OPSET_DOMAIN = 1,
    ONNX_OPSET_VERSION = 2,

    ONNX_PAIR_KEY = 1,
    ONNX_PAIR_VALUE = 2,

    ONNX_GRAPH_NODE = 1,
    ONNX_GRAPH_NAME = 2,
    ONNX_GRAPH_INITIALIZER = 5,
    ONNX_GRAPH_INPUT = 11,
    ONNX_GRAPH_OUTPUT = 12,
    ONNX_GRAPH_VALUE_INFO = 13,
    ONNX_GRAPH_SPARSE_INITIALIZER = 15,

    ONNX_FUNCTION_NAME = 1,
    ONNX_FUNCTION_INPUT = 4,
    ONNX_FUNCTION_OUTPUT = 5,
    ONNX_FUNCTION_NODE = 7,
    ONNX_FUNCTION_OPSET = 9,
    ONNX_FUNCTION_DOMAIN = 10,
    ONNX_FUNCTION_DEFAULT = 11,
    ONNX_FUNCTION_VALUE_INFO = 12,

    ONNX_NODE_INPUT = 1,
    ONNX_NODE_OUTPUT = 2,
    ONNX_NODE_NAME = 3,
    ONNX_NODE_OPERATOR = 4,
    ONNX_NODE_ATTRIBUTE = 5,
    ONNX_NODE_DOMAIN = 7,

    ONNX_ATTRIBUTE_NAME = 1,
    ONNX_ATTRIBUTE_FLOAT = 2,
    ONNX_ATTRIBUTE_INT = 3,
    ONNX_ATTRIBUTE_STRING = 4,
    ONNX_ATTRIBUTE_TENSOR = 5,
    ONNX_ATTRIBUTE_GRAPH = 6,
    ONNX_ATTRIBUTE_FLOATS = 7,
    ONNX_ATTRIBUTE_INTS = 8,
    ONNX_ATTRIBUTE_STRINGS = 9,
    ONNX_ATTRIBUTE_TENSORS = 10,
    ONNX_ATTRIBUTE_GRAPHS = 11,
    ONNX_ATTRIBUTE_TYPE = 20,
    ONNX_ATTRIBUTE_REFERENCE = 21,
    ONNX_ATTRIBUTE_SPARSE_TENSOR = 22,
    ONNX_ATTRIBUTE_SPARSE_TENSORS = 23,

    ONNX_TENSOR_DIMS = 1,
    ONNX_TENSOR_TYPE = 2,
    ONNX_TENSOR_SEGMENT = 3,
    ONNX_TENSOR_FLOATS = 4,
    ONNX_TENSOR_INT32S = 5,
    ONNX_TENSOR_STRINGS = 6,
    ONNX_TENSOR_INT64S = 7,
    ONNX_TENSOR_NAME = 8,
    ONNX_TENSOR_RAW = 9,
    ONNX_TENSOR_DOUBLES = 10,
    ONNX_TENSOR_UINT64S = 11,
    ONNX_TENSOR_EXTERNAL = 13,
    ONNX_TENSOR_LOCATION = 14,

    ONNX_SPARSE_VALUES = 1,
    ONNX_SPARSE_INDICES = 2,
    ONNX_SPARSE_DIMS = 3,

    ONNX_VALUE_NAME = 1,
    ONNX_VALUE_TYPE = 2,

    ONNX_TYPE_TENSOR = 1,
    ONNX_TYPE_SEQUENCE = 4,
    ONNX_TYPE_MAP = 5,
    ONNX_TYPE_SPARSE = 8,
    ONNX_TYPE_OPTIONAL = 9,

    ONNX_TENSOR_TYPE_ELEMENT = 1,
    ONNX_TENSOR_TYPE_SHAPE = 2,

    ONNX_SHAPE_DIM = 1,

    ONNX_DIM_VALUE = 1,
    ONNX_DIM_NAME = 2,
};

extern const tp_schema tp_onnx_model_schema[], tp_onnx_graph_schema[], tp_onnx_node_schema[],
    tp_onnx_attribute_schema[], tp_onnx_tensor_schema[], tp_onnx_sparse_schema[];

typedef struct tp_onnx_element {
    const char *name;
    tp_type type;    /* TP_TYPE_NONE if we have none like it */
    unsigned bits;   /* 0 for strings, and where we cannot tell */
    uint32_t field;  /* of a tensor that has no raw data */
    unsigned stride; /* bytes that each number of that field stands for */
} tp_onnx_element;

/* Never NULL: an unknown code is "undefined". */
const tp_onnx_element *tp_onnx_element_of(int64_t code);

/* 0 if ONNX has no such type. */
int64_t tp_onnx_element_code(tp_type type);

#endif
