/* Questions about nodes: attributes, constants, shapes, and the names of outputs. */
#include "format/savedmodel/graphs.h"

#include "base/checked.h"

tp_message *tp_tf_attr(const tp_node *node, const char *name)
{
    return tp_tf_map_find(tp_tf_view(node)->def, TF_NODE_ATTR, name);
}

int64_t tp_tf_attr_int(const tp_node *node, const char *name)
{
    const tp_message *attr = tp_tf_attr(node, name);
    return tp_message_int(attr, TF_ATTR_INT) | tp_message_int(attr, TF_ATTR_BOOL) |
           tp_message_int(attr, TF_ATTR_TYPE);
}

static tp_tf_shape decode_shape(const tp_message *message)
{
    tp_tf_shape shape = {-1, {-1, -1, -1, -1}};
    const tp_message *dim;
    if (!message || tp_message_int(message, TF_SHAPE_UNKNOWN_RANK))
        return shape;
    shape.rank = 0;
    for (size_t at = 0; shape.rank <= TP_MAX_RANK && (dim = tp_message_next(message, TF_SHAPE_DIM, &at));
         shape.rank++)
        if (shape.rank < TF_SHAPE_AXES)
            shape.dims[shape.rank] = tp_message_int(dim, TF_DIM_SIZE);
    return shape;
}

tp_message *tp_tf_recorded_shape(tp_edge edge)
{
    const tp_message *list = tp_message_child(tp_tf_attr(edge.node, "_output_shapes"), TF_ATTR_LIST);
    size_t at = list && list->fields.count == 1 ? 0 : edge.port;
    return tp_message_next(list, TF_ATTR_SHAPE, &at);
}

static tp_tf_shape declared_shape(const tp_node *node)
{
    if (tp_node_is(node, "Const"))
        return decode_shape(
            tp_message_child(tp_message_child(tp_tf_attr(node, "value"), TF_ATTR_TENSOR), TF_TENSOR_SHAPE));
    if (tp_node_is(node, "Placeholder/PlaceholderWithDefault/VariableV2/Variable"))
        return decode_shape(tp_message_child(tp_tf_attr(node, "shape"), TF_ATTR_SHAPE));
    return decode_shape(tp_tf_view(node)->shape);
}

tp_tf_shape tp_tf_shape_of(tp_edge edge)
{
    tp_tf_shape shape = decode_shape(tp_tf_recorded_shape(edge));
    edge = tp_edge_origin(&tp_tf_dialect, edge, true);
    if (shape.rank < 0)
        shape = decode_shape(tp_tf_recorded_shape(edge));
    return shape.rank < 0 ? declared_shape(edge.node) : shape;
}

tp_tf_shape tp_tf_variable_shape(tp_edge edge)
{
    const tp_node *node = tp_edge_origin(&tp_tf_dialect, edge, false).node;
    return decode_shape(tp_node_is(node, "VarHandleOp")
                            ? tp_message_child(tp_tf_attr(node, "shape"), TF_ATTR_SHAPE)
                            : tp_tf_view(node)->handle_shape);
}

/* A short list of values repeats its last one, and an empty one means zeros. */
static bool read_integers(const tp_tf_graph *g, const tp_message *tensor, size_t width, tp_literal *literal)
{
    tp_error ignored;
    tp_strings content = {0};
    if (tp_message_strings(g->graph.arena, tensor, TF_TENSOR_CONTENT, &content, g->trouble) < 0)
        return false;
    tp_string bytes = content.count ? content.items[content.count - 1] : (tp_string){0};
    if (bytes.size && bytes.size != literal->count * width)
        return false;
    tp_reader reader;
    tp_reader_init(&reader, NULL, 0, &ignored);
    tp_number_cursor cursor = tp_message_cursor(tensor, width == 4 ? TF_TENSOR_INT32S : TF_TENSOR_INT64S);
    uint64_t value = 0, next;
    for (size_t i = 0; i < literal->count; i++) {
        if (bytes.size)
            value = tp_load_le(bytes.data + i * width, width);
        else if (tp_number_cursor_next(&cursor, &reader, &next))
            value = next;
        literal->values[i] = width == 4 ? (int32_t)value : (int64_t)value;
    }
    return reader.status == 0;
}

static bool read_literal(const tp_tf_graph *g, const tp_message *tensor, tp_literal *literal)
{
    const tp_message *dims = tp_message_child(tensor, TF_TENSOR_SHAPE);
    tp_tf_shape shape = dims ? decode_shape(dims) : (tp_tf_shape){0};
    int64_t dtype = tp_message_int(tensor, TF_TENSOR_TYPE);
    literal->rank = (unsigned)shape.rank;
    literal->count = shape.rank ? (size_t)shape.dims[0] : 1;
    if (literal->rank > 1 || literal->count > TP_LITERAL_MOST_VALUES)
        return false;
    if (dtype == TF_INT32 || dtype == TF_INT64)
        return read_integers(g, tensor, dtype == TF_INT32 ? 4 : 8, literal);

    tp_strings strings = {0};
    if (dtype != TF_STRING || literal->rank || tp_message_has(tensor, TF_TENSOR_CONTENT) ||
        tp_message_strings(g->graph.arena, tensor, TF_TENSOR_STRINGS, &strings, g->trouble) < 0)
        return false;
    literal->text = strings.count && strings.items[0].size ? strings.items[0] : tp_string_of("");
    return true;
}

