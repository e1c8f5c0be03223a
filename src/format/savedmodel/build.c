/* Making and changing nodes. */
#include "format/savedmodel/graphs.h"

#include <inttypes.h>

#include "base/checked.h"

static tp_arena *arena_of(const tp_tf_builder *b)
{
    return b->graph->graph.arena;
}

static int add_attr(tp_arena *arena, tp_message *def, const char *name, tp_message **value, tp_error *err)
{
    tp_message *entry;
    TP_TRY(tp_message_add_child(arena, def, TF_NODE_ATTR, &entry, err));
    TP_TRY(tp_message_add_string(arena, entry, TF_MAP_KEY, tp_string_of(name), err));
    return tp_message_add_child(arena, entry, TF_MAP_VALUE, value, err);
}

static int add_copy(tp_arena *arena, tp_message *parent, uint32_t number, const tp_message *child,
                    tp_error *err)
{
    tp_field field = {.number = number, .form = TP_FORM_CHILD, .child = tp_message_copy(arena, child)};
    return field.child ? tp_message_add(arena, parent, field, err) : tp_fail_memory(err);
}

static int copy_attr(tp_arena *arena, const tp_message *from, tp_message *to, const char *name, tp_error *err)
{
    const tp_message *entry;
    for (size_t at = 0; (entry = tp_message_next(from, TF_NODE_ATTR, &at));)
        if (tp_string_is(tp_message_string(entry, TF_MAP_KEY), name))
            return add_copy(arena, to, TF_NODE_ATTR, entry, err);
    return 0;
}

static int copy_device(tp_arena *arena, const tp_message *from, tp_message *to, tp_error *err)
{
    tp_string device = tp_message_string(from, TF_NODE_DEVICE);
    return device.size ? tp_message_set_string(arena, to, TF_NODE_DEVICE, device, err) : 0;
}

/* Gives `node` a new NodeDef, and the inputs of `op`. */
static int define(tp_tf_builder *b, tp_node *node, const tp_tf_op *op)
{
    tp_arena *arena = arena_of(b);
    tp_message *def = tp_message_new(arena, tp_tf_node_schema), *value;
    TP_TRY(def ? tp_message_add_string(arena, def, TF_NODE_NAME, tp_string_of(node->name), b->err)
               : tp_fail_memory(b->err));
    TP_TRY(tp_message_add_string(arena, def, TF_NODE_OP, tp_string_of(op->op), b->err));
    TP_TRY(b->near ? copy_device(arena, tp_tf_view(b->near)->def, def, b->err) : 0);
    for (size_t i = 0; i < TP_COUNT_OF(op->attrs) && op->attrs[i].name; i++) {
        TP_TRY(add_attr(arena, def, op->attrs[i].name, &value, b->err));
        TP_TRY(tp_message_add_int(arena, value, op->attrs[i].field, op->attrs[i].value, b->err));
    }
    *tp_tf_view(node) = (tp_tf_node){.graph = b->graph, .def = def, .rewired = true};
    node->op = op->op;
    /* TensorFlow does not inline a function that has a stateful node which nothing awaits. */
    if (b->graph->function && tp_node_is(node, "ResourceGather") && !node->awaited)
        node->awaited = node->waived = true;
    node->inputs.count = 0;
    for (size_t i = 0; op->list && i < op->list->count; i++)
        TP_TRY(tp_graph_connect(&b->graph->graph, node, op->list->items[i], b->err));
    for (size_t i = 0; i < TP_COUNT_OF(op->inputs) && op->inputs[i].node; i++)
        TP_TRY(tp_graph_connect(&b->graph->graph, node, op->inputs[i], b->err));
    b->graph->edited = true;
    return 0;
}

static int add_node(tp_tf_builder *b, const tp_tf_op *op, tp_node **node)
{
    const char *wanted = tp_arena_printf(arena_of(b), "%s%s%s", b->scope, op->suffix ? "" : "/",
                                         op->suffix ? op->suffix : op->op);
    const char *name = tp_graph_free_name(&b->graph->graph, wanted);
    tp_tf_node *view = TP_NEW(arena_of(b), tp_tf_node);
    TP_TRY(name && view ? tp_graph_add(&b->graph->graph, name, op->op, node, b->err)
                        : tp_fail_memory(b->err));
    (*node)->native = view;
    (*node)->disposable = true;
    return define(b, *node, op);
}

