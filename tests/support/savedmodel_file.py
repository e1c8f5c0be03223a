"""Small SavedModels, written and read without TensorFlow. `recommender(folder)` makes a whole one."""

import struct
from collections import namedtuple
from pathlib import Path

import numpy as np

from .onnx_file import _varint, message


class Type(int):
    """A DataType, as an attribute's value."""


FLOAT, DOUBLE, INT32, STRING, INT64, BOOL, RESOURCE = map(Type, (1, 2, 3, 7, 9, 10, 20))
_TYPES = {"float32": FLOAT, "float64": DOUBLE, "int32": INT32, "int64": INT64}
Node = namedtuple("Node", "op inputs attrs")
Function = namedtuple("Function", "name")


def shape(dims):
    return message((2, [message((1, -1 if size is None else size)) for size in dims]))


def attribute(value):
    """An AttrValue. A tuple is a shape, a list is one of types or of strings, and an array is a tensor."""
    if isinstance(value, np.ndarray):
        is_text = value.dtype.kind == "U"
        values = (8, value.ravel().tolist()) if is_text else (4, value.tobytes())
        dtype = STRING if is_text else _TYPES[value.dtype.name]
        return message((8, message((1, dtype), (2, shape(value.shape)), values)))
    if isinstance(value, Function):
        return message((10, message((1, value.name))))
    if isinstance(value, tuple):
        return message((7, shape(value)))
    if isinstance(value, list):
        return message((1, message((2 if isinstance(value[0], str) else 6, value))))
    return message(({str: 2, int: 3, bool: 5, Type: 6}[type(value)], value))


def _map(entries):
    return [message((1, key), (2, value)) for key, value in entries.items()]


class Graph(dict):
    """Nodes by name. Tests edit them before `write`."""

    def add(self, name, op, *inputs, **attrs):
        """An input that is not a name becomes an int32 constant, or a constant of the array that it is."""
        names = [
            given if isinstance(given, str) else self.const(f"{name}/{place}", given)
            for place, given in enumerate(inputs)
        ]
        self[name] = Node(op, names, attrs)
        return name

    def const(self, name, value):
        value = value if isinstance(value, np.ndarray) else np.array(value, np.int32)
        return self.add(name, "Const", dtype=_TYPES.get(value.dtype.name, STRING), value=value)

    def variable(self, name, array):
        dtype = _TYPES[array.dtype.name]
        return self.add(name, "VarHandleOp", dtype=dtype, shape=array.shape, shared_name=name)

    def encoded(self, spell=str):
        return [
            message(
                (1, name),
                (2, node.op),
                (3, list(map(spell, node.inputs))),
                (5, _map({key: attribute(value) for key, value in node.attrs.items()})),
            )
            for name, node in self.items()
        ]


def hashed_lookup(graph, scope, feature, table, buckets):
    """What TensorFlow 2 exports for a hashed string column. The nodes are SCOPE/NAME; returns the last."""

    def add(name, op, *inputs, **attrs):
        return graph.add(f"{scope}/{name}", op, *inputs, **attrs)

    def gather(name, tensor, places, places_type=INT64):
        return add(name, "GatherV2", tensor, places, 0, Tparams=INT64, Tindices=places_type, Taxis=INT32)

    def cut(name, tensor, begin, size, dtype):
        return add(name, "Slice", tensor, [begin], [size], T=dtype, Index=INT32)

    zero = np.array(0, np.int64)
    e = add("e", "ExpandDims", feature, -1, T=STRING)
    ix = add("ix", "Where", add("present", "NotEqual", e, np.array(""), T=STRING))
    keys = add("keys", "GatherNd", e, ix, Tparams=STRING, Tindices=INT64)
    ids = add("ids", "StringToHashBucketFast", keys, num_buckets=buckets)
    sh = add("sh", "Shape", e, T=STRING, out_type=INT64)

    batch = add("batch", "Prod", cut("outer", sh, 0, 1, INT64), [0], T=INT64)
    flat = add("flat", "Pack", batch, gather("inner", sh, 1, INT32), N=2, T=INT64)
    r = add("r", "SparseReshape", ix, sh, flat)
    valid = add("valid", "Where", add("ge", "GreaterEqual", ids, zero, T=INT64))
    k = add("k", "Reshape", valid, [-1], T=INT64)
    kept = gather("kept_indices", r, k), gather("kept_ids", ids, k)
    f = add("f", "SparseFillEmptyRows", *kept, f"{r}:1", zero, T=INT64)

    u = add("u", "Unique", f"{f}:1", T=INT64)
    read = add("read", "ResourceGather", table, u, dtype=FLOAT, Tindices=INT64)
    masks = {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2}
    rows = add("rows", "StridedSlice", f, [0, 0], [0, 1], [1, 1], T=INT64, Index=INT32, **masks)
    s = add("s", "SparseSegmentMean", read, f"{u}:1", rows, T=FLOAT, Tsegmentids=INT64)

    dims = add("dims", "Shape", s, T=FLOAT)
    width = add("width", "StridedSlice", dims, [1], [2], [1], T=INT32, Index=INT32, shrink_axis_mask=1)
    column = add("column", "Reshape", f"{f}:2", [-1, 1], T=BOOL)
    empty = add("empty", "Tile", column, add("times", "Pack", 1, width, N=2, T=INT32), T=BOOL)
    z = add("z", "Select", empty, add("zeros", "ZerosLike", s, T=FLOAT), s, T=FLOAT)
    head = cut("head", add("sh32", "Cast", sh, SrcT=INT64, DstT=INT32), 0, 1, INT32)
    tail = cut("tail", add("z_dims", "Shape", z, T=FLOAT), 1, -1, INT32)
    return add("y", "Reshape", z, add("y_dims", "ConcatV2", head, tail, 0, N=2, T=INT32), T=FLOAT)


