/* The parts of TensorFlow's messages that are read or edited. All other fields pass through. */
#ifndef TP_FORMAT_SAVEDMODEL_SCHEMA_H
#define TP_FORMAT_SAVEDMODEL_SCHEMA_H

#include "codec/message.h"
#include "tensorpress/type.h"

/* clang-format off */
enum { TF_MAP_KEY = 1, TF_MAP_VALUE };
enum { TF_MODEL_VERSION = 1, TF_MODEL_META_GRAPH };
enum { TF_META_INFO = 1, TF_META_GRAPH, TF_META_SAVER, TF_META_COLLECTION, TF_META_SIGNATURE, TF_META_ASSET,
       TF_META_OBJECTS };
enum { TF_INFO_TAG = 4, TF_INFO_VERSION };
enum { TF_GRAPH_NODE = 1, TF_GRAPH_LIBRARY, TF_LIBRARY_FUNCTION = 1 };
enum { TF_NODE_NAME = 1, TF_NODE_OP, TF_NODE_INPUT, TF_NODE_DEVICE, TF_NODE_ATTR };
enum { TF_ATTR_LIST = 1, TF_ATTR_STRING, TF_ATTR_INT, TF_ATTR_BOOL = 5, TF_ATTR_TYPE, TF_ATTR_SHAPE,
       TF_ATTR_TENSOR, TF_ATTR_FUNCTION = 10, TF_CALLEE_NAME = 1 };
enum { TF_SHAPE_DIM = 2, TF_SHAPE_UNKNOWN_RANK, TF_DIM_SIZE = 1 };
enum { TF_TENSOR_TYPE = 1, TF_TENSOR_SHAPE, TF_TENSOR_CONTENT = 4, TF_TENSOR_FLOATS, TF_TENSOR_INT32S = 7,
       TF_TENSOR_STRINGS, TF_TENSOR_INT64S = 10 };
enum { TF_FUNCTION_SIGNATURE = 1, TF_FUNCTION_NODE = 3, TF_FUNCTION_RETURN, TF_FUNCTION_CONTROL_RETURN = 6,
       TF_FUNCTION_ARGUMENT_ATTRS, TF_ARGUMENT_ATTRS_ATTR = 1 };
enum { TF_OP_NAME = 1, TF_OP_INPUT, TF_OP_CONTROL_OUTPUT = 20 };
enum { TF_ARGUMENT_NAME = 1, TF_ARGUMENT_HANDLE = 7, TF_HANDLE_SHAPE = 2 };
enum { TF_SIGNATURE_INPUT = 1, TF_SIGNATURE_OUTPUT };
enum { TF_PORT_NAME = 1, TF_PORT_TYPE, TF_PORT_SHAPE, TF_PORT_SPARSE, TF_PORT_COMPOSITE };
enum { TF_OBJECTS_NODE = 1, TF_OBJECTS_FUNCTION, TF_CONCRETE_BOUND_INPUT = 2 };
enum { TF_OBJECT_VARIABLE = 7, TF_VARIABLE_SHAPE = 2 };

enum { TF_HEADER_SHARDS = 1, TF_HEADER_BIG_ENDIAN };
enum { TF_ENTRY_TYPE = 1, TF_ENTRY_SHAPE, TF_ENTRY_SHARD, TF_ENTRY_OFFSET, TF_ENTRY_SIZE, TF_ENTRY_CRC,
       TF_ENTRY_SLICE };
enum { TF_SLICE_EXTENT = 1, TF_EXTENT_START = 1, TF_EXTENT_LENGTH };
enum { TF_TRACKED_NODE = 1, TF_TRACKED_ATTRIBUTE = 2, TF_TRACKED_SLOT, TF_TRACKED_KEY = 3, TF_SLOT_OWNER = 1 };

enum { TF_FLOAT = 1, TF_INT32 = 3, TF_STRING = 7, TF_INT64 = 9, TF_BOOL, TF_RESOURCE = 20, TF_VARIANT };
/* clang-format on */

extern const tp_schema tp_tf_model_schema[];   /* SavedModel */
extern const tp_schema tp_tf_node_schema[];    /* NodeDef */
extern const tp_schema tp_tf_header_schema[];  /* BundleHeaderProto */
extern const tp_schema tp_tf_entry_schema[];   /* BundleEntryProto */
extern const tp_schema tp_tf_tracked_schema[]; /* TrackableObjectGraph */

/* "DT_FLOAT"; "DT_INVALID" for a number that is none. */
const char *tp_tf_type_name(int64_t dtype);

/* TP_TYPE_NONE where we have no type that is stored in the same way. */
tp_type tp_tf_type(int64_t dtype);

/* The value under `key` of a map from strings to messages, or NULL. */
tp_message *tp_tf_map_find(const tp_message *message, uint32_t field, const char *key);

#endif