tp_edge tp_tf_output(tp_tf_builder *b, tp_edge edge, uint32_t port)
{
    if (b->status < 0)
        return (tp_edge){0};
    const char *name = edge.node->name;
    uint32_t index = tp_node_is(edge.node, "Unpack/SplitV") ? port : 0; /* in their one output, a list */
    tp_string output = tp_tf_output_name(edge.node->op, port - index);
    edge.port = port;
    edge.spelling = b->graph->function ? tp_arena_printf(arena_of(b), "%s:%.*s:%" PRIu32, name,
                                                         (int)output.size, output.data, index)
                    : port             ? tp_arena_printf(arena_of(b), "%s:%" PRIu32, name, port)
                                       : name;
    b->status = edge.spelling ? 0 : tp_fail_memory(b->err);
    return edge;
}

tp_edge tp_tf_add(tp_tf_builder *b, const tp_tf_op *op)
{
    tp_edge made = {0};
    TF_STEP(b, add_node(b, op, &made.node));
    return tp_tf_output(b, made, 0);
}

tp_edge tp_tf_overwrite(tp_tf_builder *b, tp_node *node, const tp_tf_op *op)
{
    const tp_message *old = tp_tf_view(node)->def;
    TF_STEP(b, define(b, node, op));
    TF_STEP(b, copy_attr(arena_of(b), old, tp_tf_view(node)->def, "_output_shapes", b->err));
    return tp_tf_output(b, (tp_edge){.node = node}, 0);
}

/* The recorded shapes are those of the old inputs. */
static int copy_other_attrs(tp_arena *arena, const tp_message *from, tp_message *to, tp_error *err)
{
    const tp_message *entry;
    for (size_t at = 0; (entry = tp_message_next(from, TF_NODE_ATTR, &at));)
        if (!tp_string_is(tp_message_string(entry, TF_MAP_KEY), "_output_shapes"))
            TP_TRY(add_copy(arena, to, TF_NODE_ATTR, entry, err));
    return copy_device(arena, from, to, err);
}

tp_edge tp_tf_imitate(tp_tf_builder *b, const tp_node *node, const tp_edge *inputs)
{
    tp_tf_op op = {.op = node->op};
    memcpy(op.inputs, inputs, tp_min(node->inputs.count, TP_COUNT_OF(op.inputs)) * sizeof *inputs);
    tp_edge made = tp_tf_add(b, &op);
    TF_STEP(b, copy_other_attrs(arena_of(b), tp_tf_view(node)->def, tp_tf_view(made.node)->def, b->err));
    return made;
}

tp_edge tp_tf_clone(tp_tf_builder *b, tp_node *node, const tp_edge *inputs)
{
    tp_edge made = tp_tf_imitate(b, node, inputs);
    tp_tf_succeed(b, node, made);
    return made;
}

static int add_value(tp_tf_builder *b, tp_edge made, int64_t dtype, tp_string bytes, const tp_shape *dims)
{
    tp_arena *arena = arena_of(b);
    tp_message *value, *tensor, *shape, *dim;
    TP_TRY(add_attr(arena, tp_tf_view(made.node)->def, "value", &value, b->err));
    TP_TRY(tp_message_add_child(arena, value, TF_ATTR_TENSOR, &tensor, b->err));
    TP_TRY(tp_message_add_int(arena, tensor, TF_TENSOR_TYPE, dtype, b->err));
    TP_TRY(tp_message_add_child(arena, tensor, TF_TENSOR_SHAPE, &shape, b->err));
    for (unsigned axis = 0; axis < dims->rank; axis++) {
        TP_TRY(tp_message_add_child(arena, shape, TF_SHAPE_DIM, &dim, b->err));
        TP_TRY(tp_message_add_int(arena, dim, TF_DIM_SIZE, (int64_t)dims->dims[axis], b->err));
    }
    return tp_message_add_string(arena, tensor, TF_TENSOR_CONTENT, bytes, b->err);
}

static tp_edge add_constant(tp_tf_builder *b, int64_t dtype, const void *data, const tp_shape *shape)
{
    tp_edge made = TF_ADD(b, "Const", .attrs = {TF_TYPE("dtype", dtype)});
    tp_string bytes = {data, tp_type_bytes(tp_tf_type(dtype), tp_shape_product(shape, 0, shape->rank))};
    TF_STEP(b, add_value(b, made, dtype, bytes, shape));
    return made;
}

tp_edge tp_tf_scalar(tp_tf_builder *b, int64_t dtype, int64_t value)
{
    return add_constant(b, dtype, &value, &(tp_shape){0});
}

