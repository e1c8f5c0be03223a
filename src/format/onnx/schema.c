#include "format/onnx/schema.h"

#include "base/checked.h"

static const tp_schema pair[] = {
    {ONNX_PAIR_KEY, "key", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_PAIR_VALUE, "value", TP_FIELD_STRING, TP_SINGLE, NULL},
    {0},
};

static const tp_schema opset[] = {
    {ONNX_OPSET_DOMAIN, "domain", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_OPSET_VERSION, "version", TP_FIELD_INT64, TP_SINGLE, NULL},
    {0},
};

static const tp_schema dim[] = {
    {ONNX_DIM_VALUE, "dim_value", TP_FIELD_INT64, TP_SINGLE, NULL},
    {ONNX_DIM_NAME, "dim_param", TP_FIELD_STRING, TP_SINGLE, NULL},
    {0},
};

static const tp_schema shape[] = {
    {ONNX_SHAPE_DIM, "dim", TP_FIELD_MESSAGE, TP_REPEATED, dim},
    {0},
};

static const tp_schema tensor_type[] = {
    {ONNX_TENSOR_TYPE_ELEMENT, "elem_type", TP_FIELD_INT32, TP_SINGLE, NULL},
    {ONNX_TENSOR_TYPE_SHAPE, "shape", TP_FIELD_MESSAGE, TP_SINGLE, shape},
    {0},
};

static const tp_schema value_type[] = {
    {ONNX_TYPE_TENSOR, "tensor_type", TP_FIELD_MESSAGE, TP_SINGLE, tensor_type},
    {0},
};

static const tp_schema value_info[] = {
    {ONNX_VALUE_NAME, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_VALUE_TYPE, "type", TP_FIELD_MESSAGE, TP_SINGLE, value_type},
    {0},
};

const tp_schema tp_onnx_tensor_schema[] = {
    {ONNX_TENSOR_DIMS, "dims", TP_FIELD_INT64, TP_REPEATED, NULL},
    {ONNX_TENSOR_TYPE, "data_type", TP_FIELD_INT32, TP_SINGLE, NULL},
    {ONNX_TENSOR_FLOATS, "float_data", TP_FIELD_FLOAT, TP_REPEATED, NULL},
    {ONNX_TENSOR_INT32S, "int32_data", TP_FIELD_INT32, TP_REPEATED, NULL},
    {ONNX_TENSOR_STRINGS, "string_data", TP_FIELD_PAYLOAD, TP_REPEATED, NULL},
    {ONNX_TENSOR_INT64S, "int64_data", TP_FIELD_INT64, TP_REPEATED, NULL},
    {ONNX_TENSOR_NAME, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_TENSOR_RAW, "raw_data", TP_FIELD_PAYLOAD, TP_SINGLE, NULL},
    {ONNX_TENSOR_DOUBLES, "double_data", TP_FIELD_DOUBLE, TP_REPEATED, NULL},
    {ONNX_TENSOR_UINT64S, "uint64_data", TP_FIELD_UINT64, TP_REPEATED, NULL},
    {ONNX_TENSOR_EXTERNAL, "external_data", TP_FIELD_MESSAGE, TP_REPEATED, pair},
    {ONNX_TENSOR_LOCATION, "data_location", TP_FIELD_INT32, TP_SINGLE, NULL},
    {0},
};

const tp_schema tp_onnx_sparse_schema[] = {
    {ONNX_SPARSE_VALUES, "values", TP_FIELD_MESSAGE, TP_SINGLE, tp_onnx_tensor_schema},
    {ONNX_SPARSE_INDICES, "indices", TP_FIELD_MESSAGE, TP_SINGLE, tp_onnx_tensor_schema},
    {ONNX_SPARSE_DIMS, "dims", TP_FIELD_INT64, TP_REPEATED, NULL},
    {0},
};

