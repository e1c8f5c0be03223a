#include "format/savedmodel/schema.h"

#include "base/checked.h"
#include "base/text.h"

/* clang-format off */
#define DTYPE(name, number) {"DT_" #name, number}, {"DT_" #name "_REF", (number) + 100}
static const tp_enum_value dtypes[] = {
    {"DT_INVALID", 0},     DTYPE(FLOAT, 1),     DTYPE(DOUBLE, 2),    DTYPE(INT32, 3),       DTYPE(UINT8, 4),
    DTYPE(INT16, 5),       DTYPE(INT8, 6),      DTYPE(STRING, 7),    DTYPE(COMPLEX64, 8),   DTYPE(INT64, 9),
    DTYPE(BOOL, 10),       DTYPE(QINT8, 11),    DTYPE(QUINT8, 12),   DTYPE(QINT32, 13),
    DTYPE(BFLOAT16, 14),   DTYPE(QINT16, 15),   DTYPE(QUINT16, 16),  DTYPE(UINT16, 17),
    DTYPE(COMPLEX128, 18), DTYPE(HALF, 19),     DTYPE(RESOURCE, 20), DTYPE(VARIANT, 21),
    DTYPE(UINT32, 22),     DTYPE(UINT64, 23),   DTYPE(FLOAT8_E5M2, 24), DTYPE(FLOAT8_E4M3FN, 25),
    DTYPE(FLOAT8_E4M3FNUZ, 26), DTYPE(FLOAT8_E4M3B11FNUZ, 27), DTYPE(FLOAT8_E5M2FNUZ, 28),
    DTYPE(INT4, 29),       DTYPE(UINT4, 30),    DTYPE(INT2, 31),     DTYPE(UINT2, 32),      {0},
};

/* TensorFlow gives each integer of 2 or 4 bits a byte, with unspecified high bits, so those are not here. */
static const tp_type types[] = {
    [1] = TP_TYPE_F32,   [2] = TP_TYPE_F64,    [3] = TP_TYPE_I32,  [4] = TP_TYPE_U8,    [5] = TP_TYPE_I16,
    [6] = TP_TYPE_I8,    [7] = TP_TYPE_STRING, [8] = TP_TYPE_C64,  [9] = TP_TYPE_I64,   [10] = TP_TYPE_BOOL,
    [11] = TP_TYPE_I8,   [12] = TP_TYPE_U8,    [13] = TP_TYPE_I32, [14] = TP_TYPE_BF16, [15] = TP_TYPE_I16,
    [16] = TP_TYPE_U16,  [17] = TP_TYPE_U16,   [18] = TP_TYPE_C128, [19] = TP_TYPE_F16, [22] = TP_TYPE_U32,
    [23] = TP_TYPE_U64,  [24] = TP_TYPE_F8_E5M2, [25] = TP_TYPE_F8_E4M3, [26] = TP_TYPE_F8_E4M3FNUZ,
    [28] = TP_TYPE_F8_E5M2FNUZ,
};

#define ONE(number, name, kind) {number, name, TP_FIELD_##kind, TP_SINGLE, NULL}
#define MANY(number, name, kind) {number, name, TP_FIELD_##kind, TP_REPEATED, NULL}
#define DATA_TYPE(number, name) {number, name, TP_FIELD_ENUM, TP_SINGLE, dtypes}
#define CHILD(number, name, type) {number, name, TP_FIELD_MESSAGE, TP_SINGLE, type}
#define CHILDREN(number, name, type) {number, name, TP_FIELD_MESSAGE, TP_REPEATED, type}
#define MAP_TO(type) {ONE(TF_MAP_KEY, "key", STRING), CHILD(TF_MAP_VALUE, "value", type), {0}}

static const tp_schema dim[] = {ONE(TF_DIM_SIZE, "size", INT64), {0}};
static const tp_schema shape[] = {
    CHILDREN(TF_SHAPE_DIM, "dim", dim),
    ONE(TF_SHAPE_UNKNOWN_RANK, "unknown_rank", BOOL),
    {0},
};
static const tp_schema tensor[] = {
    DATA_TYPE(TF_TENSOR_TYPE, "dtype"),
    CHILD(TF_TENSOR_SHAPE, "tensor_shape", shape),
    ONE(TF_TENSOR_CONTENT, "tensor_content", PAYLOAD),
    MANY(TF_TENSOR_FLOATS, "float_val", FLOAT),
    MANY(TF_TENSOR_INT32S, "int_val", INT32),
    MANY(TF_TENSOR_STRINGS, "string_val", PAYLOAD),
    MANY(TF_TENSOR_INT64S, "int64_val", INT64),
    {0},
};

