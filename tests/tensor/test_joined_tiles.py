"""Small tiles are written several at a time where each thread has many, which must not show in the result."""

from support import run
from support.synthetic import llama_gguf


def test_the_file_and_its_error_do_not_depend_on_the_threads(tmp_path):
    model = llama_gguf(tmp_path / "f16.gguf", layers=1, vocabulary=51_001)  # 200 tiles, and ragged ends
    results = set()
    for threads in (1, 4):
        said = run(
            "quantize", model, tmp_path / "out.gguf", "Q3_K_S", "--threads", threads, "--no-sync"
        ).stdout
        results.add(
            ((tmp_path / "out.gguf").read_bytes(), *(line for line in said.splitlines() if "%" in line))
        )
    assert len(results) == 1 and len(results.pop()) > 1