tp_edge tp_tf_vector(tp_tf_builder *b, const int32_t *values, size_t count)
{
    return add_constant(b, TF_INT32, values, &(tp_shape){1, {count}});
}

tp_edge tp_tf_integers(tp_tf_builder *b, int64_t dtype, const int64_t *values, const tp_shape *shape)
{
    if (dtype == TF_INT64)
        return add_constant(b, dtype, values, shape);
    size_t count = tp_shape_product(shape, 0, shape->rank);
    int32_t *narrow = TP_NEW_ARRAY(arena_of(b), int32_t, count);
    TF_STEP(b, narrow ? 0 : tp_fail_memory(b->err));
    for (size_t i = 0; narrow && i < count; i++)
        narrow[i] = (int32_t)values[i];
    return add_constant(b, TF_INT32, narrow, shape);
}

void tp_tf_record_shapes(tp_tf_builder *b, tp_edge made, const tp_edge *like, size_t count)
{
    tp_message *value = NULL, *list = NULL;
    for (size_t i = 0; i < count; i++)
        if (!tp_tf_recorded_shape(like[i]))
            return;
    TF_STEP(b, add_attr(arena_of(b), tp_tf_view(made.node)->def, "_output_shapes", &value, b->err));
    TF_STEP(b, tp_message_add_child(arena_of(b), value, TF_ATTR_LIST, &list, b->err));
    for (size_t i = 0; i < count; i++)
        TF_STEP(b, add_copy(arena_of(b), list, TF_ATTR_SHAPE, tp_tf_recorded_shape(like[i]), b->err));
}

void tp_tf_place_like(tp_tf_builder *b, tp_edge made, const tp_node *old)
{
    if (b->status < 0)
        return;
    tp_message *def = tp_tf_view(made.node)->def;
    tp_message_remove(def, TF_NODE_DEVICE);
    TF_STEP(b, copy_device(arena_of(b), tp_tf_view(old)->def, def, b->err));
    TF_STEP(b, copy_attr(arena_of(b), tp_tf_view(old)->def, def, "_class", b->err));
}

void tp_tf_set_input(tp_tf_builder *b, tp_node *node, size_t index, tp_edge input)
{
    if (b->status < 0)
        return;
    node->inputs.items[index] = input;
    tp_tf_view(node)->rewired = b->graph->edited = true;
}

void tp_tf_replace(tp_tf_builder *b, tp_edge old, tp_edge replacement)
{
    TF_STEP(b, tp_graph_replace(&b->graph->graph, old, replacement, b->err));
}

void tp_tf_succeed(tp_tf_builder *b, tp_node *node, tp_edge heir)
{
    TF_STEP(b, tp_graph_succeed(&b->graph->graph, node, heir.node, b->err));
}

int tp_tf_shape_set_rows(tp_arena *arena, tp_message *shape, uint64_t rows, tp_error *err)
{
    size_t at = 0;
    tp_message *dim = tp_message_next(shape, TF_SHAPE_DIM, &at);
    return dim ? tp_message_set_int(arena, dim, TF_DIM_SIZE, (int64_t)rows, err) : 0;
}

/* A handle is a scalar, and stays one. */
int tp_tf_set_rows(tp_tf_graph *graph, tp_node *node, uint64_t rows, tp_error *err)
{
    tp_arena *arena = graph->graph.arena;
    graph->edited = true;
    TP_TRY(tp_tf_shape_set_rows(arena, tp_tf_view(node)->handle_shape, rows, err));
    TP_TRY(tp_tf_shape_set_rows(arena, tp_tf_recorded_shape((tp_edge){.node = node}), rows, err));
    return tp_tf_shape_set_rows(arena, tp_message_child(tp_tf_attr(node, "shape"), TF_ATTR_SHAPE), rows, err);
}

int tp_tf_set_op(tp_tf_graph *graph, tp_node *node, const char *op, tp_error *err)
{
    node->op = op;
    graph->edited = true;
    return tp_message_set_string(graph->graph.arena, tp_tf_view(node)->def, TF_NODE_OP, tp_string_of(op),
                                 err);
}

int tp_tf_add_string_attr(tp_tf_graph *graph, tp_node *node, const char *name, const char *value,
                          tp_error *err)
{
    tp_message *attr;
    graph->edited = true;
    TP_TRY(add_attr(graph->graph.arena, tp_tf_view(node)->def, name, &attr, err));
    return tp_message_add_string(graph->graph.arena, attr, TF_ATTR_STRING, tp_string_of(value), err);
}