_OUTPUT_NAMES = {
    "Cast": "y",
    "GreaterEqual": "z",
    "NotEqual": "z",
    "SparseFillEmptyRows": "output_indices output_values empty_row_indicator",
    "SparseReshape": "output_indices output_shape",
    "Unique": "y idx",
    "Where": "index",
    "ZerosLike": "y",
}


def lookup_function(name, table_shape):
    """A FunctionDef from a feature and a table's handle to the lookup's result."""
    body = Graph()
    result = hashed_lookup(body, "lookup", "feature", "table", table_shape[0])

    def spell(tensor):
        node, _, port = tensor.partition(":")
        if node not in body:
            return node
        return f"{node}:{_OUTPUT_NAMES.get(body[node].op, 'output').split()[int(port or 0)]}:0"

    table = message((1, "table"), (3, RESOURCE), (7, message((1, FLOAT), (2, shape(table_shape)))))
    arguments = [message((1, "feature"), (3, STRING)), table]
    signature = message(
        (1, name), (2, arguments), (3, message((1, "rows"), (3, FLOAT))), (17, 1), (20, "read")
    )
    feature_attrs = message((1, _map({"_output_shapes": message((1, message((7, shape([None])))))})))
    return message(
        (1, signature),
        (3, body.encoded(spell)),
        (4, _map({"rows": spell(result)})),
        (6, _map({"read": "lookup/read"})),
        (7, _map({0: feature_attrs})),
    )


def _crc_step(value):
    for _ in range(8):
        value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value


_CRC_STEPS = list(map(_crc_step, range(256)))


