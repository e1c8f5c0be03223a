"""Builds small circle and TFLite models, and samples for them, with only numpy and h5py.

graph = Graph()
x = graph.input("x", [1, 8])
graph.add("FULLY_CONNECTED", [x, graph.constant("w", weights), None], {"y": [1, 4]})
graph.save(folder / "m.circle")
"""

import re
import struct

import h5py
import numpy as np

from .program import run

TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int16": 7, "int8": 9}
WORDS = {"SAME": 0, "VALID": 1, "NONE": 0, "RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3, "TANH": 4}
FIRST_VERSIONS = {"BROADCAST_TO": 2}

# The code, the type of the options, and their fields in order as name:struct format, where v is a vector.
_ACT = "fused_activation_function:b"
_WINDOW = "padding:b stride_w:i stride_h:i"
_DILATION = "dilation_w_factor:i dilation_h_factor:i"
_POOL = f"{_WINDOW} filter_width:i filter_height:i {_ACT}"
_RESIZE = "align_corners:b half_pixel_centers:b"
OPERATORS = {
    "CONV_2D": (3, 1, f"{_WINDOW} {_ACT} {_DILATION}"),
    "DEPTHWISE_CONV_2D": (4, 2, f"{_WINDOW} depth_multiplier:i {_ACT} {_DILATION}"),
    "FULLY_CONNECTED": (9, 8, f"{_ACT} weights_format:b keep_num_dims:b"),
    "TRANSPOSE_CONV": (67, 49, f"{_WINDOW} {_ACT}"),
    "AVERAGE_POOL_2D": (1, 5, _POOL),
    "MAX_POOL_2D": (17, 5, _POOL),
    "ADD": (0, 11, _ACT),
    "SUB": (41, 28, _ACT),
    "MUL": (18, 21, _ACT),
    "DIV": (42, 29, _ACT),
    "BATCH_MATMUL": (126, 101, "adj_x:b adj_y:b"),
    "CONCATENATION": (2, 10, f"axis:i {_ACT}"),
    "PACK": (83, 59, "values_count:i axis:i"),
    "UNPACK": (88, 64, "num:i axis:i"),
    "SPLIT": (49, 35, "num_splits:i"),
    "SPLIT_V": (102, 79, "num_splits:i"),
    "RESHAPE": (22, 17, "new_shape:v"),
    "SQUEEZE": (43, 30, "squeeze_dims:v"),
    "STRIDED_SLICE": (45, 32, "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i"),
    "GATHER": (36, 23, "axis:i batch_dims:i"),
    "MIRROR_PAD": (100, 77, "mode:b"),
    "RESIZE_BILINEAR": (23, 15, f"new_height:i new_width:i {_RESIZE}"),
    "RESIZE_NEAREST_NEIGHBOR": (97, 74, _RESIZE),
    "SPACE_TO_DEPTH": (26, 19, "block_size:i"),
    "DEPTH_TO_SPACE": (5, 94, "block_size:i"),
    "SOFTMAX": (25, 9, "beta:f"),
    "L2_NORMALIZATION": (11, 12, _ACT),
    "LEAKY_RELU": (98, 75, "alpha:f"),
    "GELU": (150, 116, "approximate:b"),
    "ARG_MAX": (56, 40, "output_type:b"),
    "ARG_MIN": (79, 57, "output_type:b"),
    "CAST": (53, 37, "in_data_type:b out_data_type:b"),
    "ONE_HOT": (85, 61, "axis:i"),
    "SHAPE": (77, 55, "out_type:b"),
    "LSTM": (16, 14, _ACT),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (44, 71, _ACT),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (52, 69, f"{_ACT} cell_clip:f proj_clip:f merge_outputs:b time_major:b"),
    "RNN": (24, 7, _ACT),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (35, 31, f"time_major:b {_ACT}"),
    "BIDIRECTIONAL_SEQUENCE_RNN": (46, 70, f"time_major:b {_ACT} merge_outputs:b"),
    "SVDF": (27, 6, f"rank:i {_ACT}"),
    "INSTANCE_NORM": (-2, 254, f"epsilon:f {_ACT}"),
    "RMS_NORM": (-6, 250, "epsilon:f"),
}
_REDUCERS = "MEAN:40 SUM:74 REDUCE_PROD:81 REDUCE_MAX:82 REDUCE_MIN:89 REDUCE_ANY:91 REDUCE_ALL:140"
_PLAIN = """DEQUANTIZE:6 EMBEDDING_LOOKUP:7 FLOOR:8 LOGISTIC:14 RELU:19 RELU_N1_TO_1:20 RELU6:21
    CUSTOM:32 PAD:34 BATCH_TO_SPACE_ND:37 SPACE_TO_BATCH_ND:38 TRANSPOSE:39 EXP:47 LOG_SOFTMAX:50 PRELU:54
    MAXIMUM:55 MINIMUM:57 LESS:58 NEG:59 PADV2:60 GREATER:61 GREATER_EQUAL:62 LESS_EQUAL:63 SELECT:64 SLICE:65
    SIN:66 TILE:69 EXPAND_DIMS:70 EQUAL:71 NOT_EQUAL:72 LOG:73 SQRT:75 RSQRT:76 POW:78 LOGICAL_OR:84
    LOGICAL_AND:86 LOGICAL_NOT:87 FLOOR_DIV:90 SQUARE:92 ZEROS_LIKE:93 FILL:94 FLOOR_MOD:95 RANGE:96
    SQUARED_DIFFERENCE:99 ABS:101 CEIL:104 REVERSE_V2:105 ADD_N:106 COS:108 ELU:111 ROUND:116 HARD_SWISH:117
    SELECT_V2:123 BROADCAST_TO:130 RELU_0_TO_1:152 ATAN2:156 SIGN:158 TANH:28 DENSIFY:124"""
for _names, _options in ((_REDUCERS, (27, "keep_dims:b")), (_PLAIN, (0, ""))):
    OPERATORS |= {name: (int(code), *_options) for name, code in (word.split(":") for word in _names.split())}


def flatbuffer(root, identifier):
    """A table is a dict from slots to (struct format, number), str, arrays, tables and lists of tables."""
    out = bytearray(bytes(4) + identifier)

    def start(referrer, alignment):
        out.extend(bytes(-(len(out) + 4) % alignment))
        struct.pack_into("<I", out, referrer, len(out) - referrer)
        return len(out)

    def table(fields, referrer):
        fields = {slot: value for slot, value in fields.items() if value is not None}
        slots = range(max(fields, default=-1) + 1)
        vtable = len(out) + len(out) % 2
        offsets = [4 + 8 * slot if slot in fields else 0 for slot in slots]
        out.extend(bytes(vtable - len(out)))
        out.extend(struct.pack(f"<{2 + len(slots)}H", 4 + 2 * len(slots), 4 + 8 * len(slots), *offsets))
        at = start(referrer, 8)
        out.extend(struct.pack("<i", at - vtable) + bytes(8 * len(slots)))
        for slot, value in fields.items():
            write(value, at + offsets[slot])

    def write(value, place):
        if isinstance(value, tuple):
            struct.pack_into("<" + value[0], out, place, value[1])
        elif isinstance(value, dict):
            table(value, place)
        elif isinstance(value, list):
            at = start(place, 4)
            out.extend(struct.pack("<I", len(value)) + bytes(4 * len(value)))
            for index, item in enumerate(value):
                table(item, at + 4 + 4 * index)
        else:
            items = np.frombuffer(value.encode(), np.uint8) if isinstance(value, str) else value
            start(place, 16)
            out.extend(struct.pack("<I", items.size) + items.tobytes() + b"\0")

    table(root, 0)
    return bytes(out)


def _ints(values):
    return np.array(values, np.int32)


class Graph:
    """Tensors go by their names. The outputs are those of the last operator, unless `outputs` is set."""

    def __init__(self):
        self.tensors, self.operators, self.inputs, self.outputs = {}, [], [], None
        self.more_fields = {}  # of a tensor's table, by its name
        self.metadata = {}

    def tensor(self, name, shape, dtype="float32", values=None):
        self.tensors[name] = (list(shape), np.dtype(dtype), values)
        return name

    def input(self, name, shape, dtype="float32"):
        self.inputs.append(name)
        return self.tensor(name, shape, dtype)

    def constant(self, name, values, dtype=None):
        """Floats are float32 and integers int32 unless `dtype` says otherwise."""
        values = np.asarray(values)
        values = values.astype(dtype or {"f": "float32", "i": "int32", "b": "bool"}[values.dtype.kind])
        return self.tensor(name, values.shape, values.dtype, values)

    def variable(self, name, shape):
        self.more_fields[name] = {5: ("b", 1)}
        return self.tensor(name, shape)

    def sparse(self, name, matrix, block=1):
        """Holds the runs of `block` values in a row that are not all zero."""
        blocks = np.asarray(matrix, "f").reshape(len(matrix), -1, block)
        is_held = blocks.any(2)
        segments, indices = np.cumsum([0, *is_held.sum(1)]), is_held.nonzero()[1]
        compressed = {
            0: ("b", 1),
            2: ("B", 1),
            3: {0: _ints(segments)},
            4: ("B", 3),
            5: {0: indices.astype("u1")},
        }
        levels = [{1: ("i", len(matrix))}, compressed] + [{1: ("i", block)}] * (block > 1)
        self.more_fields[name] = {6: {0: _ints(range(len(levels))), 1: _ints([1] * (block > 1)), 2: levels}}
        return self.tensor(name, np.shape(matrix), values=blocks[is_held])

    def add(self, operator, inputs, outputs, dtype="float32", **options):
        """`outputs` maps new names to shapes, or lists known ones. Returns the first."""
        for name in outputs if isinstance(outputs, dict) else ():
            self.tensor(name, outputs[name], dtype)
        self.operators.append((operator, inputs, list(outputs), options))
        return next(iter(outputs))

    def tables(self, is_circle):
        index = {None: -1} | {name: place for place, name in enumerate(self.tensors)}
        buffers, tensors, operators, places = [{}], [], [], {id(None): 0}
        for name, (shape, dtype, values) in self.tensors.items():
            if id(values) not in places:  # tensors that are given one array share a buffer
                places[id(values)] = len(buffers)
                buffers.append({0: np.frombuffer(values.tobytes(), np.uint8)})
            fields = {0: _ints(shape), 1: ("b", TYPES[dtype.name]), 2: ("I", places[id(values)]), 3: name}
            tensors.append(fields | self.more_fields.get(name, {}))
        names = list(dict.fromkeys(name for name, *_ in self.operators))
        for name, inputs, outputs, options in self.operators:
            _, kind, layout = OPERATORS[name]
            slots = {field.split(":")[0]: (slot, field[-1]) for slot, field in enumerate(layout.split())}
            fields = {}
            for key, value in options.items():
                slot, form = slots[key]
                fields[slot] = _ints(value) if form == "v" else (form, WORDS.get(value, value))
            ends = {1: _ints([index[n] for n in inputs]), 2: _ints([index[n] for n in outputs])}
            operators.append(
                {0: ("I", names.index(name)), **ends, 3: ("B", kind), 4: fields if kind else None}
            )
        edges = [
            _ints([index[n] for n in side]) for side in (self.inputs, self.outputs or self.operators[-1][2])
        ]
        codes = [
            {
                0: ("b", min(OPERATORS[n][0], 127)),
                2: ("i", FIRST_VERSIONS.get(n, 1)),
                3: ("i", OPERATORS[n][0]),
            }
            for n in names
        ]
        subgraph = {0: tensors, 1: edges[0], 2: edges[1], 3: operators}
        metadata = [{0: key, 1: ("I", len(buffers) + i)} for i, key in enumerate(self.metadata)]
        buffers += [{0: np.frombuffer(text, np.uint8)} for text in self.metadata.values()]
        return {0: ("I", 0 if is_circle else 3), 1: codes, 2: [subgraph], 4: buffers, 6: metadata or None}

    def save(self, path):
        is_circle = path.suffix == ".circle"
        path.write_bytes(flatbuffer(self.tables(is_circle), b"CIR0" if is_circle else b"TFL3"))
        return path


def save_samples(path, samples):
    """ONE's HDF5 layout. Each sample is a list with an array for each input."""
    with h5py.File(path, "w") as file:
        top = file.create_group("value")
        for number, sample in enumerate(samples):
            for place, values in enumerate(sample):
                top[f"{number}/{place}"] = values
    return path


def dump(model):
    """What `tensorpress dump` writes, as {tensor: {dataset: array}}."""
    path = model.with_name(model.name + ".h5")
    run("dump", model, "--tensors_to_hdf5", path, "--no-sync")
    with h5py.File(path) as file:
        return {name: {key: data[()] for key, data in group.items()} for name, group in file.items()}


def recorded_ranges(model):
    """{tensor: (min, max)}, from the text that `tensorpress dump` prints."""
    found = re.findall(r"^(.*): float32 .*\n  min: (\S+)\n  max: (\S+)$", run("dump", model).stdout, re.M)
    return {name: (float(low), float(high)) for name, low, high in found}