/* A malformed constant matches nothing, which leaves it to TensorFlow to complain. */
static const tp_literal *literal_of(const tp_node *node)
{
    tp_tf_node *view = tp_tf_view(node);
    if (!view->literal_is_known && tp_node_is(node, "Const"))
        view->has_literal = read_literal(
            view->graph, tp_message_child(tp_tf_attr(node, "value"), TF_ATTR_TENSOR), &view->literal);
    view->literal_is_known = true;
    return view->has_literal ? &view->literal : NULL;
}

const tp_literal *tp_tf_literal(tp_edge edge)
{
    const tp_node *node = tp_edge_origin(&tp_tf_dialect, edge, false).node;
    return !node || node->fed || node->after.count ? NULL : literal_of(node);
}

bool tp_tf_is_zero(tp_edge edge)
{
    const tp_node *node = tp_edge_origin(&tp_tf_dialect, edge, false).node;
    if (!tp_node_is(node, "Const") || node->fed || node->after.count || declared_shape(node).rank != 0)
        return false;
    const tp_tf_graph *g = tp_tf_view(node)->graph;
    const tp_message *tensor = tp_message_child(tp_tf_attr(node, "value"), TF_ATTR_TENSOR);
    tp_strings content = {0};
    tp_numbers floats = {0};
    if (tp_message_strings(g->graph.arena, tensor, TF_TENSOR_CONTENT, &content, g->trouble) < 0 ||
        tp_message_numbers(g->graph.arena, tensor, TF_TENSOR_FLOATS, &floats, g->trouble) < 0)
        return false;
    tp_string bytes = content.count ? content.items[content.count - 1] : (tp_string){0};
    if (bytes.size)
        return bytes.size <= sizeof(uint64_t) && tp_load_le(bytes.data, bytes.size) == 0;
    return tp_message_int(tensor, TF_TENSOR_TYPE) == TF_FLOAT && (floats.count == 0 || floats.items[0] == 0);
}

static bool is_identity(const tp_node *node)
{
    return tp_node_is(node, "Identity");
}

static bool is_index_type(int64_t dtype)
{
    return dtype == TF_INT32 || dtype == TF_INT64;
}

static bool is_integer_cast(const tp_node *node)
{
    return tp_node_is(node, "Cast") && is_index_type(tp_tf_attr_int(node, "SrcT")) &&
           is_index_type(tp_tf_attr_int(node, "DstT"));
}

static const char *const zero_by_default[] = {"axis",          "batch_dims",       "keep_dims",
                                              "begin_mask",    "end_mask",         "ellipsis_mask",
                                              "new_axis_mask", "shrink_axis_mask", NULL};

const tp_dialect tp_tf_dialect = {is_identity, is_integer_cast, literal_of, tp_tf_attr_int, zero_by_default};

tp_string tp_tf_output_name(const char *op, uint32_t port)
{
    /* The operators that are matched or made, and whose first output is not called "output". */
    static const struct {
        const char *ops;
        const char *names;
    } outputs[] = {
        {"Equal/NotEqual/Less/LessEqual/Greater/GreaterEqual/LogicalAnd/LogicalOr/Add/AddV2/Sub", "z"},
        {"Mul/RealDiv/DivNoNan/FloorMod/Maximum/Minimum", "z"},
        {"Cast/ZerosLike/OnesLike/LogicalNot/Transpose", "y"},
        {"Where", "index"},
        {"Unique", "y idx"},
        {"ReadVariableOp", "value"},
        {"LookupTableFindV2", "values"},
        {"RestoreV2", "tensors"},
        {"SparseReshape", "output_indices output_shape"},
        {"SparseFillEmptyRows", "output_indices output_values empty_row_indicator reverse_index_map"},
        {"KPFusedSparseEmbedding", "output_indices output_values empty_row_indicator output_shape"},
        {"SparseCross/SparseCrossHashed/SparseReorder", "output_indices"},
        {"StringSplit/StringSplitV2", "indices"},
        {"ParseExample/ParseExampleV2/RaggedTensorToSparse", "sparse_indices"},
    };
    const char *names = "output";
    for (size_t i = 0; i < TP_COUNT_OF(outputs); i++)
        if (tp_node_is(&(tp_node){.op = op}, outputs[i].ops))
            names = outputs[i].names;
    for (; port && *names; port--) {
        names += strcspn(names, " ");
        names += *names == ' ';
    }
    return (tp_string){names, strcspn(names, " ")};
}
