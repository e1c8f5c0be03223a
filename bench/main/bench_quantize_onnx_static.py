"""Static int8 beside ONNX Runtime's quantize_static, with weights of the same range."""

import sys

from bench_quantize_onnx import NOISE, fastest_runs

from support import command, onnx_models, onnx_peer
from support.bench import Report, best_of
from support.onnx_models import outputs, session, snr

# Both tools must run the float model on every sample, so the lead in time shrinks as samples are added.
FEW, MANY = 16, 64


def compare_quantizing(report, name, source, count, ours, theirs):
    samples = onnx_models.save_samples(name, report.scratch / "samples.npz", count)
    case, words = f"{name}, {count} samples", ["int8", "--input_data", samples, "--no-sync"]
    peer_argv = [sys.executable, onnx_peer.__file__, source, theirs, "static", samples]
    peer = best_of(1, peer_argv, outputs=[theirs], warm=[source])
    usage = best_of(2, command("quantize", source, ours, *words), outputs=[ours], warm=[source])
    report.speed(case, usage, peer, at_least=3 if count == FEW else None)
    report.speed_without_imports(case, usage, peer, "onnxruntime.quantization")
    report.memory(case, usage, peer, at_most=int(peer.peak_mb / 3))


def compare_models(report, name, source, feeds, ours, theirs):
    share = ours.stat().st_size / source.stat().st_size
    sizes = (f"{path.stat().st_size / 1e6:.1f} MB" for path in (ours, theirs))
    report.row(f"{name}: size", *sizes, f"{share:.3f} of float", "≤ 0.28", share <= 0.28)
    exact = outputs(session(source), feeds)
    figures = [snr(exact, outputs(session(path), feeds)) for path in (ours, theirs)]
    cells = (f"{figure:.1f} dB" for figure in figures)
    report.row(f"{name}: held-out SNR", *cells, "", "≥ peer", figures[0] >= figures[1])
    times = fastest_runs([ours, theirs], {key: values[:1] for key, values in feeds.items()}, rounds=30)
    report.cost(f"{name}: inference", *times, at_most=NOISE, unit="ms")


if __name__ == "__main__":
    with Report("Static int8 for ONNX, beside quantize_static") as report:
        ours, theirs = report.scratch / "ours.onnx", report.scratch / "theirs.onnx"
        for name in sys.argv[1:] or ("resnet50", "minilm"):
            path, feeds = getattr(onnx_models, name)()
            source = onnx_peer.with_channel_scales(path, report.scratch)
            for count in (FEW, MANY):
                compare_quantizing(report, name, source, count, ours, theirs)
            compare_models(report, name, source, feeds, ours, theirs)