static const tp_schema list[] = {
    MANY(TF_ATTR_STRING, "s", BYTES),
    MANY(TF_ATTR_INT, "i", INT64),
    CHILDREN(TF_ATTR_SHAPE, "shape", shape),
    {0},
};
static const tp_schema callee[] = {ONE(TF_CALLEE_NAME, "name", STRING), {0}};
static const tp_schema attr[] = {
    CHILD(TF_ATTR_LIST, "list", list),
    ONE(TF_ATTR_STRING, "s", BYTES),
    ONE(TF_ATTR_INT, "i", INT64),
    ONE(TF_ATTR_BOOL, "b", BOOL),
    DATA_TYPE(TF_ATTR_TYPE, "type"),
    CHILD(TF_ATTR_SHAPE, "shape", shape),
    CHILD(TF_ATTR_TENSOR, "tensor", tensor),
    CHILD(TF_ATTR_FUNCTION, "func", callee),
    {0},
};
static const tp_schema attr_map[] = MAP_TO(attr);

const tp_schema tp_tf_node_schema[] = {
    ONE(TF_NODE_NAME, "name", STRING),
    ONE(TF_NODE_OP, "op", STRING),
    MANY(TF_NODE_INPUT, "input", STRING),
    ONE(TF_NODE_DEVICE, "device", STRING),
    CHILDREN(TF_NODE_ATTR, "attr", attr_map),
    {0},
};

static const tp_schema handle[] = {CHILD(TF_HANDLE_SHAPE, "shape", shape), {0}};
static const tp_schema argument[] = {
    ONE(TF_ARGUMENT_NAME, "name", STRING),
    CHILDREN(TF_ARGUMENT_HANDLE, "handle_data", handle),
    {0},
};
static const tp_schema op[] = {
    ONE(TF_OP_NAME, "name", STRING),
    CHILDREN(TF_OP_INPUT, "input_arg", argument),
    MANY(TF_OP_CONTROL_OUTPUT, "control_output", STRING),
    {0},
};
static const tp_schema string_map[] = {ONE(TF_MAP_KEY, "key", STRING), ONE(TF_MAP_VALUE, "value", STRING), {0}};
static const tp_schema argument_attrs[] = {CHILDREN(TF_ARGUMENT_ATTRS_ATTR, "attr", attr_map), {0}};
static const tp_schema argument_attrs_map[] = {
    ONE(TF_MAP_KEY, "key", UINT32),
    CHILD(TF_MAP_VALUE, "value", argument_attrs),
    {0},
};
static const tp_schema function[] = {
    CHILD(TF_FUNCTION_SIGNATURE, "signature", op),
    CHILDREN(TF_FUNCTION_NODE, "node_def", tp_tf_node_schema),
    CHILDREN(TF_FUNCTION_RETURN, "ret", string_map),
    CHILDREN(TF_FUNCTION_CONTROL_RETURN, "control_ret", string_map),
    CHILDREN(TF_FUNCTION_ARGUMENT_ATTRS, "arg_attr", argument_attrs_map),
    {0},
};
static const tp_schema library[] = {CHILDREN(TF_LIBRARY_FUNCTION, "function", function), {0}};
static const tp_schema graph[] = {
    CHILDREN(TF_GRAPH_NODE, "node", tp_tf_node_schema),
    CHILD(TF_GRAPH_LIBRARY, "library", library),
    {0},
};

static const tp_schema sparse[] = {
    ONE(1, "values_tensor_name", STRING),
    ONE(2, "indices_tensor_name", STRING),
    ONE(3, "dense_shape_tensor_name", STRING),
    {0},
};
static const tp_schema component[] = {ONE(TF_PORT_NAME, "name", STRING), {0}};
static const tp_schema composite[] = {CHILDREN(2, "components", component), {0}};
static const tp_schema port[] = {
    ONE(TF_PORT_NAME, "name", STRING),
    DATA_TYPE(TF_PORT_TYPE, "dtype"),
    CHILD(TF_PORT_SHAPE, "tensor_shape", shape),
    CHILD(TF_PORT_SPARSE, "coo_sparse", sparse),
    CHILD(TF_PORT_COMPOSITE, "composite_tensor", composite),
    {0},
};
static const tp_schema port_map[] = MAP_TO(port);
static const tp_schema signature[] = {
    CHILDREN(TF_SIGNATURE_INPUT, "inputs", port_map),
    CHILDREN(TF_SIGNATURE_OUTPUT, "outputs", port_map),
    {0},
};
static const tp_schema signature_map[] = MAP_TO(signature);

static const tp_schema values[] = {MANY(1, "value", BYTES), {0}};
static const tp_schema any[] = {ONE(2, "value", BYTES), {0}};
static const tp_schema anys[] = {CHILDREN(1, "value", any), {0}};
static const tp_schema collection[] = {
    CHILD(1, "node_list", values),
    CHILD(2, "bytes_list", values),
    CHILD(5, "any_list", anys),
    {0},
};
static const tp_schema collection_map[] = MAP_TO(collection);

