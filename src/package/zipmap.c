#include "package/adapt.h"

#include <inttypes.h>

enum {
    OPSET_OF_IDENTITY = 9 /* for a model that imports none: it fits IR 3 and later */
};

typedef struct class_list {
    tp_string lines;
    size_t count;
} class_list;

typedef struct replacement {
    TP_VECTOR(class_list) lists;
    tp_map values; /* what was a sequence of maps, to its list */
} replacement;

static int read_classes(tp_arena *arena, const tp_message *node, class_list *classes, tp_error *err)
{
    tp_strings names = {0};
    tp_numbers numbers = {0};
    TP_TRY(tp_message_strings(arena, tp_onnx_attribute(node, "classlabels_strings"), ONNX_ATTRIBUTE_STRINGS,
                              &names, err));
    TP_TRY(tp_message_numbers(arena, tp_onnx_attribute(node, "classlabels_int64s"), ONNX_ATTRIBUTE_INTS,
                              &numbers, err));
    tp_buffer lines = {0};
    for (size_t i = 0; i < names.count; i++) {
        for (size_t at = 0; at < names.items[i].size; at++) {
            const char *byte = &names.items[i].data[at];
            tp_buffer_add(&lines, *byte == '\n' || *byte == '\r' ? " " : byte, 1);
        }
        tp_buffer_add_text(&lines, "\n");
    }
    for (size_t i = 0; i < numbers.count; i++)
        tp_buffer_printf(&lines, "%" PRId64 "\n", (int64_t)numbers.items[i]);
    classes->count = names.count + numbers.count;
    return tp_keep_text(arena, &lines, &classes->lines, err);
}

static int visit_node(tp_arena *arena, tp_message *node, replacement *r, tp_error *err)
{
    tp_string output = tp_message_string_at(node, ONNX_NODE_OUTPUT, 0);
    size_t list = r->lists.count;
    if (tp_onnx_node_is(node, ONNX_ML_DOMAIN, "ZipMap")) {
        class_list classes;
        TP_TRY(read_classes(arena, node, &classes, err));
        TP_TRY(TP_PUSH(arena, &r->lists, err, classes));
        tp_message_remove(node, ONNX_NODE_ATTRIBUTE);
        tp_message_remove(node, ONNX_NODE_DOMAIN);
        TP_TRY(tp_message_set_string(arena, node, ONNX_NODE_OPERATOR, tp_string_of("Identity"), err));
    } else if (!tp_onnx_node_is(node, "", "Identity") ||
               !tp_map_find(&r->values, tp_message_string_at(node, ONNX_NODE_INPUT, 0), &list)) {
        return 0;
    }
    return tp_map_put(arena, &r->values, output, list, err);
}

static int forget_old_types(const tp_onnx *onnx, const replacement *r, tp_error *err)
{
    tp_messages kept = {0};
    tp_message *note;
    for (size_t at = 0; (note = tp_message_next(onnx->graph, ONNX_GRAPH_VALUE_INFO, &at));)
        if (!tp_map_find(&r->values, tp_message_string(note, ONNX_VALUE_NAME), NULL))
            TP_TRY(TP_PUSH(onnx->arena, &kept, err, note));
    return tp_message_set_children(onnx->arena, onnx->graph, ONNX_GRAPH_VALUE_INFO, &kept, err);
}

static int declare_matrices(tp_adaptation *adaptation, const replacement *r, tp_error *err)
{
    const tp_onnx *onnx = adaptation->onnx;
    tp_onnx_ports inputs, outputs;
    TP_TRY(tp_onnx_read_ports(onnx->arena, onnx->graph, ONNX_GRAPH_INPUT, &inputs, err));
    TP_TRY(tp_onnx_read_ports(onnx->arena, onnx->graph, ONNX_GRAPH_OUTPUT, &outputs, err));
    tp_onnx_dim rows = {-1, ""};
    if (inputs.count && inputs.items[0].rank > 1)
        rows = inputs.items[0].dims[0];
    for (size_t i = 0, list; i < outputs.count; i++) {
        tp_onnx_port *port = &outputs.items[i];
        if (!tp_map_find(&r->values, port->name, &list))
            continue;
        const class_list *classes = &r->lists.items[list];
        port->element = tp_onnx_element_code(TP_TYPE_F32);
        port->has_rank = true;
        port->rank = 2;
        port->dims[0] = rows;
        port->dims[1] = (tp_onnx_dim){(int64_t)classes->count, ""};
        TP_TRY(tp_onnx_declare(onnx->arena, port, err));
        TP_TRY(TP_PUSH(onnx->arena, &adaptation->labels, err, (tp_label_file){port->name, classes->lines}));
        tp_note(adaptation->remarks,
                "replaced a ZipMap, which Triton cannot serve: '%s' is now a matrix with a column for each "
                "of %zu classes, in the order of its label file",
                port->name.data, classes->count);
    }
    return 0;
}

int tp_adapt_zipmaps(tp_adaptation *adaptation, tp_error *err)
{
    tp_onnx *onnx = adaptation->onnx;
    replacement r = {0};
    tp_message *node, *opset;
    for (size_t at = 0; (node = tp_message_next(onnx->graph, ONNX_GRAPH_NODE, &at));)
        TP_TRY(visit_node(onnx->arena, node, &r, err));
    if (r.lists.count == 0)
        return 0;
    adaptation->edited = true;
    if (tp_onnx_opset(onnx, "") == 0) {
        TP_TRY(tp_message_add_child(onnx->arena, onnx->root, ONNX_MODEL_OPSET, &opset, err));
        TP_TRY(tp_message_add_int(onnx->arena, opset, ONNX_OPSET_VERSION, OPSET_OF_IDENTITY, err));
    }
    TP_TRY(forget_old_types(onnx, &r, err));
    return declare_matrices(adaptation, &r, err);
}
