"""One-operator graphs for layers with weights, other than convolutions and dense ones. The input is `x`."""

import numpy as np

from .circle_file import Graph

STEPS, WIDTH, UNITS = 5, 32, 40
RECURRENT = ["LSTM", "RNN"]
WEIGHTED = ["GATHER", "EMBEDDING_LOOKUP", "BATCH_MATMUL", "SVDF"] + [
    prefix + cell
    for cell in RECURRENT
    for prefix in ("", "UNIDIRECTIONAL_SEQUENCE_", "BIDIRECTIONAL_SEQUENCE_")
]


def weights(graph, *shape):
    rng = np.random.default_rng(len(graph.tensors))
    return graph.constant(f"w{len(graph.tensors)}", rng.normal(size=shape) / np.sqrt(shape[-1]))


def state(graph, width=UNITS):
    return graph.variable(f"state{len(graph.tensors)}", [1, width])


def rnn_cell(graph):
    return [weights(graph, UNITS, WIDTH), weights(graph, UNITS, UNITS), weights(graph, UNITS)]


def lstm_cell(graph):
    """With peepholes and a projection."""
    shapes = [(UNITS, WIDTH)] * 4 + [(UNITS, UNITS)] * 4 + [(UNITS,)] * 7 + [(UNITS, UNITS)]
    return [weights(graph, *shape) for shape in shapes] + [None]


def recurrent(graph, name):
    steps, is_lstm = [STEPS] * ("SEQUENCE" in name), "LSTM" in name
    sides = 2 if name.startswith("BI") else 1
    inputs = [graph.input("x", [1, *steps, WIDTH])]
    for _ in range(sides):
        inputs += lstm_cell(graph) if is_lstm else rnn_cell(graph)
        inputs += [] if is_lstm else [state(graph)]
    inputs += [state(graph) for _ in range(2 * sides * is_lstm)]
    options = {"fused_activation_function": "TANH"}
    if sides == 2:
        inputs += [None] * (9 if is_lstm else 3)
        options |= {"merge_outputs": 1, "time_major": 0}
    graph.add(name, inputs, {"y": [1, *steps, sides * UNITS]}, **options)


def weighted_graph(name):
    graph = Graph()
    if name in ("GATHER", "EMBEDDING_LOOKUP"):
        inputs = [weights(graph, WIDTH, UNITS), graph.input("x", [STEPS], "i4")]
        graph.add(name, inputs if name == "GATHER" else inputs[::-1], {"y": [STEPS, UNITS]})
    elif name == "BATCH_MATMUL":
        inputs = [graph.input("x", [2, STEPS, WIDTH]), weights(graph, 2, WIDTH, UNITS)]
        graph.add(name, inputs, {"y": [2, STEPS, UNITS]})
    elif name == "SVDF":
        inputs = [graph.input("x", [1, WIDTH]), weights(graph, UNITS, WIDTH), weights(graph, UNITS, STEPS)]
        graph.add(
            name, [*inputs, weights(graph, UNITS), state(graph, UNITS * STEPS)], {"y": [1, UNITS]}, rank=1
        )
    else:
        recurrent(graph, name)
    return graph
