#include "format/onnx/graph.h"

#include "base/checked.h"
#include "kernel/half.h"

enum {
    ATTRIBUTE_KIND_FLOAT = 1,
    ATTRIBUTE_KIND_INT = 2,
    OTHER_TENSOR_FIELDS = 3, /* than its dimensions: a type, a name and the values */
    OTHER_NODE_FIELDS = 5    /* than its inputs: an output, a name, an operator, and two to spare */
};

int tp_onnx_collect(tp_arena *arena, tp_message *message, const tp_schema *type, tp_messages *found,
                    tp_error *err)
{
    if (message->schema == type)
        TP_TRY(TP_PUSH(arena, found, err, message));
    for (size_t i = 0; i < message->fields.count; i++)
        if (message->fields.items[i].form == TP_FORM_CHILD)
            TP_TRY(tp_onnx_collect(arena, message->fields.items[i].child, type, found, err));
    return 0;
}

static const char *plain_domain(tp_string domain)
{
    return tp_string_is(domain, "ai.onnx") ? "" : domain.data;
}

int64_t tp_onnx_opset(const tp_onnx *onnx, const char *domain)
{
    const tp_message *opset;
    for (size_t at = 0; (opset = tp_message_next(onnx->root, ONNX_MODEL_OPSET, &at));)
        if (strcmp(plain_domain(tp_message_string(opset, ONNX_OPSET_DOMAIN)), domain) == 0)
            return tp_message_int(opset, ONNX_OPSET_VERSION);
    return 0;
}

const char *tp_onnx_domain(const tp_message *node)
{
    return plain_domain(tp_message_string(node, ONNX_NODE_DOMAIN));
}

const char *tp_onnx_operator(const tp_message *node)
{
    return tp_message_string(node, ONNX_NODE_OPERATOR).data;
}

bool tp_onnx_node_is(const tp_message *node, const char *domain, const char *name)
{
    return strcmp(tp_onnx_operator(node), name) == 0 && strcmp(tp_onnx_domain(node), domain) == 0;
}

tp_message *tp_onnx_attribute(const tp_message *node, const char *name)
{
    tp_message *attribute;
    for (size_t at = 0; (attribute = tp_message_next(node, ONNX_NODE_ATTRIBUTE, &at));)
        if (tp_string_is(tp_message_string(attribute, ONNX_ATTRIBUTE_NAME), name))
            break;
    return attribute;
}

int64_t tp_onnx_attribute_int(const tp_message *node, const char *name, int64_t absent)
{
    const tp_message *attribute = tp_onnx_attribute(node, name);
    return attribute ? tp_message_int(attribute, ONNX_ATTRIBUTE_INT) : absent;
}

float tp_onnx_attribute_float(const tp_message *node, const char *name, float absent)
{
    const tp_message *attribute = tp_onnx_attribute(node, name);
    return attribute ? tp_f32_from_bits((uint32_t)tp_message_int(attribute, ONNX_ATTRIBUTE_FLOAT)) : absent;
}

/* A graph gets several new messages for each weight, so they start with the room that they need. */
static tp_message *new_message(tp_arena *arena, const tp_schema *schema, size_t room)
{
    tp_message *message = tp_message_new(arena, schema);
    if (!message || !(message->fields.items = TP_NEW_ARRAY(arena, tp_field, room)))
        return NULL;
    message->fields.capacity = room;
    return message;
}

/* The message has room for it. */
static void borrow_text(tp_message *message, uint32_t number, const char *text)
{
    message->fields.items[message->fields.count++] =
        (tp_field){.number = number, .form = TP_FORM_TEXT, .value = strlen(text), .text = text};
}

int tp_onnx_new_node(tp_arena *arena, const char *domain, const char *name, const char *const *inputs,
                     const char *output, tp_message **node, tp_error *err)
{
    size_t room = OTHER_NODE_FIELDS;
    for (const char *const *input = inputs; *input; input++)
        room++;
    tp_message *made = *node = new_message(arena, tp_onnx_node_schema, room);
    if (!made)
        return tp_fail_memory(err);
    for (; *inputs; inputs++)
        borrow_text(made, ONNX_NODE_INPUT, *inputs);
    borrow_text(made, ONNX_NODE_OUTPUT, output);
    borrow_text(made, ONNX_NODE_NAME, output);
    borrow_text(made, ONNX_NODE_OPERATOR, name);
    if (*domain)
        borrow_text(made, ONNX_NODE_DOMAIN, domain);
    return 0;
}

