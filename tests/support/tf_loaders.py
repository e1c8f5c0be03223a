"""TensorFlow's three loaders. Each takes a folder and a list of batches, and gives the results of each batch.

A batch and a result map the names of the default signature to arrays.
"""

import subprocess
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import parse_saved_model

from .program import PROGRAM, run_tool

PLUG_IN = PROGRAM.parent / "libtensorpress_kp.so"


def load_plug_in():
    return tf.load_op_library(str(PLUG_IN))


def signature_of(folder):
    return parse_saved_model(str(folder)).meta_graphs[0].signature_def["serving_default"]


def serve_v1(folder, batches, tags=("serve",)):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, tags, str(folder)).signature_def["serving_default"]
        outputs = {name: port.name for name, port in signature.outputs.items()}
        return [
            session.run(outputs, {port.name: batch[name] for name, port in signature.inputs.items()})
            for batch in batches
        ]


def serve_v2(folder, batches):
    model = tf.saved_model.load(str(folder), tags=["serve"])
    function, inputs = model.signatures["serving_default"], signature_of(folder).inputs
    results = [
        function(**{name: tf.constant(batch[name], tf.as_dtype(port.dtype)) for name, port in inputs.items()})
        for batch in batches
    ]
    return [{name: value.numpy() for name, value in result.items()} for result in results]


def build_server(folder):
    top = Path(tf.__file__).parent
    libraries = [top / "libtensorflow_cc.so.2", top / "libtensorflow_framework.so.2", f"-Wl,-rpath,{top}"]
    source = Path(__file__).with_name("tf_serve.c")
    run_tool(["cc", "-O1", "-isystem", top / "include", source, *libraries, "-o", folder / "tf_serve"])
    return folder / "tf_serve"


class Server:
    """The C API, in a process of its own. It knows the fused operators only if it is given the plug-in."""

    def __init__(self, program, plug_in=False):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([program, *[PLUG_IN] * plug_in], **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def ask(self, *words):
        spelt = [
            b"%d:%b" % (len(word), word) if isinstance(word, bytes) else str(word).encode() for word in words
        ]
        self.process.stdin.write(b" ".join(spelt) + b"\n")
        self.process.stdin.flush()
        verdict, _, rest = self.process.stdout.readline().decode().strip().partition(" ")
        if verdict != "ok":
            raise RuntimeError(rest or "the server died")
        return rest.split()

    def load(self, folder):
        self.ask("load", bytes(folder))
        self.signature = signature_of(folder)

    def feed(self, batch):
        for name, port in self.signature.inputs.items():
            array = batch[name]
            values = array.ravel().tolist() if array.dtype == object else [array.tobytes()]
            self.ask("feed", port.name, port.dtype, array.ndim, *array.shape, *values)

    def run(self, output, count=1):
        """The output's value, and the median time of `count` runs."""
        seconds, dtype, size, *dims = self.ask("run", self.signature.outputs[output].name, count)
        values = np.frombuffer(self.process.stdout.read(int(size)), tf.as_dtype(int(dtype)).as_numpy_dtype)
        return values.reshape(list(map(int, dims))), float(seconds)

    def serve(self, folder, batches):
        self.load(folder)
        results = []
        for batch in batches:
            self.feed(batch)
            results.append({name: self.run(name)[0] for name in self.signature.outputs})
        return results
