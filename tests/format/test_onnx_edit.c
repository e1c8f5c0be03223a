#include <stdio.h>
#include <stdlib.h>

#include "base/path.h"
#include "format/onnx/graph.h"
#include "unit.h"

/* IR 8, opset 17: an If node whose attribute "g" is a graph with the one node y = Relu(x). */
static const char nested[] = "\x08\x08\x3A\x1B\x0A\x19\x22\x02If\x2A\x13\x0A\x01g\x32\x0E"
                             "\x0A\x0C\x0A\x01x\x12\x01y\x22\x04Relu\x42\x02\x10\x11";

static void a_subgraph_takes_new_nodes_and_lazy_initializers(void **state)
{
    (void)state;
    tp_arena arena = {0};
    tp_error err;
    char folder[] = "/tmp/tensorpress-onnx-XXXXXX";
    assert_non_null(mkdtemp(folder));
    const char *before = tp_path_join(&arena, folder, "a.onnx"),
               *after = tp_path_join(&arena, folder, "b.onnx");
    FILE *file = fopen(before, "wb");
    assert_int_equal(fwrite(nested, sizeof nested - 1, 1, file), 1);
    OK(fclose(file));

    tp_model *model;
    tp_messages graphs = {0}, nodes = {0};
    tp_message *node, *weight;
    const tp_tensor *values;
    float numbers[] = {1, 2, 3}, found[3];
    OK(tp_onnx_load(&arena, before, NULL, &model, &err));
    OK(tp_onnx_collect(&arena, tp_onnx_of(model)->root, tp_onnx_graph_schema, &graphs, &err));
    assert_int_equal(graphs.count, 2);
    OK(tp_tensor_of_memory(&arena, "w", TP_TYPE_F32, &(tp_shape){1, {3}}, numbers, &values, &err));
    OK(tp_onnx_new_tensor(&arena, values, &weight, &err));
    OK(tp_message_set_children(&arena, graphs.items[1], ONNX_GRAPH_INITIALIZER, &(tp_messages){&weight, 1, 1},
                               &err));
    OK(tp_onnx_new_node(&arena, "", "Gather", (const char *[]){"w", "x", NULL}, "y", &node, &err));
    OK(tp_onnx_set_attribute_int(&arena, node, "axis", -1, &err));
    OK(tp_message_set_children(&arena, graphs.items[1], ONNX_GRAPH_NODE, &(tp_messages){&node, 1, 1}, &err));
    numbers[2] = 30; /* nothing has been read yet */
    OK(tp_model_save(model, after, NULL, NULL, &err));

    OK(tp_onnx_load(&arena, after, NULL, &model, &err));
    OK(tp_tensor_get_floats(tp_model_find(model, "w"), 0, 3, found, &err));
    assert_memory_equal(found, numbers, sizeof numbers);
    OK(tp_onnx_collect(&arena, tp_onnx_of(model)->root, tp_onnx_node_schema, &nodes, &err));
    assert_int_equal(nodes.count, 2);
    assert_true(tp_onnx_node_is(nodes.items[1], "", "Gather"));
    assert_true(tp_onnx_attribute_int(nodes.items[1], "axis", 0) == -1);
    tp_path_remove_tree(folder);
    tp_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_subgraph_takes_new_nodes_and_lazy_initializers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