static int set_number(tp_arena *arena, tp_message *node, const char *name, int kind, tp_field value,
                      tp_error *err)
{
    tp_message *attribute = tp_onnx_attribute(node, name);
    if (!attribute)
        TP_TRY(tp_message_add_child(arena, node, ONNX_NODE_ATTRIBUTE, &attribute, err));
    attribute->fields.count = 0;
    TP_TRY(tp_message_add_string(arena, attribute, ONNX_ATTRIBUTE_NAME, tp_string_of(name), err));
    TP_TRY(tp_message_add(arena, attribute, value, err));
    return tp_message_add_int(arena, attribute, ONNX_ATTRIBUTE_TYPE, kind, err);
}

int tp_onnx_set_attribute_int(tp_arena *arena, tp_message *node, const char *name, int64_t value,
                              tp_error *err)
{
    tp_field field = {ONNX_ATTRIBUTE_INT, .value = (uint64_t)value};
    return set_number(arena, node, name, ATTRIBUTE_KIND_INT, field, err);
}

int tp_onnx_set_attribute_float(tp_arena *arena, tp_message *node, const char *name, float value,
                                tp_error *err)
{
    tp_field field = {ONNX_ATTRIBUTE_FLOAT, .wire_type = TP_WIRE_FIXED32, .value = tp_f32_to_bits(value)};
    return set_number(arena, node, name, ATTRIBUTE_KIND_FLOAT, field, err);
}

void tp_onnx_clear_values(tp_message *tensor)
{
    static const uint32_t fields[] = {ONNX_TENSOR_FLOATS,  ONNX_TENSOR_INT32S,   ONNX_TENSOR_STRINGS,
                                      ONNX_TENSOR_INT64S,  ONNX_TENSOR_RAW,      ONNX_TENSOR_DOUBLES,
                                      ONNX_TENSOR_UINT64S, ONNX_TENSOR_EXTERNAL, ONNX_TENSOR_LOCATION};
    for (size_t i = 0; i < TP_COUNT_OF(fields); i++)
        tp_message_remove(tensor, fields[i]);
}

int tp_onnx_set_values(tp_arena *arena, tp_message *tensor, const tp_tensor *values, tp_error *err)
{
    int64_t code = tp_onnx_element_code(values->type);
    if (tp_onnx_element_of(code)->bits == 0)
        return tp_tensor_fail(values, err, TP_ERR_UNSUPPORTED, "ONNX cannot store the type %s",
                              tp_type_name(values->type));
    tp_onnx_data *data = TP_NEW(arena, tp_onnx_data);
    if (!data)
        return tp_fail_memory(err);
    *data = (tp_onnx_data){values, values};
    tensor->user = data;
    tp_onnx_clear_values(tensor);
    tp_message_remove(tensor, ONNX_TENSOR_DIMS);
    for (unsigned i = 0; i < values->shape.rank; i++)
        TP_TRY(tp_message_add_int(arena, tensor, ONNX_TENSOR_DIMS, (int64_t)values->shape.dims[i], err));
    TP_TRY(tp_message_set_int(arena, tensor, ONNX_TENSOR_TYPE, code, err));
    tp_field raw = {.number = ONNX_TENSOR_RAW, .form = TP_FORM_DEFERRED, .value = values->bytes};
    raw.producer = values;
    return tp_message_add(arena, tensor, raw, err);
}

int tp_onnx_new_tensor(tp_arena *arena, const tp_tensor *values, tp_message **tensor, tp_error *err)
{
    *tensor = new_message(arena, tp_onnx_tensor_schema, values->shape.rank + OTHER_TENSOR_FIELDS);
    TP_TRY(*tensor ? tp_onnx_set_values(arena, *tensor, values, err) : tp_fail_memory(err));
    return tp_message_set_string(arena, *tensor, ONNX_TENSOR_NAME, tp_string_of(values->name), err);
}

static const char *container_of(const tp_message *type)
{
    if (tp_message_has(type, ONNX_TYPE_TENSOR))
        return NULL;
    return tp_message_has(type, ONNX_TYPE_SEQUENCE)   ? "sequence"
           : tp_message_has(type, ONNX_TYPE_MAP)      ? "map"
           : tp_message_has(type, ONNX_TYPE_OPTIONAL) ? "optional value"
           : tp_message_has(type, ONNX_TYPE_SPARSE)   ? "sparse tensor"
                                                      : "value of unknown type";
}

