/* What `inspect` adds for a SavedModel: MetaGraphs, signatures and operator counts. */
#include "format/savedmodel/savedmodel.h"

#include "format/operator_counts.h"

const char *tp_savedmodel_tags(tp_arena *arena, const tp_message *meta_graph)
{
    tp_buffer text = {0};
    tp_string tag;
    for (size_t at = 0;
         tp_message_next_string(tp_message_child(meta_graph, TF_META_INFO), TF_INFO_TAG, &at, &tag);)
        tp_buffer_printf(&text, "%s%s", text.size ? "," : "", tag.data);
    return tp_buffer_keep(&text, arena);
}

static void put_shape(tp_json_writer *json, const tp_message *shape)
{
    const tp_message *dim;
    if (!shape || tp_message_int(shape, TF_SHAPE_UNKNOWN_RANK)) {
        tp_json_put_null(json);
        return;
    }
    tp_json_begin_array(json);
    for (size_t at = 0; (dim = tp_message_next(shape, TF_SHAPE_DIM, &at));)
        tp_json_put_i64(json, tp_message_int(dim, TF_DIM_SIZE));
    tp_json_end_array(json);
}

static void put_ports(tp_json_writer *json, const char *tags, const tp_message *signature, uint32_t field)
{
    const tp_message *entry;
    for (size_t at = 0; (entry = tp_message_next(tp_message_child(signature, TF_MAP_VALUE), field, &at));) {
        const tp_message *port = tp_message_child(entry, TF_MAP_VALUE);
        int64_t dtype = tp_message_int(port, TF_PORT_TYPE);
        tp_json_begin_object(json);
        tp_json_put_text(tp_json_put_key(json, "tags"), tags);
        tp_json_put_string(tp_json_put_key(json, "signature"), tp_message_string(signature, TF_MAP_KEY));
        tp_json_put_text(tp_json_put_key(json, "role"), field == TF_SIGNATURE_INPUT ? "input" : "output");
        tp_json_put_string(tp_json_put_key(json, "name"), tp_message_string(entry, TF_MAP_KEY));
        tp_json_put_text(tp_json_put_key(json, "type"),
                         tp_tf_type(dtype) ? tp_type_name(tp_tf_type(dtype)) : tp_tf_type_name(dtype));
        put_shape(tp_json_put_key(json, "shape"), tp_message_child(port, TF_PORT_SHAPE));
        tp_json_put_text(tp_json_put_key(json, "tensor"), tp_message_has(port, TF_PORT_SPARSE) ? "(sparse)"
                                                          : tp_message_has(port, TF_PORT_COMPOSITE)
                                                              ? "(composite)"
                                                              : tp_message_string(port, TF_PORT_NAME).data);
        tp_json_end_object(json);
    }
}

static int put_signatures(tp_arena *arena, const tp_message *meta, tp_json_writer *json, tp_error *err)
{
    const char *tags = tp_savedmodel_tags(arena, meta);
    const tp_message *signature;
    if (!tags)
        return tp_fail_memory(err);
    for (size_t at = 0; (signature = tp_message_next(meta, TF_META_SIGNATURE, &at));)
        if (!tp_starts_with(tp_message_string(signature, TF_MAP_KEY).data, "__saved_model_")) {
            put_ports(json, tags, signature, TF_SIGNATURE_INPUT);
            put_ports(json, tags, signature, TF_SIGNATURE_OUTPUT);
        }
    return 0;
}

static int count_nodes(tp_arena *arena, const tp_message *owner, uint32_t field, tp_operator_counts *counts,
                       uint64_t *total, tp_error *err)
{
    const tp_message *node;
    for (size_t at = 0; (node = tp_message_next(owner, field, &at)); ++*total)
        TP_TRY(tp_operator_counts_add(arena, counts, tp_message_string(node, TF_NODE_OP).data, err));
    return 0;
}

static int put_meta_graph(tp_arena *arena, const tp_message *meta, tp_operator_counts *counts,
                          tp_json_writer *json, tp_error *err)
{
    const tp_message *graph = tp_message_child(meta, TF_META_GRAPH), *function;
    const tp_message *library = tp_message_child(graph, TF_GRAPH_LIBRARY);
    const char *tags = tp_savedmodel_tags(arena, meta);
    uint64_t nodes = 0, functions = 0;
    TP_TRY(tags ? count_nodes(arena, graph, TF_GRAPH_NODE, counts, &nodes, err) : tp_fail_memory(err));
    for (size_t at = 0; (function = tp_message_next(library, TF_LIBRARY_FUNCTION, &at)); functions++)
        TP_TRY(count_nodes(arena, function, TF_FUNCTION_NODE, counts, &nodes, err));
    tp_json_begin_object(json);
    tp_json_put_text(tp_json_put_key(json, "tags"), tags);
    tp_json_put_string(tp_json_put_key(json, "tensorflow"),
                       tp_message_string(tp_message_child(meta, TF_META_INFO), TF_INFO_VERSION));
    tp_json_put_u64(tp_json_put_key(json, "nodes"), nodes);
    tp_json_put_u64(tp_json_put_key(json, "functions"), functions);
    tp_json_end_object(json);
    return 0;
}

int tp_savedmodel_describe(const tp_model *model, tp_json_writer *json, tp_error *err)
{
    const tp_savedmodel *saved = tp_savedmodel_of(model);
    const tp_message *meta;
    tp_operator_counts counts = {0};
    if (!saved)
        return 0;
    tp_json_begin_array(tp_json_put_key(json, "meta_graphs"));
    for (size_t at = 0; (meta = tp_message_next(saved->root, TF_MODEL_META_GRAPH, &at));)
        TP_TRY(put_meta_graph(model->arena, meta, &counts, json, err));
    tp_json_end_array(json);
    tp_json_begin_array(tp_json_put_key(json, "signatures"));
    for (size_t at = 0; (meta = tp_message_next(saved->root, TF_MODEL_META_GRAPH, &at));)
        TP_TRY(put_signatures(model->arena, meta, json, err));
    tp_json_end_array(json);
    tp_operator_counts_sort(&counts);
    tp_operator_counts_put(&counts, tp_json_put_key(json, "operators"));
    return 0;
}
