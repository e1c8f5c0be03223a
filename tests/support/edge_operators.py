"""One-operator graphs with random shapes, strides, paddings and dilations, for every operator that we run."""

import numpy as np

from .circle_file import Graph

POSITIVE = {"SQRT", "RSQRT", "LOG", "POW", "DIV", "FLOOR_DIV", "FLOOR_MOD"}
UNARY = [
    "RELU",
    "RELU6",
    "RELU_0_TO_1",
    "RELU_N1_TO_1",
    "LOGISTIC",
    "TANH",
    "HARD_SWISH",
    "ELU",
    "NEG",
    "ABS",
    "SQUARE",
    "SQRT",
    "RSQRT",
    "EXP",
    "LOG",
    "SIN",
    "COS",
    "SIGN",
    "FLOOR",
    "CEIL",
    "ROUND",
    "ZEROS_LIKE",
    "LOG_SOFTMAX",
    "L2_NORMALIZATION",
]
BINARY = ["DIV", "POW", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"]
COMPARISONS = ["LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"]


class Case:
    """Each method adds its operator to `graph`. The output is "y", and "y1" and so on if there are more."""

    def __init__(self, name, seed):
        self.name, self.rng, self.graph = name, np.random.default_rng([seed, *name.encode()]), Graph()
        RECIPES[name](self)

    def sample(self):
        low = 0.5 if self.name in POSITIVE else -3
        return [
            self.rng.uniform(low, 3, self.graph.tensors[name][0]).astype("f") for name in self.graph.inputs
        ]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, low=1, high=4, smallest=1):
        return [self.number(smallest, 5) for _ in range(self.number(low, high))]

    def image(self, smallest=1):
        return [self.number(1, 2), self.number(smallest, 12), self.number(smallest, 12), self.number(1, 19)]

    def input(self, shape):
        return self.graph.input(f"x{len(self.graph.inputs)}", shape)

    def constant(self, values):
        return self.graph.constant(f"c{len(self.graph.tensors)}", values)

    def weights(self, shape):
        return self.constant(self.rng.normal(size=shape))

    def activation(self):
        return {"fused_activation_function": self.number(0, 3)}

    def add(self, inputs, *shapes, dtype="float32", **options):
        outputs = {f"y{i or ''}": shape for i, shape in enumerate(shapes)}
        self.graph.add(self.name, inputs, outputs, dtype, **options)
        if dtype != "float32":
            self.graph.add("CAST", ["y"], {"z": shapes[0]})

    def unary(self, **options):
        shape = self.shape(smallest=2)
        self.add([self.input(shape)], shape, **options)

    def binary(self, **options):
        whole = self.shape(smallest=2)
        parts = [
            [self.rng.choice([1, n, n]) for n in whole[self.number(0, i * len(whole)) :]] for i in (0, 1)
        ]
        self.rng.shuffle(parts)
        self.add([self.input(part) for part in parts], np.broadcast_shapes(*parts), **options)

    def alike(self):
        shape = self.shape()
        self.add([self.input(shape), self.input(shape)], shape)

    def prelu(self):
        shape = self.image()
        self.add([self.input(shape), self.weights([1, 1, shape[3]])], shape)

    def window(self, shape, dilates):
        """The taps, the output's batch, height and width, and the options."""
        taps, strides = ([self.number(1, 3) for _ in "hw"] for _ in "ts")
        dilations = [self.number(1, 3) if dilates else 1 for _ in "hw"]
        padding = ["SAME", "VALID"][self.number(0, 1)]
        lost = [(t - 1) * d * (padding == "VALID") for t, d in zip(taps, dilations)]
        out = [shape[0], *(-((less - n) // s) for n, less, s in zip(shape[1:3], lost, strides))]
        options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1], **self.activation()}
        if dilates:
            options |= {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
        return taps, out, options

    def conv(self):
        shape, groups = self.image(7), self.rng.choice([1, 1, 2])
        taps, out, options = self.window(shape, True)
        depth, filters = shape[3], groups * self.number(1, 9)
        inputs = [self.input([*shape[:3], depth * groups]), self.weights([filters, *taps, depth])]
        self.add([*inputs, self.weights([filters])], [*out, filters], **options)

    def depthwise(self):
        shape, multiplier = self.image(7), self.number(1, 2)
        taps, out, options = self.window(shape, True)
        channels = shape[3] * multiplier
        inputs = [self.input(shape), self.weights([1, *taps, channels]), self.weights([channels])]
        self.add(inputs, [*out, channels], depth_multiplier=multiplier, **options)

    def transpose_conv(self):
        shape, depth = self.image(3), self.number(1, 9)
        taps, small, options = self.window(shape, False)
        inputs = [self.constant(shape), self.weights([shape[3], *taps, depth]), self.input([*small, depth])]
        self.add(inputs + [self.weights(shape[3:])] * self.number(0, 1), shape, **options)

    def pool(self):
        shape = self.image(3)
        taps, out, options = self.window(shape, False)
        self.add(
            [self.input(shape)], [*out, shape[3]], filter_height=taps[0], filter_width=taps[1], **options
        )

    def dense(self):
        shape, units, keeps = self.shape(2), self.number(1, 9), self.number(0, 1)
        bias = self.weights([units]) if self.number(0, 1) else None
        out = [*shape[:-1], units] if keeps else [np.prod(shape[:-1]), units]
        inputs = [self.input(shape), self.weights([units, shape[-1]]), bias]
        self.add(inputs, out, keep_num_dims=keeps, **self.activation())

    def matmul(self):
        batch, (m, k, n), adj_x, adj_y = (
            self.shape(1, 2),
            self.shape(3, 3),
            self.number(0, 1),
            self.number(0, 1),
        )
        left = self.input(batch + ([k, m] if adj_x else [m, k]))
        right = (self.input if self.number(0, 1) else self.weights)(
            batch[self.number(0, 2) :] + ([n, k] if adj_y else [k, n])
        )
        self.add([left, right], [*batch, m, n], adj_x=adj_x, adj_y=adj_y)

    def join(self):
        shape, packs = self.shape(1, 3), self.name == "PACK"
        axis = self.number(-len(shape), len(shape) - 1)
        shapes = [list(shape) for _ in range(3)]
        for part in shapes[: 0 if packs else 3]:
            part[axis] = self.number(1, 4)
        out = (np.stack if packs else np.concatenate)([np.zeros(part) for part in shapes], axis).shape
        inputs = [self.input(shapes[0]), self.weights(shapes[1]), self.input(shapes[2])]
        self.add(inputs, out, axis=axis, **({"values_count": 3} if packs else {}))

    def split(self):
        shape = self.shape(2)
        axis = self.number(-len(shape), len(shape) - 1)
        shape[axis] = 2 if self.name == "UNPACK" else 6
        x, zeros = self.input(shape), np.zeros(shape)
        if self.name == "UNPACK":
            self.add([x], *[zeros.take(0, axis).shape] * 2, num=2, axis=axis)
        elif self.name == "SPLIT":
            self.add(
                [self.constant(axis), x], *(part.shape for part in np.split(zeros, 3, axis)), num_splits=3
            )
        else:
            parts = (part.shape for part in np.split(zeros, [1, 4], axis))
            self.add([x, self.constant([1, -1, 2]), self.constant(axis)], *parts, num_splits=3)

    def move(self, shape, result, *arguments, **options):
        """`result` does to an array what the operator does."""
        self.add(
            [self.input(shape), *map(self.constant, arguments)], result(np.zeros(shape)).shape, **options
        )

    def transpose(self):
        shape = self.shape(2)
        order = self.rng.permutation(len(shape))
        self.move(shape, lambda x: x.transpose(order), order)

    def slice(self):
        shape = self.shape(smallest=3)
        begin, size = ([self.number(low, low + 1) for _ in shape] for low in (0, 1))
        self.move(shape, lambda _: np.zeros([*size[:-1], shape[-1] - begin[-1]]), begin, [*size[:-1], -1])

    def strided_slice(self):
        shape = self.shape(3, 4, 4)
        steps = [self.rng.choice([1, 2, -1, -2]) for _ in shape]
        begin, end = (
            [-1 if (step < 0) == first else self.number(0, 1) for step in steps] for first in (1, 0)
        )
        masks = {key: self.number(0, 3) for key in ("begin_mask", "end_mask")}
        index = [
            slice(
                None if masks["begin_mask"] >> i & 1 else b, None if masks["end_mask"] >> i & 1 else e, step
            )
            for i, (b, e, step) in enumerate(zip(begin, end, steps))
        ]
        if self.number(0, 1):
            index[2], begin[2], end[2], steps[2], masks["shrink_axis_mask"] = 1, 1, 2, 1, 4
        if self.number(0, 1):
            index[0], masks["ellipsis_mask"] = ..., 1
        elif self.number(0, 1):
            index[0], masks["new_axis_mask"] = None, 1
        self.move(shape, lambda x: x[tuple(index)], begin, end, steps, **masks)

    def gather(self):
        shape = self.shape(smallest=2)
        axis = self.number(0, len(shape) - 1)
        indexes = self.rng.integers(0, shape[axis], self.shape(1, 2))
        if axis and self.number(0, 1):
            batched = np.stack([self.rng.permutation(indexes) for _ in range(shape[0])])
            self.move(shape, lambda x: x.take(indexes, axis), batched, axis=axis, batch_dims=1)
        else:
            self.move(shape, lambda x: x.take(indexes, axis), indexes, axis=axis)

    def pad(self):
        shape = self.shape(smallest=3)
        amounts = self.rng.integers(0, 3, (len(shape), 2))
        options = {"mode": self.number(0, 1)} if self.name == "MIRROR_PAD" else {}
        self.move(shape, lambda x: np.pad(x, amounts), amounts, *[4.5] * (self.name == "PADV2"), **options)

    def reduce(self):
        shape, keeps = self.shape(2, 4, 2), self.number(0, 1)
        axes = self.rng.permutation(len(shape))[: self.number(1, len(shape) - 1)]
        axes -= len(shape) * self.number(0, 1)
        self.move(shape, lambda x: x.sum(tuple(axes), keepdims=keeps), axes, keep_dims=keeps)

    def arg_extreme(self):
        shape = self.shape(2)
        axis = self.number(0, len(shape) - 1)
        self.move(shape, lambda x: x.sum(axis), [axis], dtype="int32", output_type=2)

    def resize(self):
        shape, size, mode = self.image(), [self.number(1, 15), self.number(1, 15)], self.number(0, 2)
        options = {"align_corners": mode == 1, "half_pixel_centers": mode == 2}
        self.move(shape, lambda _: np.zeros([shape[0], *size, shape[3]]), size, **options)

    def blocks(self):
        n, h, w, c = self.shape(4, 4)
        wide, arguments, options = [n, 2 * h, 2 * w, c], [], {"block_size": 2}
        other = [n, h, w, 4 * c]
        if "BATCH" in self.name:
            other, arguments, options = [4 * n, h + 1, w + 1, c], [[2, 2], [[0, 2], [1, 1]]], {}
        shape, out = (wide, other) if self.name.startswith("SPACE") else (other, wide)
        self.move(shape, lambda _: np.zeros(out), *arguments, **options)

    def signs(self, shape):
        return self.graph.add(
            "GREATER", [self.input(shape), self.constant(0.0)], {self.graph.inputs[-1] + "+": shape}, "bool"
        )

    def select(self):
        shape = self.shape()
        self.add([self.signs(shape), self.input(shape), self.weights(shape)], shape)

    def logical(self):
        shape = self.shape()
        self.add([self.signs(shape) for _ in range(2 - (self.name == "LOGICAL_NOT"))], shape, dtype="bool")

    def reduce_signs(self):
        shape = [*self.shape(1, 3, 3), 2]
        self.add([self.signs(shape), self.constant([-1])], shape[:-1], dtype="bool", keep_dims=0)

    def range(self):
        start, step, count = self.number(-3, 3), self.rng.choice([0.5, -0.75]), self.number(2, 9)
        bounds = [self.constant(float(value)) for value in (start, start + step * (count - 0.5), step)]
        self.graph.add(
            "ADD", [self.input([count]), self.graph.add("RANGE", bounds, {"r": [count]})], {"y": [count]}
        )

    def indexed(self):
        indexes = self.graph.add(
            "ARG_MAX", [self.input([6, 4]), self.constant([1])], {"i": [6]}, "int32", output_type=2
        )
        if self.name == "ONE_HOT":
            self.add([indexes, *map(self.constant, (4, 2.5, -1.0))], [6, 4], axis=-1)
        else:
            self.add([indexes, self.weights([4, 3])], [6, 3])

    def fill(self):
        shape = self.shape()
        size = self.graph.add("SHAPE", [self.input(shape)], {"size": [len(shape)]}, "int32", out_type=2)
        self.add([size, self.input([])], shape)


RECIPES = {
    **dict.fromkeys(UNARY, Case.unary),
    **dict.fromkeys(BINARY, Case.binary),
    **dict.fromkeys(COMPARISONS, lambda c: c.binary(dtype="bool")),
    **dict.fromkeys(["ADD", "SUB", "MUL"], lambda c: c.binary(**c.activation())),
    **dict.fromkeys(["ADD_N", "ATAN2"], Case.alike),
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D"], Case.pool),
    **dict.fromkeys(["CONCATENATION", "PACK"], Case.join),
    **dict.fromkeys(["SPLIT", "SPLIT_V", "UNPACK"], Case.split),
    **dict.fromkeys(["PAD", "PADV2", "MIRROR_PAD"], Case.pad),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"], Case.reduce),
    **dict.fromkeys(["ARG_MAX", "ARG_MIN"], Case.arg_extreme),
    **dict.fromkeys(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"], Case.resize),
    **dict.fromkeys(
        ["SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"], Case.blocks
    ),
    **dict.fromkeys(["SELECT", "SELECT_V2"], Case.select),
    **dict.fromkeys(["LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"], Case.logical),
    **dict.fromkeys(["REDUCE_ALL", "REDUCE_ANY"], Case.reduce_signs),
    **dict.fromkeys(["ONE_HOT", "EMBEDDING_LOOKUP"], Case.indexed),
    "SOFTMAX": lambda c: c.unary(beta=c.rng.uniform(0.5, 2)),
    "LEAKY_RELU": lambda c: c.unary(alpha=c.rng.uniform(0.1, 0.5)),
    "GELU": lambda c: c.unary(approximate=c.number(0, 1)),
    "PRELU": Case.prelu,
    "CONV_2D": Case.conv,
    "DEPTHWISE_CONV_2D": Case.depthwise,
    "TRANSPOSE_CONV": Case.transpose_conv,
    "FULLY_CONNECTED": Case.dense,
    "BATCH_MATMUL": Case.matmul,
    "TRANSPOSE": Case.transpose,
    "SLICE": Case.slice,
    "STRIDED_SLICE": Case.strided_slice,
    "GATHER": Case.gather,
    "FILL": Case.fill,
    "RANGE": Case.range,
    "RESHAPE": lambda c: c.move([*c.shape(1, 3), 2], lambda x: x.reshape(2, -1), [2, -1]),
    "SQUEEZE": lambda c: c.move([1, *c.shape(2, 2), 1], lambda x: x[0], squeeze_dims=[0]),
    "EXPAND_DIMS": lambda c: c.move(c.shape(1, 3), lambda x: x[:, None], 1),
    "REVERSE_V2": lambda c: c.move(c.shape(2), lambda x: x, [c.number(0, 1)]),
    "TILE": lambda c: c.move(c.shape(3, 3), lambda x: np.tile(x, [2, 1, 3]), [2, 1, 3]),
    "BROADCAST_TO": lambda c: c.move([3, 1], lambda _: np.zeros([2, 3, 4]), [2, 3, 4]),
}


def expose(graph, name, limit=96):
    """Adds a one-value slice for elements of a tensor, so that their recorded ranges tell their values.

    Returns their places in the flattened tensor; the slices are named NAME@PLACE.
    """
    count = int(np.prod(graph.tensors[name][0]))
    flat = graph.add("RESHAPE", [name], {f"{name}@": [count]}, new_shape=[count])
    places = np.random.default_rng(0).permutation(count)[:limit]
    for place in places:
        bounds = [graph.constant(f"at {place}", [place]), graph.constant("one", [1])]
        graph.add("SLICE", [flat, *bounds], {f"{name}@{place}": [1]})
    return places