static int read_port(tp_message *message, tp_onnx_port *port, tp_error *err)
{
    const tp_message *type = tp_message_child(message, ONNX_VALUE_TYPE);
    const tp_message *tensor = tp_message_child(type, ONNX_TYPE_TENSOR);
    const tp_message *shape = tp_message_child(tensor, ONNX_TENSOR_TYPE_SHAPE), *dim;
    *port = (tp_onnx_port){.message = message,
                           .name = tp_message_string(message, ONNX_VALUE_NAME),
                           .container = container_of(type),
                           .element = tp_message_int(tensor, ONNX_TENSOR_TYPE_ELEMENT),
                           .has_rank = shape != NULL};
    for (size_t at = 0; (dim = tp_message_next(shape, ONNX_SHAPE_DIM, &at));) {
        if (port->rank == TP_MAX_RANK)
            return tp_fail(err, TP_ERR_UNSUPPORTED, "the rank of '%s' is over the limit of %d",
                           port->name.data, TP_MAX_RANK);
        int64_t size = tp_message_has(dim, ONNX_DIM_VALUE) ? tp_message_int(dim, ONNX_DIM_VALUE) : -1;
        port->dims[port->rank++] =
            (tp_onnx_dim){size < 0 ? -1 : size, size < 0 ? tp_message_string(dim, ONNX_DIM_NAME).data : ""};
    }
    return 0;
}

static int name_initializers(tp_arena *arena, const tp_message *graph, tp_map *names, tp_error *err)
{
    const tp_message *tensor;
    for (size_t at = 0; (tensor = tp_message_next(graph, ONNX_GRAPH_INITIALIZER, &at));)
        TP_TRY(tp_map_put(arena, names, tp_message_string(tensor, ONNX_TENSOR_NAME), 0, err));
    for (size_t at = 0; (tensor = tp_message_next(graph, ONNX_GRAPH_SPARSE_INITIALIZER, &at));) {
        const tp_message *values = tp_message_child(tensor, ONNX_SPARSE_VALUES);
        TP_TRY(tp_map_put(arena, names, tp_message_string(values, ONNX_TENSOR_NAME), 0, err));
    }
    return 0;
}

int tp_onnx_read_ports(tp_arena *arena, const tp_message *graph, uint32_t field, tp_onnx_ports *ports,
                       tp_error *err)
{
    tp_map defaults = {0};
    tp_message *message;
    *ports = (tp_onnx_ports){0};
    if (field == ONNX_GRAPH_INPUT)
        TP_TRY(name_initializers(arena, graph, &defaults, err));
    for (size_t at = 0; (message = tp_message_next(graph, field, &at));) {
        tp_onnx_port port;
        TP_TRY(read_port(message, &port, err));
        port.has_default = tp_map_find(&defaults, port.name, NULL);
        TP_TRY(TP_PUSH(arena, ports, err, port));
    }
    return 0;
}

int tp_onnx_declare(tp_arena *arena, const tp_onnx_port *port, tp_error *err)
{
    tp_message *type, *tensor, *shape, *dim;
    TP_TRY(tp_message_need_child(arena, port->message, ONNX_VALUE_TYPE, &type, err));
    type->fields.count = 0;
    TP_TRY(tp_message_add_child(arena, type, ONNX_TYPE_TENSOR, &tensor, err));
    TP_TRY(tp_message_add_int(arena, tensor, ONNX_TENSOR_TYPE_ELEMENT, port->element, err));
    if (!port->has_rank)
        return 0;
    TP_TRY(tp_message_add_child(arena, tensor, ONNX_TENSOR_TYPE_SHAPE, &shape, err));
    for (unsigned i = 0; i < port->rank; i++) {
        TP_TRY(tp_message_add_child(arena, shape, ONNX_SHAPE_DIM, &dim, err));
        if (port->dims[i].size >= 0)
            TP_TRY(tp_message_add_int(arena, dim, ONNX_DIM_VALUE, port->dims[i].size, err));
        else if (*port->dims[i].name)
            TP_TRY(tp_message_add_string(arena, dim, ONNX_DIM_NAME, tp_string_of(port->dims[i].name), err));
    }
    return 0;
}