static const tp_schema saver[] = {
    ONE(1, "filename_tensor_name", STRING),
    ONE(2, "save_tensor_name", STRING),
    ONE(3, "restore_op_name", STRING),
    {0},
};
static const tp_schema asset[] = {CHILD(1, "tensor_info", port), {0}};
static const tp_schema concrete[] = {MANY(TF_CONCRETE_BOUND_INPUT, "bound_inputs", INT32), {0}};
static const tp_schema concrete_map[] = MAP_TO(concrete);
static const tp_schema variable[] = {CHILD(TF_VARIABLE_SHAPE, "shape", shape), {0}};
static const tp_schema object[] = {CHILD(TF_OBJECT_VARIABLE, "variable", variable), {0}};
static const tp_schema objects[] = {
    CHILDREN(TF_OBJECTS_NODE, "nodes", object),
    CHILDREN(TF_OBJECTS_FUNCTION, "concrete_functions", concrete_map),
    {0},
};
static const tp_schema info[] = {
    MANY(TF_INFO_TAG, "tags", STRING),
    ONE(TF_INFO_VERSION, "tensorflow_version", STRING),
    {0},
};
static const tp_schema meta_graph[] = {
    CHILD(TF_META_INFO, "meta_info_def", info),
    CHILD(TF_META_GRAPH, "graph_def", graph),
    CHILD(TF_META_SAVER, "saver_def", saver),
    CHILDREN(TF_META_COLLECTION, "collection_def", collection_map),
    CHILDREN(TF_META_SIGNATURE, "signature_def", signature_map),
    CHILDREN(TF_META_ASSET, "asset_file_def", asset),
    CHILD(TF_META_OBJECTS, "object_graph_def", objects),
    {0},
};
const tp_schema tp_tf_model_schema[] = {CHILDREN(TF_MODEL_META_GRAPH, "meta_graphs", meta_graph), {0}};

const tp_schema tp_tf_header_schema[] = {
    ONE(TF_HEADER_SHARDS, "num_shards", INT32),
    ONE(TF_HEADER_BIG_ENDIAN, "endianness", INT32),
    {0},
};
static const tp_schema extent[] = {ONE(TF_EXTENT_START, "start", INT64), ONE(TF_EXTENT_LENGTH, "length", INT64), {0}};
static const tp_schema slice[] = {CHILDREN(TF_SLICE_EXTENT, "extent", extent), {0}};
const tp_schema tp_tf_entry_schema[] = {
    DATA_TYPE(TF_ENTRY_TYPE, "dtype"),
    CHILD(TF_ENTRY_SHAPE, "shape", shape),
    ONE(TF_ENTRY_SHARD, "shard_id", INT32),
    ONE(TF_ENTRY_OFFSET, "offset", INT64),
    ONE(TF_ENTRY_SIZE, "size", INT64),
    ONE(TF_ENTRY_CRC, "crc32c", FLOAT), /* a fixed32, which is a float's bits on the wire */
    CHILDREN(TF_ENTRY_SLICE, "slices", slice),
    {0},
};

static const tp_schema tracked_attribute[] = {ONE(TF_TRACKED_KEY, "checkpoint_key", STRING), {0}};
static const tp_schema slot[] = {ONE(TF_SLOT_OWNER, "original_variable_node_id", INT32), {0}};
static const tp_schema tracked_node[] = {
    CHILDREN(TF_TRACKED_ATTRIBUTE, "attributes", tracked_attribute),
    CHILDREN(TF_TRACKED_SLOT, "slot_variables", slot),
    {0},
};
const tp_schema tp_tf_tracked_schema[] = {CHILDREN(TF_TRACKED_NODE, "nodes", tracked_node), {0}};
/* clang-format on */

const char *tp_tf_type_name(int64_t dtype)
{
    for (const tp_enum_value *known = dtypes; known->name; known++)
        if (known->number == dtype)
            return known->name;
    return dtypes[0].name;
}

tp_type tp_tf_type(int64_t dtype)
{
    return (uint64_t)dtype < TP_COUNT_OF(types) ? types[dtype] : TP_TYPE_NONE;
}

tp_message *tp_tf_map_find(const tp_message *message, uint32_t field, const char *key)
{
    tp_message *entry, *value = NULL;
    for (size_t at = 0; (entry = tp_message_next(message, field, &at));)
        if (tp_string_is(tp_message_string(entry, TF_MAP_KEY), key))
            value = tp_message_child(entry, TF_MAP_VALUE);
    return value;
}