const tp_schema tp_onnx_attribute_schema[] = {
    {ONNX_ATTRIBUTE_NAME, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_ATTRIBUTE_FLOAT, "f", TP_FIELD_FLOAT, TP_SINGLE, NULL},
    {ONNX_ATTRIBUTE_INT, "i", TP_FIELD_INT64, TP_SINGLE, NULL},
    {ONNX_ATTRIBUTE_STRING, "s", TP_FIELD_PAYLOAD, TP_SINGLE, NULL},
    {ONNX_ATTRIBUTE_TENSOR, "t", TP_FIELD_MESSAGE, TP_SINGLE, tp_onnx_tensor_schema},
    {ONNX_ATTRIBUTE_GRAPH, "g", TP_FIELD_MESSAGE, TP_SINGLE, tp_onnx_graph_schema},
    {ONNX_ATTRIBUTE_FLOATS, "floats", TP_FIELD_FLOAT, TP_REPEATED, NULL},
    {ONNX_ATTRIBUTE_INTS, "ints", TP_FIELD_INT64, TP_REPEATED, NULL},
    {ONNX_ATTRIBUTE_STRINGS, "strings", TP_FIELD_PAYLOAD, TP_REPEATED, NULL},
    {ONNX_ATTRIBUTE_TENSORS, "tensors", TP_FIELD_MESSAGE, TP_REPEATED, tp_onnx_tensor_schema},
    {ONNX_ATTRIBUTE_GRAPHS, "graphs", TP_FIELD_MESSAGE, TP_REPEATED, tp_onnx_graph_schema},
    {ONNX_ATTRIBUTE_TYPE, "type", TP_FIELD_INT32, TP_SINGLE, NULL},
    {ONNX_ATTRIBUTE_REFERENCE, "ref_attr_name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_ATTRIBUTE_SPARSE_TENSOR, "sparse_tensor", TP_FIELD_MESSAGE, TP_SINGLE, tp_onnx_sparse_schema},
    {ONNX_ATTRIBUTE_SPARSE_TENSORS, "sparse_tensors", TP_FIELD_MESSAGE, TP_REPEATED, tp_onnx_sparse_schema},
    {0},
};

const tp_schema tp_onnx_node_schema[] = {
    {ONNX_NODE_INPUT, "input", TP_FIELD_STRING, TP_REPEATED, NULL},
    {ONNX_NODE_OUTPUT, "output", TP_FIELD_STRING, TP_REPEATED, NULL},
    {ONNX_NODE_NAME, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_NODE_OPERATOR, "op_type", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_NODE_ATTRIBUTE, "attribute", TP_FIELD_MESSAGE, TP_REPEATED, tp_onnx_attribute_schema},
    {ONNX_NODE_DOMAIN, "domain", TP_FIELD_STRING, TP_SINGLE, NULL},
    {0},
};

const tp_schema tp_onnx_graph_schema[] = {
    {ONNX_GRAPH_NODE, "node", TP_FIELD_MESSAGE, TP_REPEATED, tp_onnx_node_schema},
    {ONNX_GRAPH_NAME, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_GRAPH_INITIALIZER, "initializer", TP_FIELD_MESSAGE, TP_REPEATED, tp_onnx_tensor_schema},
    {ONNX_GRAPH_INPUT, "input", TP_FIELD_MESSAGE, TP_REPEATED, value_info},
    {ONNX_GRAPH_OUTPUT, "output", TP_FIELD_MESSAGE, TP_REPEATED, value_info},
    {ONNX_GRAPH_VALUE_INFO, "value_info", TP_FIELD_MESSAGE, TP_REPEATED, value_info},
    {ONNX_GRAPH_SPARSE_INITIALIZER, "sparse_initializer", TP_FIELD_MESSAGE, TP_REPEATED,
     tp_onnx_sparse_schema},
    {0},
};

static const tp_schema function[] = {
    {ONNX_FUNCTION_NAME, "name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_FUNCTION_INPUT, "input", TP_FIELD_STRING, TP_REPEATED, NULL},
    {ONNX_FUNCTION_OUTPUT, "output", TP_FIELD_STRING, TP_REPEATED, NULL},
    {ONNX_FUNCTION_NODE, "node", TP_FIELD_MESSAGE, TP_REPEATED, tp_onnx_node_schema},
    {ONNX_FUNCTION_OPSET, "opset_import", TP_FIELD_MESSAGE, TP_REPEATED, opset},
    {ONNX_FUNCTION_DOMAIN, "domain", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_FUNCTION_DEFAULT, "attribute_proto", TP_FIELD_MESSAGE, TP_REPEATED, tp_onnx_attribute_schema},
    {ONNX_FUNCTION_VALUE_INFO, "value_info", TP_FIELD_MESSAGE, TP_REPEATED, value_info},
    {0},
};

static const tp_schema training[] = {
    {1, "initialization", TP_FIELD_MESSAGE, TP_SINGLE, tp_onnx_graph_schema},
    {2, "algorithm", TP_FIELD_MESSAGE, TP_SINGLE, tp_onnx_graph_schema},
    {0},
};

const tp_schema tp_onnx_model_schema[] = {
    {ONNX_MODEL_IR_VERSION, "ir_version", TP_FIELD_INT64, TP_SINGLE, NULL},
    {ONNX_MODEL_PRODUCER_NAME, "producer_name", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_MODEL_PRODUCER_VERSION, "producer_version", TP_FIELD_STRING, TP_SINGLE, NULL},
    {ONNX_MODEL_GRAPH, "graph", TP_FIELD_MESSAGE, TP_SINGLE, tp_onnx_graph_schema},
    {ONNX_MODEL_OPSET, "opset_import", TP_FIELD_MESSAGE, TP_REPEATED, opset},
    {ONNX_MODEL_METADATA, "metadata_props", TP_FIELD_MESSAGE, TP_REPEATED, pair},
    {ONNX_MODEL_TRAINING, "training_info", TP_FIELD_MESSAGE, TP_REPEATED, training},
    {ONNX_MODEL_FUNCTION, "functions", TP_FIELD_MESSAGE, TP_REPEATED, function},
    {0},
};

/* In the order of their codes. */
static const tp_onnx_element elements[] = {
    {"undefined", TP_TYPE_NONE, 0, ONNX_TENSOR_INT32S, 0},
    {"float32", TP_TYPE_F32, 32, ONNX_TENSOR_FLOATS, 4},
    {"uint8", TP_TYPE_U8, 8, ONNX_TENSOR_INT32S, 1},
    {"int8", TP_TYPE_I8, 8, ONNX_TENSOR_INT32S, 1},
    {"uint16", TP_TYPE_U16, 16, ONNX_TENSOR_INT32S, 2},
    {"int16", TP_TYPE_I16, 16, ONNX_TENSOR_INT32S, 2},
    {"int32", TP_TYPE_I32, 32, ONNX_TENSOR_INT32S, 4},
    {"int64", TP_TYPE_I64, 64, ONNX_TENSOR_INT64S, 8},
    {"string", TP_TYPE_STRING, 0, ONNX_TENSOR_STRINGS, 0},
    {"bool", TP_TYPE_BOOL, 8, ONNX_TENSOR_INT32S, 1},
    {"float16", TP_TYPE_F16, 16, ONNX_TENSOR_INT32S, 2},
    {"float64", TP_TYPE_F64, 64, ONNX_TENSOR_DOUBLES, 8},
    {"uint32", TP_TYPE_U32, 32, ONNX_TENSOR_UINT64S, 4},
    {"uint64", TP_TYPE_U64, 64, ONNX_TENSOR_UINT64S, 8},
    {"complex64", TP_TYPE_C64, 64, ONNX_TENSOR_FLOATS, 4},
    {"complex128", TP_TYPE_C128, 128, ONNX_TENSOR_DOUBLES, 8},
    {"bfloat16", TP_TYPE_BF16, 16, ONNX_TENSOR_INT32S, 2},
    {"float8e4m3fn", TP_TYPE_F8_E4M3, 8, ONNX_TENSOR_INT32S, 1},
    {"float8e4m3fnuz", TP_TYPE_F8_E4M3FNUZ, 8, ONNX_TENSOR_INT32S, 1},
    {"float8e5m2", TP_TYPE_F8_E5M2, 8, ONNX_TENSOR_INT32S, 1},
    {"float8e5m2fnuz", TP_TYPE_F8_E5M2FNUZ, 8, ONNX_TENSOR_INT32S, 1},
    {"uint4", TP_TYPE_U4, 4, ONNX_TENSOR_INT32S, 1},
    {"int4", TP_TYPE_I4, 4, ONNX_TENSOR_INT32S, 1},
    {"float4e2m1", TP_TYPE_F4, 4, ONNX_TENSOR_INT32S, 1},
    {"float8e8m0", TP_TYPE_F8_E8M0, 8, ONNX_TENSOR_INT32S, 1},
    {"uint2", TP_TYPE_NONE, 2, ONNX_TENSOR_INT32S, 1},
    {"int2", TP_TYPE_NONE, 2, ONNX_TENSOR_INT32S, 1},
    {"float6e2m3", TP_TYPE_NONE, 0, ONNX_TENSOR_INT32S, 0},
    {"float6e3m2", TP_TYPE_NONE, 0, ONNX_TENSOR_INT32S, 0},
};

const tp_onnx_element *tp_onnx_element_of(int64_t code)
{
    return &elements[(uint64_t)code < TP_COUNT_OF(elements) ? code : 0];
}

int64_t tp_onnx_element_code(tp_type type)
{
    for (size_t code = 0; code < TP_COUNT_OF(elements); code++)
        if (elements[code].type == type)
            return (int64_t)code;
    return 0;
}
