"""Hand-written configs for onnx_file.linear(), each with at most one fault."""

from .onnx_file import linear

X = 'input [ { name: "x" data_type: TYPE_FP32 dims: [ 4 ] } ]'
Y = 'output [ { name: "y" data_type: TYPE_FP32 dims: [ 3 ] } ]'
GOOD = f'backend: "onnxruntime"\nmax_batch_size: 8\n{X}\n{Y}\n'
UNBATCHED = GOOD.replace(": 8", ": 0").replace("[ 4 ]", "[ -1, 4 ]").replace("[ 3 ]", "[ -1, 3 ]")


def batcher(text):
    return f"{GOOD} dynamic_batching {{ {text} }}"


def warmup(size=1, key="x", value="data_type: TYPE_FP32 dims: 4 zero_data: true"):
    inputs = f'inputs {{ key: "{key}" value {{ {value} }} }}'
    return f'{GOOD} model_warmup {{ name: "w" batch_size: {size} {inputs} }}'


def parameter(key, text):
    return f'{GOOD} parameters {{ key: "{key}" value {{ string_value: "{text}" }} }}'


SOUND = {
    "plain": GOOD,
    "unbatched": UNBATCHED,
    "platform": GOOD.replace('backend: "onnxruntime"', 'platform: "onnxruntime_onnx"'),
    "no_backend": GOOD.replace('backend: "onnxruntime"', ""),
    "syntax": "# note\r\nbackend: 'onnx' \"runtime\"; max_batch_size: 0x8,\r\n"
    'input < name: "\\170" data_type: 11 dims: 4 > output: { name: "y", data_type: TYPE_FP32, dims: 3 }',
    "reshaped": GOOD.replace("[ 4 ]", "[ 2, 2 ] reshape { shape: [ 4 ] }"),
    "priorities": batcher("preferred_batch_size: [ 4, 8 ] priority_levels: 2 default_priority_level: 1"),
    "all_versions": GOOD + "version_policy { all { } }",
    "warm": warmup(),
    "parameter": parameter("enable_mem_arena", "OFF"),
}

# What the server's core refuses: the config, and words of our finding.
CORE_FAULTS = {
    "no_comma": (GOOD.replace("} ]", '} { name: "z" } ]', 1), "comma between"),
    "last_comma": (GOOD.replace("} ]", "}, ]", 1), "ends with a comma"),
    "bom": ("\ufeff" + GOOD, "byte-order mark"),
    "misspelt": (GOOD + "max_batchsize: 4", "did you mean 'max_batch_size'"),
    "twice": (GOOD + "max_batch_size: 4", "given twice"),
    "bytes": (GOOD.replace("TYPE_FP32", "TYPE_BYTES"), "TYPE_STRING"),
    "quoted_enum": (GOOD.replace("TYPE_FP32", '"TYPE_FP32"'), "remove the quotes"),
    "two_schedulers": (batcher("") + " sequence_batching { }", "excludes"),
    "other_name": (GOOD + 'name: "other"', "make them equal"),
    "backend": (GOOD.replace("onnxruntime", "onnx"), "no backend 'onnx'"),
    "negative": (UNBATCHED.replace(": 0", ": -1"), "negative"),
    "preferred": (batcher("preferred_batch_size: 16"), "preferred_batch_size 16"),
    "level": (batcher("priority_levels: 2 default_priority_level: 3"), "within 1 to 2"),
    "order": (
        batcher("preserve_ordering: true priority_levels: 2 default_priority_level: 1"),
        "preserve_ordering",
    ),
    "cache": (
        GOOD + "response_cache { enable: true } model_transaction_policy { decoupled: true }",
        "decoupled",
    ),
    "version": (GOOD + "version_policy { specific { versions: 2 } }", "version_policy"),
    "gpus": (GOOD + "instance_group { kind: KIND_CPU gpus: 0 }", "lists gpus"),
    "profile": (GOOD + 'instance_group { kind: KIND_CPU profile: "0" }', "profile"),
    "nameless": (GOOD.replace('name: "y"', ""), "has no name"),
    "typeless": (GOOD.replace("data_type: TYPE_FP32", "", 1), "no data_type"),
    "no_dims": (GOOD.replace("[ 4 ]", "[ ]"), "dims is empty"),
    "zero": (GOOD.replace("[ 4 ]", "[ 0 ]"), "below 1"),
    "scalar": (UNBATCHED.replace("[ -1, 3 ]", "[ 1 ] reshape { }"), "empty reshape"),
    "size": (GOOD.replace("[ 4 ]", "[ 5 ] reshape { shape: 4 }"), "differ in size"),
    "format": (GOOD.replace("[ 4 ]", "[ 4 ] format: FORMAT_NCHW"), "3 dims"),
    "shape_tensor": (GOOD.replace("[ 4 ]", "[ 4 ] is_shape_tensor: true"), "TensorRT"),
    "labels": (GOOD.replace("[ 3 ]", '[ 3 ] label_filename: "none.txt"'), "label file"),
    "warm_file": (warmup(value='data_type: TYPE_FP32 dims: 4 input_data_file: "x"'), "missing or too short"),
    "warm_dims": (warmup(value="data_type: TYPE_FP32 dims: -1 zero_data: true"), "real sizes"),
    "warm_input": (warmup(key="z"), "lacks the input 'x'"),
}

# What only the ONNX Runtime backend refuses.
BACKEND_FAULTS = {
    "mode": (parameter("execution_mode", "2"), "write 0 or 1"),
    "threads": (parameter("intra_op_thread_count", "many"), "whole number"),
    "file": (GOOD + 'default_model_filename: "net.onnx"', "net.onnx is missing"),
    "input_name": (GOOD.replace('"x"', '"input"'), "lacks the model's input 'x'"),
    "output_name": (GOOD.replace('"y"', '"logits"'), "no output 'logits'"),
    "optional": (GOOD.replace("[ 4 ]", "[ 4 ] optional: true"), "requires input 'x'"),
    "type": (GOOD.replace("FP32", "FP16", 1), "write TYPE_FP32"),
    "ragged": (GOOD.replace("[ 4 ]", "[ 4 ] allow_ragged_batch: true"), "ragged"),
    "batch_in_dims": (GOOD.replace("[ 4 ]", "[ -1, 4 ]"), "write dims: [ 4 ]"),
    "batch_dropped": (GOOD.replace(": 8", ": 0"), "write dims: [ -1, 4 ]"),
    "loose_output": (GOOD.replace("[ 3 ]", "[ -1 ]"), "write dims: [ 3 ]"),
    "warm_size": (warmup(size=9), "above max_batch_size"),
    "completed": (UNBATCHED.split("output")[0], "max_batch_size 4 from auto-complete"),
}


def write_repository(folder, configs):
    for name, text in configs.items():
        linear(folder / name / "1" / "model.onnx")
        (folder / name / "config.pbtxt").write_bytes(text.encode())
    return folder
