"""Real models as ONNX files, inputs for them, and running them. Needs the main environment.

An export is made once, and kept in the environment's folder.
"""

import importlib.util
import os
import sys
import warnings
from pathlib import Path

import numpy as np

from .real import calibration_text, evaluation_text, fetch

MINILM = "Xenova/all-MiniLM-L6-v2"
DISTILGPT2 = "distilbert/distilgpt2"
RESNET18 = "timm/resnet18.a1_in1k"
RESNET50 = "timm/resnet50.a1_in1k"

ROWS, TOKENS, BATCH = 64, 48, 4


def session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def interface(opened):
    return [(port.name, port.type, port.shape) for port in [*opened.get_inputs(), *opened.get_outputs()]]


def outputs(opened, feeds):
    """The first output, batch by batch. Of a whole vocabulary's logits, every 16th."""
    rows = len(next(iter(feeds.values())))
    batches = (
        {name: values[row : row + BATCH] for name, values in feeds.items()} for row in range(0, rows, BATCH)
    )
    results = (opened.run(None, batch)[0] for batch in batches)
    return np.concatenate([y[..., ::16].copy() if y.shape[-1] > 10_000 else y for y in results])


def check(path):
    import onnx

    onnx.checker.check_model(path, full_check=True)


def distance(exact, approximate):
    """The relative L2 error."""
    exact = exact.astype("f8")
    return np.linalg.norm(approximate - exact) / np.linalg.norm(exact)


def snr(exact, approximate):
    return -20 * np.log10(distance(exact, approximate))


def _export(name, make, example, inputs, output, dynamic):
    path = Path(sys.prefix) / "share" / f"tensorpress-{name}.onnx"
    if path.exists():
        return path
    import torch

    temporary = path.with_suffix(f".{os.getpid()}")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            make().eval(),
            (torch.from_numpy(example),),
            temporary,
            input_names=inputs,
            output_names=[output],
            dynamic_axes=dict.fromkeys([*inputs, output], dynamic),
            opset_version=17,
            dynamo=False,
        )
    return temporary.replace(path)


def _tokens(folder, text=evaluation_text):
    """The starts of paragraphs on several subjects: on one text alone, the error is mostly chance."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    paragraphs = (tokenizer.encode(line).ids for line in text().read_text().splitlines()[:200])
    return np.array([ids[:TOKENS] for ids in paragraphs if len(ids) >= TOKENS][:ROWS])


def minilm(text=evaluation_text):
    """The path of the model, and inputs for it; so too below."""
    folder = fetch(MINILM, "onnx/model.onnx", "tokenizer.json")
    ids = _tokens(folder, text)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return folder / "onnx" / "model.onnx", feeds


def distilgpt2(text=evaluation_text):
    folder = fetch(DISTILGPT2, "model.safetensors", "config.json", "tokenizer.json")

    def make():
        import torch
        from transformers import GPT2LMHeadModel

        class Logits(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.model = GPT2LMHeadModel.from_pretrained(folder, attn_implementation="eager")

            def forward(self, ids):
                length = ids.shape[1]
                mask = torch.full((length, length), torch.finfo(torch.float32).min).triu(1)
                return self.model(ids, attention_mask=mask[None, None], use_cache=False).logits

        return Logits()

    ids = _tokens(folder, text)
    path = _export("distilgpt2", make, ids[:2], ["input_ids"], "logits", {0: "batch", 1: "tokens"})
    return path, {"input_ids": ids}


def _normalized(crops):
    pixels = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def _photographs():
    """Crops of the two photographs that come with scikit-learn."""
    from sklearn.datasets import load_sample_images

    corners = [(y, x) for y in (0, 200) for x in (0, 200, 400)]
    images = load_sample_images().images
    return _normalized([image[y : y + 224, x : x + 224] for image in images for y, x in corners])


def _other_photographs(count):
    """Crops at several scales of those that come with scikit-image."""
    from PIL import Image

    folder = Path(importlib.util.find_spec("skimage").origin).parent / "data"
    names = "astronaut.png chelsea.png coffee.png motorcycle_left.png rocket.jpg camera.png ihc.png coins.png"
    images = [Image.open(folder / name).convert("RGB") for name in names.split()]
    random, crops = np.random.default_rng(0), []
    for index in range(count):
        image = images[index % len(images)]
        side = min(image.size) * random.uniform(0.5, 1)
        x, y = (random.uniform(0, length - side) for length in image.size)
        crops.append(np.asarray(image.resize((224, 224), box=(x, y, x + side, y + side))))
    return _normalized(crops)


def _resnet(name, repository):
    def make():
        import torchvision
        from safetensors.torch import load_file

        model = getattr(torchvision.models, name)()
        model.load_state_dict(load_file(fetch(repository, "model.safetensors") / "model.safetensors"))
        return model

    pixels = _photographs()
    return _export(name, make, pixels[:1], ["pixels"], "logits", {0: "batch"}), {"pixels": pixels}


def resnet18():
    return _resnet("resnet18", RESNET18)


def resnet50():
    return _resnet("resnet50", RESNET50)


def save_samples(name, path, count):
    """Writes an .npz to calibrate a model on. It shares no text or photograph with the inputs above."""
    reader = {"minilm": minilm, "distilgpt2": distilgpt2}.get(name)
    feeds = reader(calibration_text)[1] if reader else {"pixels": _other_photographs(count)}
    np.savez(path, **{key: values[:count, None] for key, values in feeds.items()})
    return path
