"""ONNX Runtime's own quantizers. As a program: onnx_peer.py MODEL OUT int8|int4|fp16|static [SAMPLES]"""

import logging
import sys


def int8(model, out, signed=False, operators=("MatMul", "Gemm", "Gather")):
    """Per channel. Signed weights are the tool's default, and saturate on x86 without VNNI."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    kind = QuantType.QInt8 if signed else QuantType.QUInt8
    quantize_dynamic(model, out, list(operators), per_channel=True, weight_type=kind)


def with_channel_scales(path, folder):
    """The model in opset 13 or later. Below that, what `static` writes does not load."""
    import onnx

    model = onnx.load(path)
    if model.opset_import[0].version >= 13:
        return path
    onnx.save(onnx.version_converter.convert_version(model, 13), folder / "raised.onnx")
    return folder / "raised.onnx"


def static(model, out, samples, full_range=False):
    """QDQ, per channel. With unsigned activations, which fuse more often than the tool's signed ones."""
    import numpy as np
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    arrays = dict(np.load(samples))
    feeds = (dict(zip(arrays, sample)) for sample in zip(*arrays.values()))

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    kind = QuantType.QUInt8
    quantize_static(model, out, Reader(), per_channel=True, reduce_range=not full_range, activation_type=kind)


def without_gemm(path):
    """The model with each plain Gemm as MatMul and Add, since the 4-bit tool passes over Gemm."""
    import onnx
    from onnxruntime.quantization.onnx_model import ONNXModel

    model = ONNXModel(onnx.load(path))
    model.replace_gemm_with_matmul()
    return model.model


def int4(model, out, block_size=32, symmetric=True):
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    loaded = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    tool = MatMulNBitsQuantizer(loaded, block_size=block_size, is_symmetric=symmetric, accuracy_level=4)
    tool.process()
    tool.model.save_model_to_file(str(out))


def fp16(model, out):
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(model), keep_io_types=True), out)


def quantize_alike(model, out, kind):
    """The same weights as tensorpress takes, at the same settings."""
    {"int8": int8, "int4": int4, "fp16": fp16}[kind](without_gemm(model) if kind == "int4" else model, out)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    {"int8": int8, "int4": int4, "fp16": fp16, "static": static}[sys.argv[3]](*sys.argv[1:3], *sys.argv[4:])
