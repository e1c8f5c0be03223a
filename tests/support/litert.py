"""Running models in LiteRT, and reading them with its schema (`tensorflow` only)."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def interpreter(path, xnnpack=True):
    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runner = Interpreter(str(path), experimental_op_resolver_type=resolver, num_threads=1)
    runner.allocate_tensors()
    return runner


def invoke(runner, inputs):
    for details, values in zip(runner.get_input_details(), inputs, strict=True):
        runner.set_tensor(details["index"], values)
    runner.invoke()
    return [runner.get_tensor(details["index"]) for details in runner.get_output_details()]


def predict(path, samples, xnnpack=True):
    """For a model with one input and one output, and a batch of one."""
    runner = interpreter(path, xnnpack)
    return np.concatenate([invoke(runner, [sample[None]])[0] for sample in samples])


def relative_error(got, wanted):
    wanted = np.asarray(wanted, np.float64)
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def read(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def float_operators(path):
    """The names of the operators that read or write a float tensor, in order."""
    model = read(path)
    graph = model.subgraphs[0]
    return [
        OPERATOR_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode]
        for op in graph.operators
        if any(
            i >= 0 and graph.tensors[i].type == schema.TensorType.FLOAT32 for i in [*op.inputs, *op.outputs]
        )
    ]