def _checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_STEPS[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def snappy(block):
    """Literals alone, of at most 60 bytes each."""
    runs = (block[at : at + 60] for at in range(0, len(block), 60))
    return _varint(len(block)) + b"".join(bytes([len(run) - 1 << 2]) + run for run in runs)


def _table(rows, compress=None):
    """A sorted table in which no key shares a prefix. It has one data block, or if compressed, one a row."""
    content = bytearray()

    def add_block(entries):
        block, starts = bytearray(), []
        for key, value in entries:
            starts.append(len(block))
            block += b"\0" + _varint(len(key)) + _varint(len(value)) + key + value
        starts = starts or [0]
        block += struct.pack(f"<{len(starts) + 1}I", *starts, len(starts))
        block = compress(bytes(block)) + b"\1" if compress else block + b"\0"
        handle = _varint(len(content)) + _varint(len(block) - 1)
        content.extend(block + _checksum(block))
        return handle

    index = [(part[-1][0], add_block(part)) for part in ([[row] for row in rows] if compress else [rows])]
    handles = add_block([]) + add_block(index)
    return content + handles.ljust(40, b"\0") + bytes.fromhex("57FB808B247547DB")


def write_bundle(prefix, arrays, shards=1, compress=None):
    """A checkpoint. The arrays go to the shards in turn. Returns the index's path."""
    rows, data = [(b"", message((1, shards), (3, message((1, 1)))))], [bytearray() for _ in range(shards)]
    for number, (name, array) in enumerate(sorted(arrays.items())):
        shard, raw = number % shards, array.tobytes()
        fields = _TYPES[array.dtype.name], shape(array.shape), shard, len(data[shard]), len(raw)
        rows.append((name.encode(), message(*enumerate(fields, 1)) + b"\x35" + _checksum(raw)))
        data[shard] += raw
    for shard, raw in enumerate(data):
        Path(f"{prefix}.data-{shard:05}-of-{shards:05}").write_bytes(raw)
    index = Path(f"{prefix}.index")
    index.write_bytes(_table(rows, compress))
    return index


def _add_saver(graph, arrays):
    dtypes = [_TYPES[array.dtype.name] for array in arrays.values()]
    keys = graph.const("save/file", np.array("model")), np.array(list(arrays)), np.array([""] * len(arrays))
    graph.add("save/read", "RestoreV2", *keys, dtypes=dtypes)
    for port, (name, dtype) in enumerate(zip(arrays, dtypes)):
        graph.add(f"save/{name}", "AssignVariableOp", name, f"save/read:{port}", dtype=dtype)
    graph.add("save/restore", "NoOp", *(f"^save/{name}" for name in arrays))
    return message((1, "save/file:0"), (2, "save/file:0"), (3, "save/restore"), (7, 2))


def write(folder, graph, arrays, inputs, outputs, functions=(), shards=1):
    """`arrays` are the variables' values. `inputs` are placeholders, and `outputs` float32 nodes."""
    graph = Graph(graph)
    saver = _add_saver(graph, arrays)
    fed = {
        name: message(
            (1, f"{name}:0"), (2, graph[name].attrs["dtype"]), (3, shape(graph[name].attrs["shape"]))
        )
        for name in inputs
    }
    fetched = {name: message((1, f"{name}:0"), (2, FLOAT), (3, message((3, 1)))) for name in outputs}
    meta_graph = message(
        (1, message((4, "serve"))),
        (2, message((1, graph.encoded()), (2, message((1, list(functions)))), (4, message((1, 2000))))),
        (3, saver),
        (5, _map({"serving_default": message((1, _map(fed)), (2, _map(fetched)))})),
    )
    (folder / "variables").mkdir(parents=True)
    (folder / "saved_model.pb").write_bytes(message((1, 1), (2, meta_graph)))
    write_bundle(folder / "variables/variables", arrays, shards)
    return folder


def recommender(folder, features=1, in_function=False, shards=1, edit=None):
    """Hashed string inputs c0, c1, ... with tables of 100 x 12, then a dense layer and the softmax `y`.

    Input c0 is looked up by the nodes c0/*, or by a function. `edit(graph)` may change the graph first.
    """
    random, graph, arrays, columns = np.random.default_rng(0), Graph(), {}, []
    names = [f"c{i}" for i in range(features)]
    for name in names:
        arrays[f"{name}_table"] = random.standard_normal((100, 12), np.float32)
        table = graph.variable(f"{name}_table", arrays[f"{name}_table"])
        graph.add(name, "Placeholder", dtype=STRING, shape=(None,))
        call = {"f": Function("lookup"), "Tin": [STRING, RESOURCE], "Tout": [FLOAT]}
        columns.append(
            graph.add(f"{name}/y", "StatefulPartitionedCall", name, table, **call)
            if in_function
            else hashed_lookup(graph, name, name, table, 100)
        )
    arrays["dense"] = random.standard_normal((12, 13), np.float32)
    dense = graph.add("dense/read", "ReadVariableOp", graph.variable("dense", arrays["dense"]), dtype=FLOAT)
    pooled = graph.add("pooled", "AddN", *columns, N=features, T=FLOAT)
    graph.add("y", "Softmax", graph.add("logits", "MatMul", pooled, dense, T=FLOAT), T=FLOAT)
    if edit:
        edit(graph)
    functions = [lookup_function("lookup", (100, 12))] * in_function
    return write(folder, graph, arrays, names, ["y"], functions, shards)


def keras_like(folder, rows=(3, 4, 5, 6), shards=1, edit=None):
    """As Keras 3 embeds the hashed string inputs c0, c1, ...: tables of two columns, concatenated to `y`."""
    graph, arrays, parts = Graph(), {}, []
    for i, count in enumerate(rows):
        name, zero, last = f"c{i}", np.array(0, np.int64), np.array(count, np.int64)
        arrays[f"t{i}"] = np.arange(2 * count, dtype=np.float32).reshape(count, 2) + 100 * i
        graph.add(name, "Placeholder", dtype=STRING, shape=(None,))
        ids = graph.add(f"{name}/h", "StringToHashBucketFast", name, num_buckets=count)
        negative = graph.add(f"{name}/less", "Less", ids, zero, T=INT64)
        from_end = graph.add(f"{name}/add", "AddV2", ids, last, T=INT64)
        ids = graph.add(f"{name}/ids", "SelectV2", negative, from_end, ids, T=INT64)
        table = graph.variable(f"t{i}", arrays[f"t{i}"])
        parts.append(graph.add(f"{name}/rows", "ResourceGather", table, ids, dtype=FLOAT, Tindices=INT64))
    graph.add("y", "ConcatV2", *parts, -1, N=len(parts), T=FLOAT)
    if edit:
        edit(graph)
    return write(folder, graph, arrays, [f"c{i}" for i in range(len(rows))], ["y"], shards=shards)


def fields(data, number):
    """The payloads of one length-delimited field of a message."""
    at, found = 0, []

    def varint():
        nonlocal at
        value = shift = 0
        while True:
            value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
            if data[at - 1] < 0x80:
                return value

    while at < len(data):
        key = varint()
        size = {1: 8, 5: 4}.get(key & 7) or varint()
        if key == number << 3 | 2:
            found.append(data[at : at + size])
        at += size if key & 7 else 0
    return found


def read_nodes(folder):
    """The nodes of the first MetaGraph and of its functions, by name. Attributes stay encoded."""
    graph = fields(fields((folder / "saved_model.pb").read_bytes(), 2)[0], 2)[0]
    functions = [function for library in fields(graph, 2) for function in fields(library, 1)]
    return {
        fields(node, 1)[0].decode(): Node(
            fields(node, 2)[0].decode(),
            [name.decode() for name in fields(node, 3)],
            {fields(entry, 1)[0].decode(): fields(entry, 2)[0] for entry in fields(node, 5)},
        )
        for node in fields(graph, 1) + [node for function in functions for node in fields(function, 3)]
    }
