"""Small graphs whose ranges would ruin an integer model: masks, and joins of unequal parts.

Each takes `x` of [1, 8, 8, 4] and gives `y`.
"""

import numpy as np

from .circle_file import Graph

SHAPE = [1, 8, 8, 4]
LOWEST = float(np.finfo("f4").min)
VISIBLE = np.tri(8, 4, dtype=bool)


def start():
    graph = Graph()
    return graph, graph.input("x", SHAPE)


def added_mask(size, scaled=False):
    graph, x = start()
    scores = graph.add("ADD", [x, graph.constant("mask", np.where(VISIBLE, 0, size))], {"masked": SHAPE})
    if scaled:
        scores = graph.add("MUL", [scores, graph.constant("factor", [0.5])], {"scaled": SHAPE})
    graph.add("SOFTMAX", [scores], {"y": SHAPE}, beta=1.0)
    return graph


def selected_mask(size, reader):
    graph, x = start()
    inputs = [graph.constant("visible", VISIBLE), x, graph.constant("mask", size)]
    masked = graph.add("SELECT_V2", inputs, {"masked": SHAPE})
    if reader == "SOFTMAX":
        graph.add(reader, [masked], {"y": SHAPE}, beta=1.0)
    else:
        graph.add(reader, [masked, graph.constant("axis", [3])], {"y": SHAPE[:3]})
    return graph


def masked(graph, x, size, how):
    """Puts `size` where x is not to be seen, in each of the ways that graphs have."""
    visible, out = graph.constant("visible", VISIBLE), {"masked": SHAPE}
    if how == "added":
        return graph.add("ADD", [x, graph.constant("mask", np.where(VISIBLE, 0, size))], out)
    if how == "subtracted":
        return graph.add("SUB", [x, graph.constant("mask", np.where(VISIBLE, 0, -size))], out)
    if how == "joined":
        part = graph.add(
            "SLICE",
            [x, graph.constant("at", [0] * 4), graph.constant("n", [1, 8, 8, 3])],
            {"part": [1, 8, 8, 3]},
        )
        return graph.add(
            "CONCATENATION", [part, graph.constant("mask", np.full([1, 8, 8, 1], size))], out, axis=3
        )
    mask = graph.constant("mask", size)
    if how == "filled":
        mask = graph.add("FILL", [graph.constant("shape", SHAPE), mask], {"filled": SHAPE})
    elif how == "broadcast":
        mask = graph.add("BROADCAST_TO", [mask, graph.constant("shape", SHAPE)], {"filled": SHAPE})
    return graph.add("SELECT_V2", [visible, x, mask], out)


def discarded_mask(size, how, reader):
    graph, x = start()
    hidden, y = masked(graph, x, -size if reader in ("MINIMUM", "REDUCE_MIN") else size, how), {"y": SHAPE}
    if reader == "SOFTMAX":
        graph.add(reader, [hidden], y, beta=1.0)
    elif reader in ("REDUCE_MAX", "REDUCE_MIN"):
        graph.add(reader, [hidden, graph.constant("axis", [3])], {"y": [1, 8, 8, 1]}, keep_dims=1)
    elif reader in ("MAXIMUM", "MINIMUM"):
        graph.add(reader, [hidden, graph.constant("limit", [0.5])], y)
    elif reader == "fused RELU":
        graph.add("ADD", [hidden, x], y, fused_activation_function="RELU")
    elif reader == "SELECT_V2":
        seen = graph.constant("seen", VISIBLE & [True, True, True, False])
        graph.add(reader, [seen, hidden, x], y)
    else:
        graph.add(reader, [hidden], y)
    return graph


def fused_mask(size):
    graph, x = start()
    mask = graph.constant("mask", np.where(VISIBLE, 0, size))
    graph.add("ADD", [x, mask], {"y": SHAPE}, fused_activation_function="RELU")
    return graph


def padded_pool(size):
    graph, x = start()
    pads = graph.constant("pads", [[0, 0], [1, 1], [1, 1], [0, 0]])
    padded = graph.add("PADV2", [x, pads, graph.constant("fill", size)], {"masked": [1, 10, 10, 4]})
    window = {"stride_w": 2, "stride_h": 2, "filter_width": 3, "filter_height": 3}
    graph.add("MAX_POOL_2D", [padded], {"y": [1, 4, 4, 4]}, padding="VALID", **window)
    return graph


def unequal_join(ratio, reader=None):
    """The last four channels are `ratio` times the first four. A reader weighs both halves alike."""
    graph, x = start()
    narrow = graph.add("TANH", [x], {"narrow": SHAPE})
    wide = graph.add("MUL", [x, graph.constant("ratio", [ratio / 4])], {"wide": SHAPE})
    joined = graph.add("CONCATENATION", [narrow, wide], {"joined": [1, 8, 8, 8]}, axis=3)
    sizes = np.repeat([1, 4 / ratio], 4)
    if reader == "MUL":
        graph.add(reader, [joined, graph.constant("w", sizes)], {"y": [1, 8, 8, 8]})
    elif reader == "CONV_2D":
        inputs = [
            joined,
            graph.constant("w", np.diag(sizes).reshape(8, 1, 1, 8)),
            graph.constant("b", np.zeros(8)),
        ]
        window = {"stride_w": 1, "stride_h": 1, "dilation_w_factor": 1, "dilation_h_factor": 1}
        graph.add(reader, inputs, {"y": [1, 8, 8, 8]}, **window)
    elif reader == "FULLY_CONNECTED":
        graph.add(reader, [joined, graph.constant("w", np.diag(sizes)), None], {"y": [64, 8]})
    else:
        graph.add("RESHAPE", [joined], {"y": [64, 8]}, new_shape=[64, 8])
    return graph


def save(graph, path):
    """Returns the samples, and the words that make `quantize` read the model and them."""
    samples = np.random.default_rng(0).normal(size=(20, *SHAPE)).astype("f")
    np.save(path.with_name("x.npy"), samples)
    return samples, [graph.save(path), "--input_data", path.with_name("x.npy"), "--no-sync"]
