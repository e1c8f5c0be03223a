"""Triton's conditions for loading, applied with its own schema and with what ONNX Runtime reports."""

import onnxruntime
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

RENAMED = {"float": "fp32", "double": "fp64", "float16": "fp16", "bfloat16": "bf16"}


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def data_type(port):
    """Triton's type for an input or output of a session, or None."""
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return dict(model_config_pb2.DataType.items()).get("TYPE_" + RENAMED.get(name, name).upper())


def dims_of(port):
    return [dim if isinstance(dim, int) else -1 for dim in port.shape]


def can_serve(session):
    return all(
        data_type(port) and 0 not in port.shape for port in session.get_inputs() + session.get_outputs()
    )


def _check_entry(entry, port, batches):
    assert entry.data_type == data_type(port)
    assert entry.dims and all(dim >= 1 or dim == -1 for dim in entry.dims)
    shape = list(entry.dims)
    if entry.HasField("reshape"):
        shape = list(entry.reshape.shape)
        assert shape or batches
        assert [dim for dim in entry.dims if dim != 1] == [dim for dim in shape if dim != 1]
    if port.shape:
        assert [-1] * batches + shape == dims_of(port), port.name
    else:
        assert shape == [1] and not batches


def judge(folder, session=None, version=1):
    """Asserts that the packaged model loads, with every input and output as it is. Returns its config."""
    config = text_format.Parse((folder / "config.pbtxt").read_text("utf-8"), model_config_pb2.ModelConfig())
    session = session or open_session(folder / str(version) / "model.onnx")
    inputs, outputs = session.get_inputs(), session.get_outputs()
    assert (config.name, config.backend) == (folder.name, "onnxruntime")
    assert can_serve(session)
    if not (config.input and config.output):  # auto-complete runs, and must leave the batch size alone
        assert all(dims_of(port)[:1] == [-1] for port in inputs + outputs) == (config.max_batch_size > 0)
    for entries, ports in [(config.input, inputs), (config.output, outputs if config.output else [])]:
        assert [entry.name for entry in entries] == [port.name for port in ports]
        for entry, port in zip(entries, ports):
            _check_entry(entry, port, config.max_batch_size > 0)
    assert all((folder / entry.label_filename).is_file() for entry in config.output if entry.label_filename)
    return config
