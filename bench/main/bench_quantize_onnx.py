"""Quantizing ONNX beside ONNX Runtime's tools: the time to quantize, and the time to run the result."""

import sys
import time
import warnings

import torch
from transformers import BertConfig, BertModel

from support import command, onnx_models, onnx_peer, run
from support.bench import Report, best_of

KINDS = ["int8", "int4", "fp16"]
NOISE = 1.1  # inference may take this many times the peer's


class LastState(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = BertModel(BertConfig(attn_implementation="eager"), add_pooling_layer=False)

    def forward(self, ids):
        mask = torch.zeros(1, 1, ids.shape[1], ids.shape[1])
        return self.model(ids, attention_mask=mask).last_hidden_state


def bert_base(path):
    """With random weights."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        example = (torch.arange(128)[None],)
        torch.onnx.export(LastState().eval(), example, path, opset_version=17, dynamo=False)
    return path


def compare_quantizing(report):
    model, out = bert_base(report.scratch / "bert.onnx"), report.scratch / "out.onnx"
    copy = report.copy_of(model)
    for kind in KINDS:
        case = f"BERT-base, {model.stat().st_size / 1e6:.0f} MB, {kind}"
        peer = best_of(1, [sys.executable, onnx_peer.__file__, model, out, kind], outputs=[out], warm=[model])
        ours = best_of(5, command("quantize", model, out, kind, "--no-sync"), outputs=[out], warm=[model])
        report.speed(case, ours, peer, at_least=8)
        report.speed_without_imports(case, ours, peer, "onnxruntime.quantization")
        report.memory(case, ours, peer, at_most=256)
        report.beside_copy(case, ours, copy)


def fastest_runs(paths, feeds, rounds=12):
    """In milliseconds. The models take turns, so that both meet the same noise."""
    sessions, best = [onnx_models.session(path) for path in paths], [float("inf")] * len(paths)
    for _ in range(rounds):
        for index, opened in enumerate(sessions):
            start = time.perf_counter()
            opened.run(None, feeds)
            best[index] = min(best[index], 1000 * (time.perf_counter() - start))
    return best


def compare_inference(report):
    ours, theirs = report.scratch / "ours.onnx", report.scratch / "theirs.onnx"
    for name in ("minilm", "distilgpt2", "resnet18"):
        path, feeds = getattr(onnx_models, name)()
        feeds = {key: values[:1] for key, values in feeds.items()}
        for kind in KINDS:
            run("quantize", path, ours, kind, "--no-sync")
            onnx_peer.quantize_alike(path, theirs, kind)
            times = fastest_runs([ours, theirs], feeds)
            report.cost(f"{name}, {kind}: inference", *times, at_most=NOISE, unit="ms")


if __name__ == "__main__":
    with Report("Quantize ONNX, beside ONNX Runtime's tools") as report:
        compare_quantizing(report)
        compare_inference(report)
