/* Finding a model's weights: initializers and constants, in the graph, its subgraphs and its functions. */
#include "format/onnx/graph.h"

typedef struct weight_finder {
    tp_model *model;
    tp_onnx *onnx;
    tp_error *err;
} weight_finder;

/* Sibling subgraphs and functions may reuse a name. The tensor's position then tells them apart. */
static const char *unused_name(const weight_finder *r, const char *name)
{
    for (size_t n = r->model->tensors.count; name && (!*name || tp_model_find(r->model, name));)
        name = tp_arena_printf(r->model->arena, "%s#%zu", name, n);
    return name;
}

static int attach(const weight_finder *r, tp_message *tensor, const char *name)
{
    if (tensor->schema == tp_onnx_tensor_schema)
        return tp_onnx_attach_dense(r->model, r->onnx, tensor, name, r->err);
    tp_message *part;
    for (uint32_t field = ONNX_SPARSE_VALUES; field <= ONNX_SPARSE_INDICES; field++)
        if ((part = tp_message_child(tensor, field)))
            TP_TRY(tp_onnx_attach_dense(r->model, r->onnx, part, name, r->err));
    return tp_onnx_attach_sparse(r->model->arena, tensor, name, r->err);
}

static int add_weight(const weight_finder *r, tp_message *tensor, const char *name)
{
    if (!tensor)
        return 0;
    name = unused_name(r, name);
    TP_TRY(name ? attach(r, tensor, name) : tp_fail_memory(r->err));
    return tp_model_add(r->model, tp_onnx_values(tensor), r->err);
}

static const char *own_name(const tp_message *tensor)
{
    if (tensor->schema == tp_onnx_sparse_schema)
        tensor = tp_message_child(tensor, ONNX_SPARSE_VALUES);
    return tp_message_string(tensor, ONNX_TENSOR_NAME).data;
}

static int add_constant(const weight_finder *r, const tp_message *node)
{
    const char *name = tp_message_string_at(node, ONNX_NODE_OUTPUT, 0).data;
    TP_TRY(add_weight(r, tp_message_child(tp_onnx_attribute(node, "value"), ONNX_ATTRIBUTE_TENSOR), name));
    return add_weight(
        r, tp_message_child(tp_onnx_attribute(node, "sparse_value"), ONNX_ATTRIBUTE_SPARSE_TENSOR), name);
}

static int add_initializers(const weight_finder *r, const tp_message *graph)
{
    tp_message *tensor;
    for (size_t at = 0; (tensor = tp_message_next(graph, ONNX_GRAPH_INITIALIZER, &at));)
        TP_TRY(add_weight(r, tensor, own_name(tensor)));
    for (size_t at = 0; (tensor = tp_message_next(graph, ONNX_GRAPH_SPARSE_INITIALIZER, &at));)
        TP_TRY(add_weight(r, tensor, own_name(tensor)));
    return 0;
}

/* Tensors that are no weights, such as the fill value of ConstantOfShape, get values but are not listed. */
static int visit(const weight_finder *r, tp_message *message)
{
    if (message->schema == tp_onnx_tensor_schema || message->schema == tp_onnx_sparse_schema)
        return message->user ? 0 : attach(r, message, own_name(message));
    if (message->schema == tp_onnx_graph_schema)
        TP_TRY(add_initializers(r, message));
    if (message->schema == tp_onnx_node_schema && tp_onnx_node_is(message, "", "Constant"))
        TP_TRY(add_constant(r, message));
    for (size_t i = 0; i < message->fields.count; i++)
        if (message->fields.items[i].form == TP_FORM_CHILD)
            TP_TRY(visit(r, message->fields.items[i].child));
    return 0;
}

static int read_metadata(tp_metadata *metadata, const tp_message *root, tp_error *err)
{
    int64_t version = tp_message_int(root, ONNX_MODEL_IR_VERSION);
    TP_TRY(tp_metadata_set_scalar(metadata, "ir_version", TP_VALUE_I64, &version, err));
    for (uint32_t field = ONNX_MODEL_PRODUCER_NAME; field <= ONNX_MODEL_PRODUCER_VERSION; field++)
        if (tp_message_string(root, field).size)
            TP_TRY(tp_metadata_set_string(metadata, tp_schema_find(root->schema, field)->name,
                                          tp_message_string(root, field), err));
    const tp_message *pair;
    for (size_t at = 0; (pair = tp_message_next(root, ONNX_MODEL_METADATA, &at));)
        TP_TRY(tp_metadata_set_string(metadata, tp_message_string(pair, ONNX_PAIR_KEY).data,
                                      tp_message_string(pair, ONNX_PAIR_VALUE), err));
    return 0;
}

int tp_onnx_read(const tp_read_request *request, tp_error *err)
{
    tp_model *model = request->model;
    tp_onnx *onnx = TP_NEW(model->arena, tp_onnx);
    if (!onnx)
        return tp_fail_memory(err);
    *onnx = (tp_onnx){.arena = model->arena, .source = request->source};
    TP_TRY(tp_message_parse(model->arena, request->source, (tp_pb_span){0, request->source->size},
                            tp_onnx_model_schema, &onnx->root, err));
    onnx->graph = tp_message_child(onnx->root, ONNX_MODEL_GRAPH);
    /* The opsets follow the graph, so a file that was cut between them is still a whole protobuf. */
    bool lacks_opsets = tp_message_int(onnx->root, ONNX_MODEL_IR_VERSION) >= 3 &&
                        !tp_message_has(onnx->root, ONNX_MODEL_OPSET);
    if (!onnx->graph || lacks_opsets)
        return tp_fail_input(err, "the file is truncated or is no ONNX model: it has no %s",
                             onnx->graph ? "opset" : "graph");
    model->native = onnx;
    TP_TRY(read_metadata(&model->metadata, onnx->root, err));
    return visit(&(weight_finder){model, onnx, err}, onnx->root);
}
